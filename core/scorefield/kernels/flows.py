"""The flow dz/dt = N(z) of the spectral network, by a tableau with a stage for each of its noise levels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scorefield.kernels.base import Kernel
from scorefield.kernels.coefficients import Activations, Coefficients
from scorefield.kernels.flow_loop import CompiledFlow
from scorefield.kernels.hartley import plan_for
from scorefield.kernels.tableau import Tableau
from scorefield.kernels.vectors import LANES
from scorefield.lattice import Lattice
from scorefield.runtime import map_batches

SITES_PER_BATCH = {"cpu": 2**15, "cuda": 2**22}
"""On a CPU the hidden layers should stay in cache; a GPU needs large batches to be busy."""


@Kernel
def carry(coefficients: Coefficients, tableau: Tableau, modes: Tensor) -> tuple[Tensor, Tensor]:
    """The change of modes z (N, *shape), and ln|det| of that map, (N,) in float64. Neither has a gradient."""
    stages = coefficients.stages

    def slope(stage: int, point: Tensor) -> tuple[Tensor, Tensor]:
        activations = stages[stage].activations(point)
        return stages[stage].value(point, activations), stages[stage].divergence(activations)

    batches = modes.split(max(1, SITES_PER_BATCH[modes.device.type] // coefficients.lattice.volume))
    found = map_batches(lambda batch: tableau.integrate(slope, batch[None]), batches, modes.device)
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


def fields_at_once(shape: tuple[int, ...], device: torch.device) -> int:
    """How many fields cost a thread no more than one does."""
    return LANES if plan_for(shape, device) else 1


def _loop_serves(coefficients: Coefficients, _: Tableau, modes: Tensor, *__: Tensor) -> object:
    return modes.dtype == coefficients.filter_in.dtype == torch.float32 and plan_for(
        coefficients.lattice.shape, modes.device
    )


def _as_rows(lattice: Lattice, *sides: Tensor) -> Any:
    """The loop itself checks no bounds, so the shape is checked here."""
    return np.stack([side.detach().reshape(len(sides[0]), lattice.volume).contiguous().numpy() for side in sides])


@carry.back_end(_loop_serves)
def _carry_by_numba(coefficients: Coefficients, tableau: Tableau, modes: Tensor) -> tuple[Tensor, Tensor]:
    change, integral = CompiledFlow(coefficients, tableau).forward(_as_rows(coefficients.lattice, modes))
    return torch.from_numpy(change).view(modes.shape), torch.from_numpy(integral)


@carry_with_score.back_end(_loop_serves)
def _carry_with_score_by_numba(
    coefficients: Coefficients, tableau: Tableau, modes: Tensor, score: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    found: tuple[Tensor, Tensor, Tensor] = _CarryWithScore.apply(  # type: ignore[no-untyped-call]
        coefficients, tableau, score, modes, *coefficients.tensors
    )
    return found


class _CarryWithScore(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, coefficients: Coefficients, tableau: Tableau, score: Tensor, modes: Tensor, *_: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        context.lattice, context.flow = coefficients.lattice, CompiledFlow(coefficients, tableau)
        context.path = context.flow.empty_path(len(modes))
        changes, integral = context.flow.forward(_as_rows(context.lattice, modes, score), context.path)
        change, score_change = (torch.from_numpy(each).view(modes.shape) for each in changes)
        context.mark_non_differentiable(score_change, log_determinant := torch.from_numpy(integral))
        return change, score_change, log_determinant

    @staticmethod
    def backward(context: Any, *covectors: Tensor) -> tuple[Tensor | None, ...]:
        of_modes, gradients = context.flow.backward(_as_rows(context.lattice, covectors[0])[0], context.path)
        return None, None, None, torch.from_numpy(of_modes).view(covectors[0].shape), *map(torch.from_numpy, gradients)
