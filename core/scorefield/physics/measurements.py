"""What is measured on each configuration, so that analysis never needs the fields."""

import numpy as np
import torch
from torch import Tensor

from scorefield.ensemble import INDEPENDENT, SUMMARY, Batch
from scorefield.physics.action import Action


def measure(action: Action, fields: Tensor) -> dict[str, Tensor]:
    """Measurements of fields (N, *shape), each (N,) in float64.

    Integration by parts gives the two virials, φ·∇S/V and φ_0 ∂S/∂φ_0, a mean of exactly 1 in any theory.
    """
    fields, axes = fields.double(), action.lattice.axes
    gradient, magnetization = action.gradient(fields), fields.mean(axes)
    return {
        "magnetization": magnetization,
        "action_density": action(fields) / action.lattice.volume,
        "phi_squared": fields.square().mean(axes),
        "virial": (fields * gradient).mean(axes),
        "zero_mode_virial": magnetization * gradient.sum(axes),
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
