"""The auxiliary field of Hubbard and Stratonovich, whose action is smooth however deep the wells of a site are.

Let χ = φ − (the theory's mirror), and K_k = c + 4κ Σ_μ cos k_μ, with c just so large that K is positive. Noising χ as
y = Kχ + √K ε cancels the hopping term. Given y the sites are independent, and the law of y is known:

    p(χ_x | y) = exp(y_x χ_x − E(χ_x) − W(y_x)),    S(y) = ½ Σ_k (y_k²/K_k + ln 2πK_k) − Σ_x W(y_x),

where E is the potential of one site plus cχ²/2. S(y) has the theory's Z. So a flow draws y, and a last, exact step
draws φ and adds nothing to the weight.

For vectors W must depend on |y| alone. So their external field h is left out of E and added to y, where it becomes the
source h/K_0.
"""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.actions.sites import SPIN, Cells, SiteLaw, plausible_stretches
from scorefield.actions.vector_sites import VectorLaw
from scorefield.errors import InputError
from scorefield.runtime import Noise
from scorefield.theories.phi4 import Theory
from scorefield.theories.potential import as_polynomial, without_negligible_terms
from scorefield.theories.vectors import log_sphere_area

_SLACK = 0.01
"""The share by which c exceeds 4κD. The smaller it is, the smoother is S(y)."""
_SMALLEST_KAPPA = 1e-6
_REACH_OF_NOISE = 9
_LARGEST_TABLE = 2**22
_WEAK, _STRONG = 0.008, 0.12
"""The negentropy of one site at λ = 0.2 and at λ = 1.25."""
_MOST_IN_ALL = 10
"""Up to this negentropy of all sites together, a flow on φ is nearly perfect, and its draws are the cheaper ones.
For vectors it is not, as their direction must jump where φ passes near 0."""
_KEPT_LAWS = 40


class _Splitting(NamedTuple):
    """What the auxiliary field of a theory is on any lattice."""

    largest: float
    """K at zero momentum."""
    energy: Polynomial
    reach: float
    """The largest |y| that occurs."""
    cells: Cells | None
    """None if the tables would be too large, as where the field can be many times the width of one site."""

    @classmethod
    def of(cls, theory: Theory) -> "_Splitting":
        hopping, mirror = 2 * theory.kappa * theory.dimensions, theory.mirror
        diagonal = 4 * max(theory.kappa, _SMALLEST_KAPPA) * theory.dimensions * (1 + _SLACK)
        if theory.has_vectors:  # or else the external field would be many times the noise of y
            diagonal = max(diagonal, abs(theory.external_field))
        uniform = (as_polynomial(theory.site_terms) - Polynomial([0, 0, hopping]))(Polynomial([mirror, 1]))
        uniform = uniform if theory.is_constrained else without_negligible_terms(uniform)
        largest, energy = diagonal + 2 * hopping, uniform + Polynomial([0, 0, hopping + diagonal / 2])
        furthest = 1 if theory.is_constrained else np.abs(plausible_stretches(uniform)).max()
        reach = float(largest * furthest + _REACH_OF_NOISE * math.sqrt(largest))
        if theory.has_vectors:
            energy += Polynomial([0, theory.external_field])
            reach += abs(theory.external_field) + math.sqrt(theory.components * largest)
        cells = SPIN if theory.is_constrained else Cells.covering(energy, reach, math.isqrt(_LARGEST_TABLE))
        fits = cells and 2 * cells.nodes_for(reach) * len(cells.centres) <= _LARGEST_TABLE
        return cls(largest, energy, reach, cells if fits else None)


def suits_auxiliary_field(theory: Theory) -> bool:
    """Whether a site's entropy is so far below that of a Gaussian of its variance that a flow does better on y."""
    if theory.is_constrained:
        return True
    site, count = without_negligible_terms(as_polynomial(theory.site_terms)), theory.components
    if not (cells := Cells.covering(site, 0, _LARGEST_TABLE)):
        return False
    values, sizes = cells.centres, np.full_like(cells.centres, cells.width)
    if theory.has_vectors:  # whose cells are halves of shells
        site += Polynomial([0, theory.external_field])
        sizes *= np.abs(values) ** (count - 1) * math.exp(log_sphere_area(count)) / 2
    energies = site(values) - site(values).min()
    total = (weights := sizes * np.exp(-energies)).sum()
    entropy = weights @ energies / total + math.log(total)
    variance = np.cov(values, aweights=weights, ddof=0) / count
    negentropy = count * math.log(2 * math.pi * math.e * variance) / 2 - entropy
    least = _WEAK if theory.has_vectors else min(max(_WEAK, _MOST_IN_ALL / theory.volume), _STRONG)
    return bool(negentropy > least and _Splitting.of(theory).cells)


