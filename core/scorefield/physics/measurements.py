"""What is measured on each configuration, so that analysis never needs the fields."""

import numpy as np
import torch
from torch import Tensor

from scorefield.ensemble import INDEPENDENT, SUMMARY, Batch
from scorefield.physics.action import Action
from scorefield.physics.vacuum import bare_mass


def measure(action: Action, fields: Tensor) -> dict[str, Tensor]:
    """Measurements of fields (N, *shape), each (N,) in float64.

    Integration by parts gives the two virials, φ·∇S/V and φ_0 ∂S/∂φ_0, a mean of exactly 1 in any theory.
    They need no gradient: φ·∇S = 2S + 2λΣφ⁴, and Σ_x ∂S/∂φ_x = K_0 Σφ + 4λΣφ³.
    """
    fields, lambda_, volume = fields.double(), action.theory.lambda_, action.lattice.volume
    density, sites = action(fields) / volume, fields.flatten(1)
    magnetization, squares = sites.mean(1), sites.square()
    cubes, fourths = (torch.linalg.vecdot(squares, other) / volume for other in (sites, squares))
    return {
        "magnetization": magnetization,
        "action_density": density,
        "phi_squared": squares.mean(1),
        "virial": 2 * (density + lambda_ * fourths),
        "zero_mode_virial": volume * magnetization * (bare_mass(action.theory) * magnetization + 4 * lambda_ * cubes),
    }


def chain_batch(action: Action, fields: Tensor) -> Batch:
    """Measure one configuration from each of the first chains, and bring them to the host."""
    return _to_host(fields, measure(action, fields) | {"chain": torch.arange(len(fields))})


def weighted_batch(action: Action, fields: Tensor, log_weights: Tensor) -> Batch:
    """Measure independent draws, and bring them to the host with their weights."""
    chain = torch.full((len(fields),), INDEPENDENT)
    return _to_host(fields, measure(action, fields) | {"log_weight": log_weights, "chain": chain})


def _to_host(fields: Tensor, columns: dict[str, Tensor]) -> Batch:
    summary = np.zeros(len(fields), SUMMARY)
    for name, values in columns.items():
        summary[name] = values.numpy(force=True)
    return Batch(fields.numpy(force=True), summary)
