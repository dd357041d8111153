"""What differs in an O(N) model, whose fields (n, *shape, N) have a vector at each site: its formulas on arrays.

The external field h points along the first component. `terms` are the coefficients of a site's potential by the powers
of |φ|, with −h at the power 1.
"""

import math
from types import ModuleType
from typing import TYPE_CHECKING

from scorefield.theories.base import Array, Identity
from scorefield.theories.polynomials import polynomial

if TYPE_CHECKING:
    from scorefield.theories.phi4 import Theory

TWIST_MEASUREMENTS = ("twist_hopping", "twist_current_squared")
_FEWEST_WOUND = 30
SPHERE_IDENTITIES = {
    "virial": Identity("The sphere's 1 + ⟨n_x·R_x⟩"),
    "zero_mode_virial": Identity("The sphere's 1 + ⟨Σ_x m_x·R_x⟩"),
}
"""R_x are the `sphere_residuals`."""


def action(theory: "Theory", fields: Array, library: ModuleType) -> Array:
    hopping = sum(library.roll(fields, 1, axis) for axis in theory.axes)
    density = polynomial(radial_terms(theory), _dot(fields, fields)) - 2 * theory.kappa * _dot(fields, hopping)
    return (density - theory.external_field * fields[..., :1]).sum((*theory.axes, -1))


def gradient(theory: "Theory", fields: Array, library: ModuleType) -> Array:
    slopes = {power: 2 * power * each for power, each in radial_terms(theory).items()}
    radial = polynomial(slopes, _dot(fields, fields), lowered_by=1)
    return radial * fields - local_field(theory, theory.neighbours(fields, library))


def radial_terms(theory: "Theory") -> dict[int, float]:
    """The coefficients of a site's potential by the powers of |φ|²."""
    return {power // 2: each for power, each in theory.site_terms.items() if power > 1}


def local_field(theory: "Theory", neighbours: Array) -> Array:
    """H_x = 2κ n_x + h, from the sum n_x of each site's neighbours."""
    local = 2 * theory.kappa * neighbours
    local[..., 0] += theory.external_field
    return local


def sphere_residuals(theory: "Theory", spins: Array, neighbours: Array) -> Array:
    """R_x = φ_x − H⊥_x/(N − 1), where H⊥ is the part of the `local_field` across the unit vector φ_x.

    By parts on the sphere, its product with any vector that does not depend on φ_x has the mean 0.
    """
    local = local_field(theory, neighbours)
    return spins - (local - _dot(local, spins) * spins) / (theory.components - 1)


def measure(theory: "Theory", fields: Array, library: ModuleType) -> dict[str, Array]:
    """All but the correlations, and the identities of spins. Those by parts are divided by N, to have the mean 1."""
    volume, count = theory.volume, theory.components
    sites = fields.reshape(-1, volume, count)
    mean, squares = sites.mean(1), _dot(sites, sites)[..., 0]
    shifted = [library.roll(fields, 1, axis).reshape(sites.shape) for axis in theory.axes]
    links = [sites.swapaxes(1, 2) @ each / volume for each in shifted]  # ⟨φ^a_x φ^b_{x+μ}⟩ for each axis μ
    along = [library.einsum("naa->n", each) for each in links]
    hopping, potential = sum(along), polynomial(radial_terms(theory) or {1: 0.0}, squares).mean(1)
    found = {
        "magnetization": mean[:, 0],
        "abs_magnetization": _dot(mean, mean)[:, 0] ** 0.5,
        "transverse_magnetization": sum(mean[:, each] / (1 + each) ** 0.5 for each in range(1, count)),
        "action_density": potential - 2 * theory.kappa * hopping - theory.external_field * mean[:, 0],
        "phi_squared": squares.mean(1),
        "hopping": hopping,
    }
    if not theory.is_constrained:
        forces = gradient(theory, fields, library).reshape(sites.shape)
        found["virial"] = (sites * forces).mean((1, 2))
        found["zero_mode_virial"] = (mean * forces.sum(1)).mean(1)
    if theory.external_field:
        return found | {"reflection_cost": 2 * theory.external_field * mean[:, 0]}
    longest = theory.measured_axes
    currents = sum(((links[axis] - links[axis].swapaxes(1, 2)) ** 2).sum((1, 2)) for axis in longest)
    twist = sum(along[axis] for axis in longest) * 2 / count, volume * currents / (count * (count - 1))
    return found | {name: each / len(longest) for name, each in zip(TWIST_MEASUREMENTS, twist, strict=True)}


def unseen_windings(theory: "Theory", modulus: float, currents_squared: Array, weights: Array) -> float:
    """The error of a helicity modulus Υ of two components, where too few configurations wind around the lattice.

    A share 2·exp(−2π²ΥV/L²) of them should, and each of those takes (2πΥ)²V/L² from Υ.
    """
    aspect = theory.volume / max(theory.shape) ** 2
    jump = (2 * math.pi * modulus) ** 2 * aspect
    is_wound = (2 * theory.kappa) ** 2 * currents_squared > jump / (4 * len(theory.measured_axes))
    if theory.components > 2 or modulus <= 0 or is_wound.sum() >= _FEWEST_WOUND:
        return 0.0
    share, seen = 2 * math.exp(-2 * math.pi**2 * modulus * aspect), float(weights[is_wound].sum() / weights.sum())
    scatter = math.sqrt(share * float((weights**2).sum())) / float(weights.sum())
    return jump * max(min(share, scatter), share - seen)


def log_sphere_area(components: int) -> float:
    """ln of the surface of the unit sphere in so many dimensions."""
    return math.log(2) + components / 2 * math.log(math.pi) - math.lgamma(components / 2)


def log_mean_exp(strengths: Array, components: int) -> Array:
    """ln⟨e^(x cos θ)⟩ over all directions, for NumPy values x ≥ 0."""
    import numpy as np

    order, strengths = components / 2 - 1, np.maximum(strengths, 1e-30)
    return strengths + np.log(_scaled_bessel(order, strengths) * math.gamma(order + 1) * (2 / strengths) ** order)


def mean_cosine(strengths: Array, components: int) -> Array:
    """⟨cos θ⟩ under the weight e^(x cos θ), for NumPy values x ≥ 0."""
    strengths = strengths.clip(1e-30)
    return _scaled_bessel(components / 2, strengths) / _scaled_bessel(components / 2 - 1, strengths)


def _scaled_bessel(order: float, values: Array) -> Array:
    """I(x) e^(−x). SciPy's stops near 10⁹, where it has long fallen as 1/√x."""
    from scipy.special import ive

    within = values.clip(max=1e9)
    return ive(order, within) * (within / values) ** 0.5


def _dot(first: Array, second: Array) -> Array:
    """At each site, (..., 1)."""
    return sum(first[..., each : each + 1] * second[..., each : each + 1] for each in range(first.shape[-1]))
