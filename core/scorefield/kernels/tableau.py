"""A linear multistep method as a table of numbers, which torch and the compiled loops both follow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

VALUE, PULL_BACK, GRADIENTS = range(3)
"""The tasks of a fast flow: N and ∇·N; those and the gradient in z of covector·N + ∇·N; all gradients of covector·N."""


class Tableau(NamedTuple):
    """With the slopes f_n = f(t_n, x_n) at T times, a point x_0 moves by Σ_n b_n f_n, by way of

    x_n = x_0 + Σ_{j<n} b_j f_j + Σ_{i<M} d_{n,i} f_{n−1−i}.
    """

    weights: NDArray[np.float64]
    """The b_n, (T,)."""
    recent: NDArray[np.float64]
    """The d_{n,i}, (T, M)."""

    def scaled(self, rates: NDArray[np.float64]) -> "Tableau":
        """The same method for slopes that are yet to be multiplied by those rates, (T,)."""
        earlier = np.arange(len(rates))[:, None] - 1 - np.arange(self.recent.shape[1])
        return Tableau(self.weights * rates, self.recent * rates[earlier.clip(0)])

    def factors(self, task: int) -> NDArray[np.float64]:
        """The rows (a, c, r_0, r_1, …), (T, 2 + M), with which every task takes its steps in the same way:

            x_n = a (x_0 + change) + Σ_i r_i f_{n−1−i},    and then    change += c f_n.

        GRADIENTS takes the stages backwards, by the transpose of the method.
        """
        ones, (stages, memory) = np.ones_like(self.weights), self.recent.shape
        if task != GRADIENTS:
            return np.column_stack([ones, self.weights, self.recent])
        later = np.pad(self.recent, [(0, memory), (0, 0)])[
            np.arange(stages)[:, None] + 1 + np.arange(memory), range(memory)
        ]
        return np.column_stack([self.weights, ones, later])[::-1].copy()

    def integrate(self, slope: Callable[[int, Tensor], tuple[Tensor, Tensor]], start: Tensor) -> tuple[Tensor, Tensor]:
        """The change of the points, and the integral of the divergence. `slope` gives f_n and its divergence."""
        change, integral, latest = torch.zeros_like(start), start.new_zeros((), dtype=torch.float64), list[Tensor]()
        for stage, (weight, recent) in enumerate(zip(self.weights.tolist(), self.recent.tolist(), strict=True)):
            point = start + change
            for factor, earlier in zip(recent, latest, strict=False):
                point = point.add(earlier, alpha=factor)
            velocity, divergence = slope(stage, point)
            change, integral = change.add(velocity, alpha=weight), integral + weight * divergence
            latest = [velocity, *latest][: len(recent)]
        return change, integral


ONE_SLOPE = Tableau(np.ones(1), np.zeros((1, 1)))
"""With this method the change is the slope itself."""
