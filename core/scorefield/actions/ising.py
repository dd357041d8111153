"""The action of the Ising model, which is φ⁴ theory at λ = ∞."""

from functools import cached_property

import torch
from torch import Tensor

from scorefield.actions.base import Action, Move
from scorefield.actions.moves import ClusterReflection, SiteReflection
from scorefield.theories.phi4 import Theory

_MASSES_SQUARED = (0.1, 1.0)
"""They set the distances over which control variates smooth the spins."""


class IsingAction(Action):
    """S = −2κ Σ φ_x φ_{x+μ} − h Σ φ_x, for φ = ±1.

    The action and its gradient are those of this formula for any real field. No Gaussian is near the theory and no
    trajectory stays in it, so its `moves` and its `cluster_move` are all that moves a chain.
    """

    theory: Theory

    def fields_of(self, modes: Tensor) -> Tensor:
        return _signs(super().fields_of(modes))

    def control_variates(self, modes: Tensor) -> Tensor:
        """The theory's `residuals`, weighted by functions of the other spins: neighbours, smoothed fields, and m."""
        lattice, theory, spins = self.lattice, self.theory, self.fields_of(modes).double()
        neighbours, exact_modes = theory.neighbours(spins, torch), lattice.transform(spins)
        others = spins.mean(theory.axes, keepdim=True) - spins / lattice.volume
        filters = (1 / (mass_squared + lattice.momentum_squared) for mass_squared in _MASSES_SQUARED)
        # A filter's mean over the modes is its weight on the site itself.
        smoothed = [lattice.transform((each - each.mean()) * exact_modes) for each in filters]

        def cubed(values: Tensor) -> Tensor:
            return values * (values.square().sum(-1, keepdim=True) if theory.has_vectors else values.square())

        weights = [neighbours, cubed(neighbours), *smoothed, others, cubed(others), float(not theory.is_symmetric)]
        residuals = theory.residuals(spins, neighbours, torch)
        return torch.stack([(each * residuals).mean(lattice.axes) for each in weights], 1)

    def initial_modes(self, count: int, generator: torch.Generator) -> Tensor:
        """Chains start from disorder through to order along the field, so that they disagree if they are stuck."""
        lattice = self.lattice
        uniform = torch.rand((count, *lattice.shape), generator=generator, device=lattice.device)
        spins = _signs(lattice.spread(torch.linspace(0.5, 1, count, device=lattice.device)) - uniform)
        return lattice.transform(-spins if self.theory.external_field < 0 else spins)

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """A heat-bath sweep."""
        return (SiteReflection(self.theory, self.lattice, self.theory.mirror),)

    @cached_property
    def cluster_move(self) -> Move:
        return ClusterReflection(self.theory, self.lattice)


def _signs(values: Tensor) -> Tensor:
    return torch.ones_like(values).copysign_(values)
