"""What is learned about a theory, whichever network learns it."""

import copy
import math
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from scorefield.actions.base import Action
from scorefield.actions.registry import action_of
from scorefield.actions.symmetrised import even_form
from scorefield.kernels.flows import SITES_PER_BATCH, fields_at_once
from scorefield.models.prior import TwoHumps, ZeroModePrior
from scorefield.models.span import Span
from scorefield.models.spectral import SpectralNetwork
from scorefield.models.unet import UNet
from scorefield.parts.preconditioning import Preconditioning
from scorefield.specs.recipe import Recipe
from scorefield.specs.records import Architecture, Weights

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
        channels=recipe.channels,
        preconditioning=recipe.preconditioning,
        sigma_min=recipe.sigma_min or 0.1 * math.sqrt(variances.min()),
        sigma_max=recipe.sigma_max or widest,
        kappa=kappa,
    )


class Diffusion(nn.Module):
    """The score network, the zero mode's prior, and perhaps a polished copy of the network and a `Span`.

    Network and prior are odd, so `action` must be even: see `scorefield.actions.symmetrised`.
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
        self.prior = ZeroModePrior(lattice.device)
        self.polished: SpectralNetwork | UNet | None = None
        if architecture.polished_from:
            self.add_polished(architecture.polished_from)
        self.span = None
        if architecture.kappa and isinstance(self.network, SpectralNetwork):
            self.span = Span(architecture.kappa, self.network)

    @classmethod
    def from_weights(cls, action: Action, architecture: Architecture, weights: dict[str, Tensor]) -> Self:
        """A model on the action's device, with copies of those weights and no gradients."""
        model = cls(action, architecture, torch.Generator())
        model.load_state_dict(weights)
        return model.requires_grad_(False)

    def at(self, coupling: float) -> "Diffusion":
        """The ordinary model that a model of a range has at that coupling."""
        assert self.span
        theory, architecture = (
            self.action.theory.at_coupling(coupling),
            self.architecture.model_copy(update={"kappa": None}),
        )
        model = Diffusion(even_form(action_of(theory, self.action.lattice.device)), architecture, torch.Generator())
        copy_parameters(self.network, model.requires_grad_(False).network)
        model.prior.load_state_dict(self.prior.state_dict())
        if self.polished:
            copy_parameters(self.polished, model.flow_network)
            model.flow_network.load_state_dict(self.span.biases(self.polished, coupling), strict=False)
            model.prior.become(TwoHumps(*self.span.basis(coupling) @ self.span.humps))
        return model

    def across(self, points: int) -> list["Diffusion"]:
        """The models at so many couplings across the range, or this one alone if it has none."""
        return [self.at(each) for each in self.span.points(points)] if self.span else [self]

    def add_polished(self, start: float) -> None:
        """Give the flow a copy of the network, which is free to depart from the score, and let it start at that σ."""
        self.polished = copy.deepcopy(self.network, {id(self.action.lattice): self.action.lattice})
        self.architecture = self.architecture.model_copy(update={"polished_from": start})

    @property
    def flow_network(self) -> SpectralNetwork | UNet:
        return self.polished or self.network

    @property
    def flow_range(self) -> tuple[float, float]:
        """The σ at which the flow ends, and that at which it starts."""
        return self.architecture.sigma_min, self.architecture.polished_from or self.architecture.sigma_max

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
        return max(1, _SITES_PER_BATCH[self.architecture.network][lattice.device.type] // lattice.volume)

    @property
    def flow_batch_size(self) -> int:
        """How many fields to give the flow at once."""
        if self.architecture.network != "spectral":
            return self.batch_size
        at_once = fields_at_once(self.action.lattice.shape, self.action.lattice.device)
        return at_once * math.ceil(_BATCHES_IN_A_LOOP * self.batch_size / at_once) if at_once > 1 else self.batch_size

    def velocity(self, sigma: Tensor, **replaced: Tensor) -> Any:
        """The flow's dz/d ln σ at σ (T,), as a function of z like N. Tensors of its network may be `replaced`."""
        on_shells = Preconditioning(
            self.architecture.preconditioning, replaced.get("variances", self.network.variances)
        )
        network = partial(functional_call, self.flow_network, replaced) if replaced else self.flow_network
        return network(sigma.log()).scaled(on_shells.velocity_factor(sigma[:, None]))

    def score(self, noised: Tensor, sigma: Tensor) -> Tensor:
        """s for noised modes x (T, B, *shape) at σ (T,)."""
        return self.preconditioning.score(self.network(sigma.log()), noised, self.action.lattice.spread(sigma[:, None]))


@torch.no_grad()
def copy_parameters(source: nn.Module, destination: nn.Module) -> None:
    """Give one network what another has learned, and leave it the variances of its own theory."""
    for old, new in zip(source.parameters(), destination.parameters(), strict=True):
        new.copy_(old)
