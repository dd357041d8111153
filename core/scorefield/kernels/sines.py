"""Sines and cosines together, which are half of the spectral network's cost when torch computes them on a CPU."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scorefield.kernels.base import Kernel, compiled

_HALF, _ONE, _FOUR, _OVER_PI = map(np.float32, (0.5, 1, 4, 1 / math.pi))
_PI_HEAD, _PI_TAIL = np.float32(3.140625), np.float32(math.pi - 3.140625)
"""The head has so few bits that its multiples are exact, for phases up to 10⁵."""


def _fit(function: np.ufunc, first_power: int) -> tuple[np.float32, ...]:
    """The next five terms of its series on [−π/2, π/2], by least squares at Chebyshev's points, highest power first."""
    points, powers = math.pi / 2 * np.cos(np.linspace(0, math.pi, 201)), first_power + np.arange(10, 0, -2)
    return tuple(np.linalg.lstsq(points[:, None] ** powers, function(points) - points**first_power)[0].astype("f4"))


_SINE, _COSINE = _fit(np.sin, 1), _fit(np.cos, 0)


@compiled
def sine_and_cosine(phase: np.float32) -> tuple[np.float32, np.float32]:
    """With no branch in it, a loop over this becomes vector instructions. It is right to 2·10⁻⁷."""
    half_turns = np.rint(phase * _OVER_PI)
    rest = phase - half_turns * _PI_HEAD - half_turns * _PI_TAIL
    sign = _ONE - _FOUR * abs(_HALF * half_turns - np.rint(_HALF * half_turns))
    square, sine, cosine = rest * rest, _SINE[0], _COSINE[0]
    for term in range(1, 5):
        sine, cosine = sine * square + _SINE[term], cosine * square + _COSINE[term]
    return sign * (rest + rest * square * sine), sign * (_ONE + square * cosine)


@compiled
def _fill(phases: NDArray[np.float32], sines: NDArray[np.float32], cosines: NDArray[np.float32]) -> None:
    for index in range(len(phases)):
        sines[index], cosines[index] = sine_and_cosine(phases[index])


class _SinesAndCosines(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, phases: Tensor) -> tuple[Tensor, Tensor]:
        sines, cosines = phases.new_empty(phases.shape), phases.new_empty(phases.shape)
        _fill(*(values.detach().reshape(-1).numpy() for values in (phases, sines, cosines)))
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


@sines_and_cosines.back_end(lambda phases: phases.is_cpu and phases.dtype == torch.float32)
def _by_numba(phases: Tensor) -> tuple[Tensor, Tensor]:
    both: tuple[Tensor, Tensor] = _SinesAndCosines.apply(phases)  # type: ignore[no-untyped-call]
    return both
