"""Polynomials on arrays of any library."""

from scorefield.theories.base import Array


def polynomial(terms: dict[int, float], values: Array, lowered_by: int = 0) -> Array:
    """Σ_p c_p x^(p − `lowered_by`) for the coefficients c_p in `terms`, by Horner's rule. With no terms it is 0."""
    total, previous = 0.0, max(terms, default=lowered_by)
    for power, coefficient in sorted(({lowered_by: 0.0} | terms).items(), reverse=True):
        for _ in range((previous - power) // 2):
            total = total * values**2
        if (previous - power) % 2:
            total = total * values
        total, previous = total + coefficient if coefficient else total, power
    return total
