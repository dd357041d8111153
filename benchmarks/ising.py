"""Exact answers for the Ising model, which is λ = ∞. They share no code with the samplers."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from scorefield import Theory


def states_and_actions(theory: Theory) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """All 2^V configurations, (2^V, *shape), and the action of each."""
    bits = np.arange(2**theory.volume)[:, None] >> np.arange(theory.volume) & 1
    spins, axes = (1.0 - 2 * bits).reshape(-1, *theory.shape), tuple(range(1, 1 + theory.dimensions))
    hopping = sum(spins * np.roll(spins, -1, axis) for axis in axes)
    return spins, -(2 * theory.kappa * hopping + theory.external_field * spins).sum(axes)


@cache
def enumeration(theory: Theory) -> dict[str, float]:
    """The observables and the free energy of up to about 20 sites, by a sum over all configurations."""
    spins, actions = states_and_actions(theory)
    mean, volume, log_z = spins.reshape(len(spins), -1).mean(1), theory.volume, logsumexp(-actions)
    columns = np.stack([mean, np.abs(mean), mean**2, mean**4, actions / volume])
    first, absolute, second, fourth, action_density = columns @ np.exp(-actions - log_z)
    return {
        "magnetization": first,
        "abs_magnetization": absolute,
        "susceptibility": volume * (second - first**2),
        "abs_susceptibility": volume * (second - absolute**2),
        "binder_cumulant": 1 - fourth / (3 * second**2),
        "action_density": action_density,
        "free_energy_density": -log_z / volume,
    }


def kaufman_log_z(shape: tuple[int, ...], kappa: float) -> float:
    """ln Z of a periodic m×n lattice with no field, at any κ > 0, by Kaufman's formula. With β = 2κ it is

    Z = ½ (2 sinh 2β)^(mn/2) Σ_{k odd, k even} [Π_k 2 cosh(mγ_k/2) + Π_k 2 sinh(mγ_k/2)] over k from 0 to 2n − 1, where
    cosh γ_k = cosh 2β coth 2β − cos(πk/n). Only γ_0 = 2β + ln tanh β can be negative, as it is in the disordered phase.
    """
    (rows, columns), beta = shape, 2 * kappa
    cosines = np.cos(np.pi * np.arange(1, 2 * columns) / columns)
    others = np.arccosh(math.cosh(2 * beta) / math.tanh(2 * beta) - cosines)
    halves = rows / 2 * np.r_[2 * beta + math.log(math.tanh(beta)), others]
    parts = (halves[1::2], halves[::2])
    of_cosh = [np.logaddexp(part, -part).sum() for part in parts]
    total = logsumexp(of_cosh, b=[1 + np.tanh(part).prod() for part in parts])
    return float(total + rows * columns / 2 * math.log(2 * math.sinh(2 * beta)) - math.log(2))


def kaufman(theory: Theory) -> dict[str, float]:
    """The free energy and, from its slope in κ, the action, for a theory in two dimensions with no field."""
    if theory.dimensions != 2 or theory.external_field or not theory.is_discrete:
        raise ValueError(f"Kaufman's formula is for the Ising model on a plane with no field, and not for {theory}")
    step = 1e-6
    below, at, above = (kaufman_log_z(theory.shape, theory.kappa * (1 + each)) for each in (-step, 0, step))
    return {"action_density": (below - above) / (2 * step * theory.volume), "free_energy_density": -at / theory.volume}
