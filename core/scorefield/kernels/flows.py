"""The flow dz/dt = N(z) of the spectral network, by a tableau with a stage for each of its noise levels."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from scorefield.kernels.base import Kernel
from scorefield.kernels.coefficients import Activations, Coefficients
from scorefield.kernels.flow_loop import CompiledFlow, lanes_of
from scorefield.kernels.hartley import plan_for
from scorefield.kernels.noise import triton_runs_on
from scorefield.kernels.on_gpu import passes
from scorefield.kernels.tableau import Tableau
from scorefield.kernels.vectors import LANES
from scorefield.lattice import Lattice
from scorefield.runtime import full_precision, map_batches, seeded_generator

SITES_PER_BATCH = {"cpu": 2**15, "cuda": 2**23}
"""On a CPU the hidden layers should stay in cache; a GPU needs large batches to be busy."""


@Kernel
def carry(coefficients: Coefficients, tableau: Tableau, modes: Tensor) -> tuple[Tensor, Tensor]:
    """The change of modes z (N, *shape), and ln|det| of that map, (N,) in float64. Neither has a gradient."""
    stages = coefficients.stages

    def slope(stage: int, point: Tensor) -> tuple[Tensor, Tensor]:
        activations = stages[stage].activations(point)
        return stages[stage].value(point, activations), stages[stage].divergence(activations)

    found = map_batches(lambda batch: tableau.integrate(slope, batch[None]), _batches(modes), modes.device)
    return torch.cat([change[0] for change, _ in found]), torch.cat([integral[0] for _, integral in found])


@Kernel
def carry_with_score(
    coefficients: Coefficients, tableau: Tableau, modes: Tensor, score: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """As `carry`, with the change of s = ∇ ln q by ds/dt = −∇(s·N + ∇·N) between its two results.

    The change of the modes has a gradient, in them and in the coefficients.
    """
    stages, visited = coefficients.stages, list[Activations]()

    def slope(stage: int, point: Tensor) -> tuple[Tensor, Tensor]:
        visited.append(stages[stage].activations(point))
        return stages[stage].value(point, visited[stage]), point.new_zeros(())

    def score_slope(stage: int, point: Tensor) -> tuple[Tensor, Tensor]:
        return -stages[stage].pull_back(point, visited[stage]), stages[stage].divergence(visited[stage])

    change, _ = tableau.integrate(slope, modes[None])
    with torch.no_grad():
        score_change, integral = tableau.integrate(score_slope, score[None])
    return change[0], score_change[0], integral[0]


def fields_at_once(extents: tuple[int, ...], components: int, device: torch.device) -> int:
    """How many fields cost a thread no more than one does."""
    return LANES // lanes_of(components) if plan_for(extents, device) else 1


def has_fast_flow(extents: tuple[int, ...], components: int, device: torch.device, is_a_level: bool = True) -> bool:
    """Whether a back end carries a level, or else the score network. It needs far less memory than torch does."""
    return (is_a_level and components == 1 and triton_runs_on(device)) or bool(plan_for(extents, device))


class FastFlow(Protocol):
    """What a back end makes of coefficients and a tableau. Its tensors are contiguous, and have no gradient."""

    def forward(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """The change of points and perhaps their scores, (sides, N, size), and the divergence's integral, (N,)."""

    def backward(self, covectors: Tensor) -> list[Tensor]:
        """After a `forward` with scores, the gradients of covectors·change: in the start, and in the coefficients."""


_Maker = Callable[[Coefficients, Tableau], FastFlow]


