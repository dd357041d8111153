"""The action of φ⁴ theory, with what its form allows: speed on modes, a close Gaussian, and exact moves."""

import math
from functools import cached_property, reduce
from itertools import combinations
from typing import cast

import torch
from torch import Tensor

from scorefield.actions.base import Action, Move
from scorefield.actions.moves import ClusterReflection, SiteReflection, WellJump
from scorefield.theories.phi4 import Theory
from scorefield.theories.potential import Potential, minima_of

_FLAT = 4e-6
"""A site's potential has a barrier where U″ ≤ 0, in φ⁴ from λ = ½ on. This margin allows for a rounded λ."""


class Phi4Action(Action):
    """S = ½ Σ_k K_k φ_k² + Σ_x Σ_{p≠2} a_p φ_x^p, with K_k = 2a_2 − 4κD + 2κp̂²_k for a site's potential Σ_p a_p φ^p.

    Attributes:
        quadratic: K_k, (*shape) in float64.
    """

    theory: Theory
    never_waits = True

    def __init__(self, theory: Theory, device: torch.device) -> None:
        super().__init__(theory, device)
        terms = theory.site_terms
        self._potential = cast(Potential, theory.potential)
        self._linear, self._higher = terms.get(1, 0), {power: each for power, each in terms.items() if power > 2}
        self._kinetic = 2 * theory.kappa * self.lattice.momentum_squared
        self.quadratic = 2 * terms.get(2, 0) - 4 * theory.kappa * theory.dimensions + self._kinetic
        self._quadratic_as = {torch.float32: self.quadratic.float(), torch.float64: self.quadratic}

    def of_modes(self, modes: Tensor) -> Tensor:
        modes, sites = modes.double(), self.lattice.axes[0]
        total = modes.square().flatten(sites) @ self.quadratic.flatten() / 2
        if self._higher:
            total.add_(self._higher_terms(modes))
        if self._linear:
            total.add_(self.lattice.zero_mode(modes), alpha=self._linear * math.sqrt(self.lattice.volume))
        return total

    def mode_gradient(self, modes: Tensor) -> Tensor:
        quadratic = self._quadratic_as[modes.dtype]
        gradient = self._higher_forces(modes).addcmul_(quadratic, modes) if self._higher else quadratic * modes
        return self.shifted(gradient, self._linear) if self._linear else gradient

    @cached_property
    def gaussian_variances(self) -> Tensor:
        """1/G_k = M + 2κp̂²_k. The zero mode's variance also spans the distance from the mirror to the mean field."""
        mass, mean_field = self._potential.gaussian
        variances = 1 / (mass + self._kinetic)
        self.lattice.zero_modes(variances).add_(self.lattice.volume * mean_field**2 / self.lattice.components)
        return variances

    @property
    def stiffness(self) -> Tensor:
        """The curvature of the closest Gaussian or, deep in the broken phase, the larger one at the lowest minimum."""
        classical = float(self._potential.uniform.deriv(2)(self._potential.minima[0]))
        return (max(self._potential.gaussian[0], classical) + self._kinetic).float()

    @property
    def quadratic_slope(self) -> Tensor:
        return self.lattice.momentum_squared - 2 * self.theory.dimensions

    @property
    def vacuum(self) -> float:
        return self._potential.vacuum

    def _starting_means(self, count: int) -> Tensor | None:
        """Without rival wells, the mean field lies between half of the vacuum's and all of it."""
        if self.theory.rival_wells():
            return super()._starting_means(count)
        if len(self._potential.minima) == 1 or self.vacuum == self.mirror:
            return None
        nearest = 0.5 if len(self._potential.minima) == 2 else 0.9  # so as to stay out of a third well
        return self.mirror + (self.vacuum - self.mirror) * torch.linspace(nearest, 1, count, device=self.lattice.device)

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """Reflections between the wells of a single site, and jumps between those of the whole lattice."""
        site, mirror = self._potential.site, self.theory.mirror
        mirrors = [mirror] if site.deriv(2)(mirror) <= _FLAT else []
        if site.degree() > 4:
            middles = ((first + second) / 2 for first, second in combinations(minima_of(site), 2))
            mirrors += [each for each in middles if not any(math.isclose(each, old, abs_tol=1e-9) for old in mirrors)]
        moves: list[Move] = [SiteReflection(self.theory, self.lattice, each) for each in mirrors]
        if len(wells := self.theory.wells_that_matter()) > 1:
            moves.append(WellJump(self, wells, self._kinetic))
        return tuple(moves)

    @cached_property
    def cluster_move(self) -> Move | None:
        return ClusterReflection(self.theory, self.lattice)

    def _higher_terms(self, modes: Tensor) -> Tensor:
        """The part of S past the second power."""
        columns = self.lattice.to_columns(modes)
        sums = [_power(columns, power).sum(0).mul_(each) for power, each in self._higher.items()]
        return reduce(Tensor.add_, sums).view(modes.shape[: self.lattice.axes[0]])

    def _higher_forces(self, modes: Tensor) -> Tensor:
        """Its gradient in the modes."""
        columns = self.lattice.to_columns(modes)
        forces = [_power(columns, power - 1).mul_(power * each) for power, each in self._higher.items()]
        return self.lattice.from_columns(reduce(Tensor.add_, forces)).view(modes.shape)


def _power(values: Tensor, power: int) -> Tensor:
    """A new tensor, for a power from 2. Past the cube, torch's own power is far slower than products."""
    if power <= 3:
        return values.pow(power)
    return _power(values, power - 1).mul_(values) if power % 2 else _power(values, power // 2).square_()
