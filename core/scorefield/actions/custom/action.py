"""The Action of a user's function, and the variable in which its quadratic part has the symmetries of the lattice."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from scorefield.actions.base import Action, Move
from scorefield.actions.custom.landscape import MOST_DENSE_SITES, Gaussian, Landscape, lattice_without_symmetries
from scorefield.actions.moves import WellJump
from scorefield.actions.symmetrised import Derived
from scorefield.runtime import Noise, threads_for
from scorefield.theories.custom import StatedAction

_KEPT = 4
_SITE_VALUES = 201
_NEGLIGIBLE = 0.01
"""A map that would move the whitened modes by less than this, in all, is left out."""
_SOFTEST = 0.2
"""If the Gaussian of a map would not exist, no mode is taken to be softer than this share of what it was."""


class _Map(NamedTuple):
    """The modes of φ − mirror are `shift` + `matrix`·χ."""

    matrix: Tensor
    inverse: Tensor
    shift: Tensor


class _Gaussians:
    """What the actions of one theory share on any device."""

    def __init__(self, theory: StatedAction) -> None:
        self._theory = theory
        self.landscape = Landscape(self._action, self._gradient, theory.shape, theory.survey.vacuum)
        with threads_for(1):
            self.at_vacuum = self.landscape.fit(theory.survey.vacuum, moves=theory.strength != 1)
            is_same = theory.strength == 1 and theory.survey.vacuum == theory.mirror
            self.at_mirror = self.at_vacuum if is_same else self.landscape.fit(theory.mirror, moves=False)

    @cached_property
    def straightening(self) -> _Map | None:
        """The map from the Gaussian at the mirror to the one that has S's own boundaries, couplings and sources."""
        landscape, lattice = self.landscape, self.landscape.lattice
        if lattice.volume > MOST_DENSE_SITES:
            return None
        half = lattice.transform(landscape.hessian[1]).flatten(1)
        in_modes = lattice.transform(half.T.reshape(-1, *lattice.shape)).flatten(1)
        widths = landscape.variances(self.at_mirror).flatten().sqrt()
        excess = widths[:, None] * (in_modes - landscape.curvatures.flatten().diag()) * widths
        forces = lattice.transform(landscape.gradient(torch.full((1, *lattice.shape), self._theory.mirror).double()))
        forces = forces.nan_to_num().flatten() * widths
        forces[0] = 0  # the flow takes the mean field as it comes
        if excess.norm() + forces.norm() < _NEGLIGIBLE:
            return None
        values, vectors = torch.linalg.eigh(excess + torch.eye(len(excess)))
        values = values if values[0] > 0 else values.clamp(min=_SOFTEST)

        def power(exponent: float) -> Tensor:
            found: Tensor = widths[:, None] * ((vectors * values**exponent) @ vectors.T) / widths
            return found

        return _Map(power(-0.5), power(0.5), -power(-1) @ (widths * forces) * (not self._theory.is_symmetric))

    def _action(self, fields: Tensor) -> Tensor:
        return cast(Tensor, self._theory.action(fields, torch))

    def _gradient(self, fields: Tensor) -> Tensor:
        return cast(Tensor, self._theory.gradient(fields, torch))


_gaussians_of = lru_cache(_KEPT)(_Gaussians)