class Auxiliary(Action):
    """The action of y/s, where s is a constant that makes it of order 1."""

    theory: Theory
    is_one_to_one, never_waits = False, True

    def __init__(self, theory: Theory, device: torch.device) -> None:
        super().__init__(theory, device)
        self.mirror = 0.0
        self._largest, self._law = _law_of(theory.model_copy(update={"shape": (2,) * theory.dimensions}), device)
        self._kernel = self._largest - 2 * theory.kappa * self.lattice.momentum_squared
        variance = float(self._law.cumulants[2, len(self._law.nodes) // 2])
        self._scale = math.sqrt(self._largest * (1 + self._largest * variance))
        self._quadratic = self._scale**2 / self._kernel
        self._constant = float((2 * math.pi / self._quadratic).log().sum()) / 2
        self._field = theory.external_field if theory.has_vectors else 0.0
        self._constant += theory.volume * self._field**2 / (2 * self._largest)

    @property
    def source(self) -> float:
        return self._scale * self._field / self._largest

    def __call__(self, fields: Tensor) -> Tensor:
        return self._action(fields := fields.double(), self.lattice.transform(fields))

    def gradient(self, fields: Tensor) -> Tensor:
        return self.lattice.transform(self.mode_gradient(self.lattice.transform(fields)))

    def of_modes(self, modes: Tensor) -> Tensor:
        return self._action(self.lattice.transform(modes := modes.double()), modes)

    def mode_gradient(self, modes: Tensor) -> Tensor:
        means = self._law.means(self._scale * self.lattice.transform(modes).double())
        gradient = self._quadratic.to(modes.dtype) * modes - self._scale * self.lattice.transform(means.to(modes.dtype))
        return self.shifted(gradient, -self.source) if self._field else gradient

    @cached_property
    def gaussian_variances(self) -> Tensor:
        """1/G_k = 1/K_k − ⟨W″⟩. The zero mode's variance also spans the mean force's shift, and any rival well."""
        from scipy.optimize import brentq

        stiffness = 1 / self._kernel - 1 / self._largest

        def averages(mass: float) -> tuple[float, float]:
            return self._law.gaussian_averages(float((1 / (mass + stiffness)).mean()))

        def gap(log_mass: float) -> float:
            return math.exp(log_mass) - 1 / self._largest + averages(math.exp(log_mass))[1]

        mass = math.exp(brentq(gap, -100, 1 - math.log(self._largest), xtol=1e-14))
        rivals = (well.centre - self.theory.mirror for well in self.theory.wells_that_matter())
        shift = self._largest * max(map(abs, [averages(mass)[0], *rivals]))
        shift = max(shift, min(abs(self._field) / (self._largest * mass), abs(self._field) + self._largest))
        variances = 1 / (mass + stiffness)
        self.lattice.zero_modes(variances).add_(self.lattice.volume * shift**2 / self.lattice.components)
        return variances / self._scale**2

    @property
    def dispersion(self) -> Tensor:
        """That of any κ > 0, so that one flow serves a range."""
        momenta, corner = self.lattice.momentum_squared, 4 * self.theory.dimensions * (1 + _SLACK / 2)
        return momenta / (1 - momenta / corner)

    def to_theory(self, values: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        drawn, controls = self._law.draw_with_controls(self._scale * self.lattice.by_site(values).double(), noise)
        return (drawn + self.theory.mirror).to(values.dtype).view(values.shape), controls

    def from_theory(self, fields: Tensor, noise: Noise) -> Tensor:
        modes = self._kernel * self.lattice.transform(fields.double() - self.theory.mirror)
        modes += self._kernel.sqrt() * noise("auxiliary field", self.lattice.shape)
        return (self.lattice.transform(self.shifted(modes, self._field)) / self._scale).to(fields.dtype)

    def _action(self, fields: Tensor, modes: Tensor) -> Tensor:
        densities = self._quadratic * modes.square() / 2 - self._law.log_norms(self._scale * fields)
        of_source = self.source * math.sqrt(self.lattice.volume) * self.lattice.zero_mode(modes)
        return densities.sum(self.lattice.axes) - of_source + self._constant


@lru_cache(_KEPT_LAWS)
def _law_of(theory: Theory, device: torch.device) -> tuple[float, SiteLaw]:
    """K at zero momentum, and the law of a site."""
    largest, energy, reach, cells = _Splitting.of(theory)
    if not cells:
        remedy = "use HMC" if theory.is_constrained else "leave the variable to be chosen"
        raise InputError(f"at κ = {theory.kappa} the auxiliary field's range is too wide for its tables: {remedy}")
    if theory.has_vectors:
        return largest, VectorLaw(energy, cells, reach, device, theory.components)
    return largest, SiteLaw(energy, cells, reach, device)
