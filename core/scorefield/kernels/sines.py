"""Sines and cosines together, which are half of the spectral network's cost when torch computes them on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scorefield.kernels.base import Kernel
from scorefield.kernels.compiling import entry_point, inlined
from scorefield.kernels.vectors import WIDE, Memory, Vector, load, negate_where_odd, store

SinesAndCosines = Callable[[Tensor], tuple[Tensor, Tensor]]
ROUNDING = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number, and leaves that in the last bits."""
PI_HEAD, PI_TAIL = 3.140625, math.pi - 3.140625
"""The head has so few bits that its multiples are exact, for phases up to 10⁵."""


def _fit(function: np.ufunc, first_power: int, terms: int) -> tuple[float, ...]:
    """The next terms of its series on [−π/2, π/2], by least squares at Chebyshev's points, highest power first."""
    points, powers = math.pi / 2 * np.cos(np.linspace(0, math.pi, 201)), first_power + np.arange(2 * terms, 0, -2)
    return tuple(np.linalg.lstsq(points[:, None] ** powers, function(points) - points**first_power)[0].tolist())


SINE, COSINE = _fit(np.sin, 1, 4), _fit(np.cos, 0, 5)


@inlined
def sine_and_cosine(phases: Vector) -> tuple[Vector, Vector]:
    """They are right to 2·10⁻⁷."""
    bits = phases * (1 / math.pi) + ROUNDING
    half_turns = bits - ROUNDING
    rest = phases - half_turns * PI_HEAD - half_turns * PI_TAIL
    square = rest * rest
    sine = ((SINE[0] * square + SINE[1]) * square + SINE[2]) * square + SINE[3]
    cosine = (((COSINE[0] * square + COSINE[1]) * square + COSINE[2]) * square + COSINE[3]) * square + COSINE[4]
    return negate_where_odd(rest + rest * square * sine, bits), negate_where_odd(1.0 + square * cosine, bits)


@entry_point
def _fill(phases: Memory, sines: Memory, cosines: Memory) -> None:
    """For at least one wide vector of phases. The last may overlap the one before."""
    for start in range(0, len(phases), WIDE):
        at = min(start, len(phases) - WIDE)
        sine, cosine = sine_and_cosine(load(phases, at, WIDE))
        store(sines, at, sine)
        store(cosines, at, cosine)


class _SinesAndCosines(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, phases: Tensor) -> tuple[Tensor, Tensor]:
        sines, cosines = phases.new_empty(phases.shape), phases.new_empty(phases.shape)
        _fill(*(values.detach().contiguous().view(-1).numpy() for values in (phases, sines, cosines)))
        context.mark_non_differentiable(cosines)
        context.set_materialize_grads(False)
        context.save_for_backward(cosines)
        return sines, cosines

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        cosines: Tensor = context.saved_tensors[0]
        return gradients[0] * cosines


@Kernel
def sines_and_cosines(phases: Tensor) -> tuple[Tensor, Tensor]:
    """The sines and the cosines of any tensor. Only the sines have a gradient."""
    return phases.sin(), phases.detach().cos()


@sines_and_cosines.back_end(lambda phases: phases.is_cpu and phases.dtype == torch.float32 and phases.numel() >= WIDE)
def _by_numba(phases: Tensor) -> tuple[Tensor, Tensor]:
    both: tuple[Tensor, Tensor] = _SinesAndCosines.apply(phases)  # type: ignore[no-untyped-call]
    return both
