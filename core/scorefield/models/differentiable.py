"""A model's flow as a torch module, for programs that need its gradients."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from scorefield.errors import InputError
from scorefield.models.flow import Flow, SolvedLeg
from scorefield.models.score import Diffusion
from scorefield.runtime import Noise, full_precision
from scorefield.specs.parts import Scheme


class DifferentiableFlow(nn.Module):
    """Draws and their exact ln q, with gradients in the noise, in given fields, and in the module's parameters.

    Fields are float32 and ln q is float64, on the model's device. Without symmetry a draw ends with a random choice of
    its side or its direction, which has no gradient. That of ln q + S is exact all the same.

    Attributes:
        steps: Of the integrator. A flow that has been trained further may need more.
    """

    def __init__(self, diffusion: Diffusion, choose_steps: Callable[[], int]) -> None:
        super().__init__()
        if not diffusion.action.is_one_to_one:
            raise InputError(
                "this model draws an auxiliary field, and has no exact ln q: at a finite λ, train with variable='field'"
            )
        if diffusion.architecture.network != "spectral":
            raise InputError("only the spectral network has a divergence in closed form: train with that")
        own = Diffusion.from_weights(diffusion.action, diffusion.architecture, diffusion.state_dict())
        self.velocity, self.prior = (own.flow or own.polished or own.network).requires_grad_(True), own.prior
        self.steps, self._action = choose_steps(), diffusion.action
        self._flow = partial(_FlowWithGradients, own)

    @full_precision()
    def forward(self, noise: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """The fields that standard normal numbers (n, *field_shape) give, and their ln q, (n,)."""
        values, log_density = self._flow(self.steps).forwards(self._checked(noise))
        fields, _ = self._action.to_theory(values, self._noise(len(noise), generator))
        return fields, log_density + self._change(values, fields)

    def rsample(self, count: int, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """So many fresh draws, and their ln q."""
        return self.forward(self._noise(count, generator)("flow", self._action.lattice.shape), generator)

    @full_precision()
    def log_prob(self, fields: Tensor) -> Tensor:
        """ln q of any fields (n, *field_shape), as (n,)."""
        values = self._action.from_theory(fields := self._checked(fields), self._noise(len(fields), None))
        return self._flow(self.steps).backwards(values) + self._change(values, fields)

    def _change(self, values: Tensor, fields: Tensor) -> Tensor:
        """From ln q of the flow's variable to that of the field. The two have the same weight."""
        change: Tensor = self._action(values) - self._action.theory.action(fields.double(), torch)
        return change

    def _noise(self, count: int, generator: torch.Generator | None) -> Noise:
        return lambda _, shape: torch.randn((count, *shape), generator=generator, device=self._action.lattice.device)

    def _checked(self, values: Tensor) -> Tensor:
        if values.shape[1:] != (shape := self._action.lattice.shape) or not len(values):
            raise InputError(f"a tensor of shape {tuple(values.shape)} is no batch of the model's fields {shape}")
        return values.to(self._action.lattice.device, torch.float32)


class _FlowWithGradients(Flow):
    """It holds the graph of its coefficients, and so serves for one call."""

    def _solve(self, scheme: Scheme) -> list[SolvedLeg]:
        return [_LegWithGradients(self.diffusion, leg, self.steps, scheme) for leg in self.diffusion.legs]

    def _variances(self) -> Tensor:
        return self.diffusion.start_variances


class _LegWithGradients(SolvedLeg):
    def _integrate(self, modes: Tensor, sigmas: list[float]) -> tuple[Tensor, Tensor]:
        levels, tableau = self._stages(*sigmas)
        stages, start = self._velocity_at(*levels).stages, modes[None].clone()
        change, integral = tableau.integrate(lambda stage, point: stages[stage].with_divergence(point), start)
        return (start + change)[0], integral[0]
