"""The actions of the O(N) models: at a finite λ, at λ = ∞, and either one averaged over its orientations."""

import math
from functools import cached_property

import torch
from torch import Tensor

from scorefield.actions.base import Action, Move
from scorefield.actions.ising import IsingAction
from scorefield.actions.moves import DirectionHeatBath, EmbeddedClusters, Reorientation
from scorefield.actions.phi4 import Phi4Action
from scorefield.actions.spheres import log_mean_exp, mean_direction, reoriented, unit
from scorefield.actions.symmetrised import Derived
from scorefield.runtime import Noise
from scorefield.theories.polynomials import polynomial


class VectorAction(Phi4Action):
    """As for one component, with |φ_x|^p for φ_x^p."""

    @property
    def source(self) -> float:
        return self.theory.external_field

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """Two components always get clusters: no trajectory unwinds an angle, and chains would not show that."""
        clusters = [] if self.cluster_move else [EmbeddedClusters(self.theory, self.lattice)]
        return *clusters, Reorientation(self.theory, self.lattice)

    @cached_property
    def cluster_move(self) -> Move | None:
        return EmbeddedClusters(self.theory, self.lattice) if self.theory.components > 2 else None

    def _higher_terms(self, modes: Tensor) -> Tensor:
        squares = self.lattice.by_site(self.lattice.transform(modes)).square().sum(-1)
        total: Tensor = polynomial({power // 2: each for power, each in self._higher.items()}, squares).sum(-1)
        return total

    def _higher_forces(self, modes: Tensor) -> Tensor:
        fields = self.lattice.transform(modes)
        slopes = {power // 2 - 1: power * each for power, each in self._higher.items()}
        return self.lattice.transform(fields * polynomial(slopes, fields.square().sum(-1, keepdim=True)))


class UnitVectorAction(IsingAction):
    """As for the Ising model, with a unit vector at each site."""

    def fields_of(self, modes: Tensor) -> Tensor:
        return unit(self.lattice.transform(modes))

    def initial_modes(self, count: int, generator: torch.Generator) -> Tensor:
        """Chains start from disorder through to near order, so that they disagree if they are stuck."""
        lattice = self.lattice
        fields = torch.randn((count, *lattice.shape), generator=generator, device=lattice.device)
        fields[..., 0] += lattice.spread(torch.linspace(0, 8, count, device=lattice.device))[..., 0]
        return lattice.transform(unit(fields))

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        return DirectionHeatBath(self.theory, self.lattice), Reorientation(self.theory, self.lattice)

    @cached_property
    def cluster_move(self) -> Move:
        return EmbeddedClusters(self.theory, self.lattice)


class Oriented(Derived):
    """The action S̄ = −ln⟨e^(−S)⟩ over all rotations of a field, for an `original` one with a source along one axis.

    It has the same Z. Drawing the direction of Σφ by e^(−S) then gives the theory itself, with the same weight.
    """

    def __init__(self, original: Action) -> None:
        super().__init__(original)
        self._pull = original.source * math.sqrt(self.lattice.volume)

    def __call__(self, fields: Tensor) -> Tensor:
        totals = self.lattice.by_site(fields).sum(-2, dtype=torch.float64)
        return self.original(fields) + self._change(self.original.source * totals)

    def gradient(self, fields: Tensor) -> Tensor:
        return self.lattice.transform(self.mode_gradient(self.lattice.transform(fields)))

    def of_modes(self, modes: Tensor) -> Tensor:
        return self.original.of_modes(modes) + self._change(self._pull * self.lattice.zero_modes(modes).double())

    def mode_gradient(self, modes: Tensor) -> Tensor:
        gradient = self.shifted(self.original.mode_gradient(modes), self.original.source)
        self.lattice.zero_modes(gradient).sub_(self._pull * mean_direction(self._pull * self.lattice.zero_modes(modes)))
        return gradient

    def to_theory(self, values: Tensor, noise: Noise) -> tuple[Tensor, Tensor | None]:
        turned = reoriented(self.lattice.by_site(values), self.original.source, noise)
        return self.original.to_theory(turned.view(values.shape), noise)

    def _change(self, pulls: Tensor) -> Tensor:
        return pulls[..., 0] - log_mean_exp(pulls.norm(dim=-1), self.lattice.components)
