"""Pilot batches of a flow, and the integrator's errors that the same batch at two step counts shows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Floats
from scorefield.lattice import Lattice
from scorefield.models.flow import Flow
from scorefield.models.noise import noise_with, stratified_normal, widening
from scorefield.runtime import seeded_generator

_WIDTH = 1.4
"""The width of the zero mode's noise. The flow errs most at large magnetizations, which a plain pilot would miss."""
_ROUNDING = 2e-7
"""What float32 leaves in one number."""


class Pilot(NamedTuple):
    """Draws from noise that is the same in every run, so that no choice depends on a seed. Each array is (N,)."""

    drawn: Floats
    """The weights that turn these wide draws into ordinary ones."""
    log_weights: Floats
    sizes: Floats
    """|m|."""
    squares: Floats
    """Σφ²."""
    actions: Floats


def pilot_noise(lattice: Lattice, size: int) -> tuple[Tensor, Floats]:
    """The noise (size, *shape), and the pilot's `drawn`."""
    width, generator = widening(_WIDTH, lattice.components), seeded_generator(0, "pilot's zero modes")
    zero_modes = width * stratified_normal(size, generator, lattice.components)
    drawn = np.exp((width**-2 - 1) * zero_modes.numpy().astype(float) ** 2 / 2)
    return noise_with(zero_modes, lattice, seeded_generator(0, "pilot")).to(lattice.device), drawn


def fly(flow: Flow, size: int) -> Pilot:
    noise, drawn = pilot_noise(flow.lattice, size)
    fields, log_weights = flow.weigh(noise)
    sites = flow.lattice.by_site(fields).double()
    sizes, squares = sites.mean(1).norm(dim=1), sites.square().sum((1, 2))
    measured = torch.stack([log_weights, sizes, squares, flow.diffusion.action(fields)])
    return Pilot(drawn, *measured.numpy(force=True))


@dataclass(frozen=True)
class Discrepancy:
    """What a flow's steps change, with Δ the change of ln w.

    Attributes:
        ess: The model's.
        spread: The standard deviation of Δ, which bounds what Δ does to any observable, in units of its scatter.
        log_z: The size of ⟨Δ⟩, which is the bias of ln Z, and the pilot's error of that.
        observables: The sizes of the biases of a few observables over their scatter, and their errors, (2, O). The
            fields move too, which undoes most of Δ, so these are far below `spread`.
        rounding: What float32 may leave in those, (O,).
    """

    ess: float
    spread: float
    log_z: tuple[float, float]
    observables: Floats
    rounding: Floats


def discrepancy(rough: Pilot, fine: Pilot, volume: int, factor: float) -> Discrepancy:
    """The errors of the `rough` pilot, if they are `factor` times its distance from the `fine` one."""
    change, drawn, weights = rough.log_weights - fine.log_weights, fine.drawn, relative_weights(fine.log_weights)
    ess = np.average(weights, weights=drawn) ** 2 / np.average(weights**2, weights=drawn)
    shares = drawn * weights / (drawn @ weights)
    # With few effective draws in the pilot, the spread under the theory would collapse to nothing.
    spread = factor * math.sqrt(max(np.cov(change, aweights=each, ddof=0) for each in (drawn, shares)))
    log_z = factor * abs(float(shares @ change)), spread * float(np.linalg.norm(shares))

    first, second, fourth = (shares @ fine.sizes**power for power in (1, 2, 4))

    def fluctuating(pilot: Pilot) -> Floats:
        """|m|, both susceptibilities, the Binder cumulant, φ² and S, each as far as it is linear in its means."""
        size, square = pilot.sizes, pilot.sizes**2
        binder = square * (square - 2 * fourth / second)
        return np.stack([size, square, (size - first) ** 2, binder, pilot.squares, pilot.actions])

    values = fluctuating(fine)
    means = values @ shares
    scatter = np.sqrt(np.cov(values, aweights=drawn, ddof=0).diagonal())
    terms = (values - means[:, None]) * (change - shares @ change) + fluctuating(rough) - values
    terms *= factor / scatter[:, None]
    biases = terms @ shares
    errors = np.linalg.norm((terms - biases[:, None]) * shares, axis=1)
    rounding = _ROUNDING * (math.sqrt(volume) + np.abs(means) / scatter)
    return Discrepancy(ess, spread, log_z, np.stack([np.abs(biases), errors]), rounding)
