"""The theory near its minima, estimated in closed form. Nothing here needs torch."""

import math
from functools import reduce

import numpy as np

from scorefield.errors import InputError
from scorefield.specs.theory import Theory

_LARGEST_DYNAMIC_RANGE = 1e4
"""Largest ratio of the field to its narrowest fluctuation; float32 then still resolves that to three digits."""


def bare_mass(theory: Theory) -> float:
    """K_0 = 2(1 − 2λ) − 4κD, the curvature of the action at φ = 0. Where it is negative there are two minima."""
    return 2 * (1 - 2 * theory.dimensions * theory.kappa) - 4 * theory.lambda_


def classical_minimum(theory: Theory) -> float:
    """The uniform field v ≥ 0 of least action."""
    return math.sqrt(-mass / (4 * theory.lambda_)) if (mass := bare_mass(theory)) < 0 else 0.0


def check_resolvable(theory: Theory) -> None:
    """Refuse a theory whose fluctuations would be lost in the rounding of its fields."""
    stiffness = 2 + 8 * theory.dimensions * theory.kappa + 8 * theory.lambda_
    # Near K_0 = 0 the mean field wanders, until the quadratic or the quartic term holds it.
    hold = math.sqrt(abs(bare_mass(theory)) * theory.volume) + (theory.lambda_ * theory.volume) ** 0.25
    if not (hold and (classical_minimum(theory) + 1 / hold) * math.sqrt(stiffness) < _LARGEST_DYNAMIC_RANGE):
        raise InputError(
            f"at {theory} the field is over {_LARGEST_DYNAMIC_RANGE:,.0f} times its own fluctuations, "
            "which configurations stored in single precision cannot resolve"
        )


def domain_walls(theory: Theory) -> float:
    """Roughly how many walls between the two minima cut the longest axis L: 2L·exp(−σV/L).

    The tension σ is (8/3)√(κλ) v³ for a smooth wall and 4κv² for one a single link thick, where v² is the
    classical one less three times the variance of the fluctuations about it. The factor 2 stands for the wall's own
    fluctuations, and fits the one-dimensional transfer matrix where walls are rare.
    """
    if not (minimum := classical_minimum(theory)):
        return 0.0
    momenta = [4 * np.sin(np.pi * np.arange(extent) / extent) ** 2 for extent in theory.shape]
    variance = float(np.mean(1 / (2 * theory.kappa * reduce(np.add.outer, momenta) - 2 * bare_mass(theory))))
    squared, longest = max(0.0, minimum**2 - 3 * variance), max(theory.shape)
    tension = min(8 / 3 * math.sqrt(theory.kappa * theory.lambda_ * squared**3), 4 * theory.kappa * squared)
    return 2 * longest * math.exp(-tension * theory.volume / longest)