def _batches(modes: Tensor) -> list[Tensor]:
    return list(modes.split(max(1, SITES_PER_BATCH[modes.device.type] // modes[0].numel())))


def _as_rows(lattice: Lattice, *sides: Tensor) -> Tensor:
    """The back ends check no bounds, so the shape is checked here."""
    return torch.stack([side.detach().reshape(len(sides[0]), lattice.size) for side in sides])


def _carry_by(make: _Maker, coefficients: Coefficients, tableau: Tableau, modes: Tensor) -> tuple[Tensor, Tensor]:
    flow, batches = make(coefficients, tableau), _batches(modes) if modes.is_cuda else [modes]
    changes, integrals = zip(*(flow.forward(_as_rows(coefficients.lattice, each)) for each in batches), strict=True)
    return torch.cat(changes, 1).view(modes.shape), torch.cat(integrals)


def _carry_with_score_by(
    make: _Maker, coefficients: Coefficients, tableau: Tableau, modes: Tensor, score: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    found: tuple[Tensor, Tensor, Tensor] = _CarryWithScore.apply(  # type: ignore[no-untyped-call]
        make(coefficients, tableau), coefficients.lattice, score, modes, *coefficients.tensors
    )
    return found


class _CarryWithScore(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, flow: FastFlow, lattice: Lattice, score: Tensor, modes: Tensor, *_: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        context.flow, context.lattice = flow, lattice
        changes, integral = flow.forward(_as_rows(lattice, modes, score))
        change, score_change = (each.view(modes.shape) for each in changes)
        context.mark_non_differentiable(score_change, integral)
        return change, score_change, integral

    @staticmethod
    def backward(context: Any, *covectors: Tensor) -> tuple[Tensor | None, ...]:
        of_modes, *gradients = context.flow.backward(_as_rows(context.lattice, covectors[0])[0])
        return None, None, None, of_modes.view(covectors[0].shape), *gradients


def _loop_serves(coefficients: Coefficients, _: Tableau, modes: Tensor, *__: Tensor) -> object:
    return modes.dtype == coefficients.filter_in.dtype == torch.float32 and plan_for(
        coefficients.lattice.extents, modes.device
    )


def _triton_flow(coefficients: Coefficients, tableau: Tableau) -> FastFlow:
    from scorefield.kernels.triton.flow import TritonFlow

    return TritonFlow(coefficients, tableau)


def _triton_serves(coefficients: Coefficients, tableau: Tableau, modes: Tensor, *score: Tensor) -> bool:
    is_a_level = modes.dtype == coefficients.filter_in.dtype == torch.float32 and not coefficients.zero_slope.numel()
    variant = (*coefficients.weight_in.shape[1:], tableau.recent.shape[1], bool(score))
    is_scalar = coefficients.lattice.components == 1
    return is_a_level and is_scalar and triton_runs_on(modes.device) and _triton_is_right(modes.device, *variant)


@cache
@full_precision()
@torch.inference_mode(False)
@torch.enable_grad()
def _triton_is_right(device: torch.device, units: int, channels: int, memory: int, with_score: bool) -> bool:
    """Try the kernels that these sizes compile to, on a random network and enough fields to fill several tiles."""
    lattice, stages, generator = Lattice((9, 10), device), memory + 2, seeded_generator(0, "trial")
    shells, fields = len(lattice.shell_sizes), (7, *lattice.shape)
    shapes = [(channels, shells)] * 2 + [(shells,)] + [(units, channels)] * 2 + [(0,)] * 2
    *tensors, modes, score, covectors = (
        (torch.randn(shape, generator=generator) / channels**0.5).to(device).requires_grad_()
        for shape in [*((stages, *each) for each in shapes), fields, fields, fields]
    )
    steps = torch.rand((stages, 1 + memory), generator=generator, dtype=torch.float64).numpy() / (
        stages * np.sqrt(units)
    )
    given = (Coefficients(lattice, *tensors), Tableau(steps[:, 0], steps[:, 1:]), modes)

    def results(plain: Callable[..., Any], scored: Callable[..., Any]) -> list[Tensor]:
        if not with_score:
            return list(plain(*given))
        change, *others = scored(*given, score)
        return [change.detach(), *others, *torch.autograd.grad(change, [modes, *tensors[:5]], covectors)]

    expected = results(carry.reference, carry_with_score.reference)
    fast = partial(_carry_by, _triton_flow), partial(_carry_with_score_by, _triton_flow)
    return passes("Triton's flow", lambda: zip(results(*fast), expected, strict=True))


for _serves, _make in ((_loop_serves, CompiledFlow), (_triton_serves, _triton_flow)):
    carry.back_end(_serves)(partial(_carry_by, _make))
    carry_with_score.back_end(_serves)(partial(_carry_with_score_by, _make))
