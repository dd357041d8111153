"""What is learned about a theory, whichever network learns it."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from scorefield.actions.base import Action
from scorefield.actions.registry import learned_action
from scorefield.kernels.flows import SITES_PER_BATCH, fields_at_once
from scorefield.lattice import Lattice
from scorefield.models.levels import SIGMAS, Levels
from scorefield.models.prior import ZeroModePrior
from scorefield.models.span import Span
from scorefield.models.spectral import SpectralNetwork
from scorefield.models.unet import UNet
from scorefield.parts.preconditioning import Preconditioning
from scorefield.specs.recipe import Recipe
from scorefield.specs.records import Architecture, LevelSizes, Weights

_SITES_PER_BATCH = {"spectral": SITES_PER_BATCH, "unet": {"cpu": 2**12, "cuda": 2**17}}
_BATCHES_IN_A_LOOP = 4


def architecture_for(action: Action, recipe: Recipe, kappa: tuple[float, float] | None = None) -> Architecture:
    """The UNet knows nothing of the theory at first, so its noise must drown the vacuum too."""
    variances, theory = action.gaussian_variances, action.theory
    widest = 6 * math.sqrt(variances.max())
    if recipe.network == "unet":
        widest = max(widest, 3 * math.sqrt(theory.volume) * max(1.0, abs(action.vacuum)))
    return Architecture(
        network=recipe.network,
        variable=recipe.variable or "field",
        channels=recipe.channels,
        preconditioning=recipe.preconditioning,
        sigma_min=recipe.sigma_min or 0.1 * math.sqrt(variances.min()),
        sigma_max=recipe.sigma_max or widest,
        kappa=kappa,
    )


class Leg(NamedTuple):
    """One stretch of a flow, which moves some of the modes through all of its σ."""

    lattice: Lattice
    modes: Tensor | slice
    """Where the modes of that lattice lie among the flattened ones of the whole."""
    velocity: Callable[[Tensor], Any]
    """dz/d ln σ at σ (T,), as a function of z like N."""
    variances: Tensor
    """The G of those modes, as solvers and grids are to take it."""
    pace: float = 1
    """Its steps over those that are asked for."""


class Diffusion(nn.Module):
    """The score network, the zero mode's prior, and perhaps a polished flow, with a `Span` if it serves a range.

    Network and prior are odd, so `action` must be even: see `scorefield.actions.registry.learned_action`.
    Either network maps noise levels to a function N of whitened modes, which can be `scaled`.
    """

    def __init__(self, action: Action, architecture: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.action, self.architecture, lattice = action, architecture, action.lattice
        self.network: SpectralNetwork | UNet
        if architecture.network == "unet":
            self.network = UNet(lattice, architecture, generator)
        else:
            variances = lattice.shell_mean(action.gaussian_variances)
            self.network = SpectralNetwork(lattice, variances, architecture, generator)
        self.prior = ZeroModePrior(lattice.device, lattice.components)
        self.polished = None
        """The flow of format version 3: a polished copy of the network."""
        if architecture.polished_from:
            self.polished = copy.deepcopy(self.network, {id(lattice): lattice})
        self.flow: Levels | None = None
        self.span: Span | None = None
        if architecture.levels:
            self.add_levels(architecture.levels, generator)

    @classmethod
    def from_weights(cls, action: Action, architecture: Architecture, weights: dict[str, Tensor]) -> Self:
        """A model on the action's device, with copies of those weights and no gradients."""
        model = cls(action, architecture, torch.Generator())
        model.load_state_dict(weights)
        return model.requires_grad_(False)

    def at(self, coupling: float, polished: bool = True) -> "Diffusion":
        """The ordinary model that a model of a range has at that coupling, perhaps without its `polished` flow."""
        architecture = self.architecture.model_copy(update={"kappa": None} | ({} if polished else {"levels": None}))
        model = Diffusion(self.action_at(coupling), architecture, torch.Generator())
        copy_parameters(self.network, model.requires_grad_(False).network)
        model.prior.load_state_dict(self.prior.state_dict())
        if self.flow and self.span and model.flow:
            model.flow.load_state_dict(self.flow.state_dict() | self.span.weights(self.flow, self.span.basis(coupling)))
            model.prior.become(model.flow.start.law)
        return model

    def action_at(self, coupling: float) -> Action:
        theory = self.action.theory.at_coupling(coupling)
        return learned_action(theory, self.action.lattice.device, self.architecture.variable)

    def couplings(self, count: int) -> list[float]:
        """So many couplings from one end of the range to the other, or none if the model has no range."""
        return np.linspace(*self.architecture.kappa, count).tolist() if self.architecture.kappa else []

    def across(self, points: int) -> list["Diffusion"]:
        """The models at so many couplings across the range, or this one alone if it has none."""
        return [self.at(each) for each in self.couplings(points)] or [self]

    def add_levels(self, sizes: LevelSizes, generator: torch.Generator) -> Levels:
        """Give the model a flow of its own, which is free to depart from the score."""
        self.flow = Levels(self.action, sizes, generator).to(self.variances.dtype)
        self.span = Span(self.architecture.kappa, self.flow) if self.architecture.kappa else None
        self.architecture = self.architecture.model_copy(update={"levels": sizes})
        return self.flow

    @property
    def is_polished(self) -> bool:
        return bool(self.flow or self.polished)

    @property
    def flow_range(self) -> tuple[float, float]:
        """The σ at which each leg of the flow ends, and that at which it starts."""
        own = self.architecture
        return SIGMAS if self.flow else (own.sigma_min, own.polished_from or own.sigma_max)

    @property
    def legs(self) -> list[Leg]:
        if not self.flow:
            return [Leg(self.action.lattice, slice(None), self._velocity, self.action.gaussian_variances)]
        unit, one = self.flow.unit, self.action.gaussian_variances.new_ones(())
        return [Leg(each.lattice, each.modes, partial(each, unit=unit), one, each.pace) for each in self.flow.levels]

    @property
    def start_variances(self) -> Tensor:
        """The variance that each mode of the field would have if the flow stood still, (*shape)."""
        return self.flow.start.widths().square() if self.flow else self.variances

    @property
    def variances(self) -> Tensor:
        """G of each mode in the Gaussian that the network corrects, (*shape)."""
        return self.network.variances[self.action.lattice.shell]

    @property
    def preconditioning(self) -> Preconditioning:
        return Preconditioning(self.architecture.preconditioning, self.variances)

    @property
    def default_weights(self) -> Weights:
        """The flow's where its divergence has a closed form. By autograd, one of its steps costs 4V of a path's."""
        return "flow" if self.architecture.network == "spectral" else "path"

    @property
    def batch_size(self) -> int:
        """How many fields to draw at once."""
        lattice = self.action.lattice
        return max(1, _SITES_PER_BATCH[self.architecture.network][lattice.device.type] // lattice.size)

    @property
    def flow_batch_size(self) -> int:
        """How many fields to give the flow at once."""
        if self.architecture.network != "spectral":
            return self.batch_size
        lattice = self.action.lattice
        at_once = fields_at_once(lattice.extents, lattice.components, lattice.device)
        return at_once * math.ceil(_BATCHES_IN_A_LOOP * self.batch_size / at_once) if at_once > 1 else self.batch_size

    def score(self, noised: Tensor, sigma: Tensor) -> Tensor:
        """s for noised modes x (T, B, *shape) at σ (T,)."""
        return self.preconditioning.score(self.network(sigma.log()), noised, self.action.lattice.spread(sigma[:, None]))

    def _velocity(self, sigma: Tensor) -> Any:
        on_shells = Preconditioning(self.architecture.preconditioning, self.network.variances)
        return (self.polished or self.network)(sigma.log()).scaled(on_shells.velocity_factor(sigma[:, None]))


@torch.no_grad()
def copy_parameters(source: nn.Module, destination: nn.Module) -> None:
    """Give one network what another has learned, and leave it the variances of its own theory."""
    for old, new in zip(source.parameters(), destination.parameters(), strict=True):
        new.copy_(old)