class CustomAction(Action):
    """Its Gaussians are found by trial, and no axis is taken to be like another."""

    theory: StatedAction
    is_isotropic = False

    def __init__(self, theory: StatedAction, device: torch.device) -> None:
        super().__init__(theory, device)
        self.lattice, self._found = lattice_without_symmetries(theory.shape, device), _gaussians_of(theory)

    def straightened(self) -> Action:
        return Straightened(self, found) if (found := self._found.straightening) else self

    @cached_property
    def kinetic(self) -> Tensor:
        return self._found.landscape.kinetic.to(self.lattice.device)

    @cached_property
    def gaussian_variances(self) -> Tensor:
        """The zero mode's also spans the way from the mirror to any rival well, and without symmetry to the vacuum."""
        centres = [well.centre for well in self.theory.wells_that_matter()]
        centres.append(self.mirror if self.theory.is_symmetric else self.vacuum)
        variances, reach = self._variances(self._found.at_mirror), max(abs(each - self.mirror) for each in centres)
        self.lattice.zero_mode(variances).add_(self.lattice.volume * reach**2)
        return variances

    @property
    def stiffness(self) -> Tensor:
        return (1 / self._variances(self._found.at_vacuum)).float()

    @property
    def vacuum(self) -> float:
        return self._found.at_vacuum.centre

    def initial_modes(self, count: int, generator: torch.Generator) -> Tensor:
        """Where one site has wells of its own, every second chain starts with its sites in any of them.

        No move takes a site across a high barrier, and chains that all started in order would not show that.
        """
        lattice, modes = self.lattice, super().initial_modes(count, generator)
        if len(wells := self._wells_of_a_site().to(modes)) > 1:
            chosen = torch.randint(len(wells), modes[1::2].shape, generator=generator, device=lattice.device)
            modes[1::2] = lattice.transform(wells[chosen])
        return modes

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        wells = self.theory.wells_that_matter()
        return (WellJump(self, wells, self._found.at_vacuum.slope * self.kinetic),) if len(wells) > 1 else ()

    def _variances(self, gaussian: Gaussian) -> Tensor:
        return self._found.landscape.variances(gaussian).to(self.lattice.device)

    def _wells_of_a_site(self) -> Tensor:
        """The minima of S in the middle site, with all others at the mirror."""
        reach = abs(self.vacuum - self.mirror) + 6 * math.sqrt(self.theory.survey.variance)
        values, actions = self.mirror + torch.linspace(-reach, reach, _SITE_VALUES, dtype=torch.float64), []
        middle = int(np.ravel_multi_index([extent // 2 for extent in self.lattice.shape], self.lattice.shape))
        for part in values.split(max(1, 2**20 // self.lattice.volume)):
            fields = values.new_full((len(part), *self.lattice.shape), self.mirror)
            fields.view(len(part), -1)[:, middle] = part
            actions.append(self.theory.action(fields, torch))
        rises = torch.cat(actions).diff() > 0
        return values[1:-1][rises[1:] & ~rises[:-1]]


class Straightened(Derived):
    """The action of χ, a linear image of the field. It has the theory's Z, by the map's determinant.

    The network treats all sites alike, and each axis as its own mirror image. The map takes out what the quadratic part
    of S has beside that, such as open boundaries, diagonal links and uneven couplings or sources.
    """

    def __init__(self, original: Action, found: _Map) -> None:
        super().__init__(original)
        self.mirror, self._log_determinant = original.mirror, float(found.matrix.slogdet()[1])
        self._map = _Map(*(each.to(self.lattice.device) for each in found))

    def __call__(self, fields: Tensor) -> Tensor:
        return self.of_modes(self.lattice.transform(fields.double()))

    def gradient(self, fields: Tensor) -> Tensor:
        return self.lattice.transform(self.mode_gradient(self.lattice.transform(fields)))

    def of_modes(self, modes: Tensor) -> Tensor:
        return self.original.of_modes(self._forwards(modes)) - self._log_determinant

    def mode_gradient(self, modes: Tensor) -> Tensor:
        gradient = self.original.mode_gradient(self._forwards(modes)).flatten(self.lattice.axes[0])
        return (gradient @ self._map.matrix).view(modes.shape).to(modes.dtype)

    def to_theory(self, values: Tensor, noise: Noise) -> tuple[Tensor, None]:
        return self.lattice.transform(self._forwards(self.lattice.transform(values.double()))).to(values.dtype), None

    def from_theory(self, fields: Tensor, noise: Noise) -> Tensor:
        modes = self.lattice.transform(fields.double() - self.mirror).flatten(1) - self._map.shift
        return (self.lattice.transform((modes @ self._map.inverse.T).view(fields.shape)) + self.mirror).to(fields.dtype)

    def _forwards(self, modes: Tensor) -> Tensor:
        centred = self.shifted(modes.to(torch.float64, copy=True), -self.mirror).flatten(self.lattice.axes[0])
        return self.shifted((centred @ self._map.matrix.T + self._map.shift).view(modes.shape), self.mirror)
