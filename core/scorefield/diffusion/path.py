"""The reverse SDE, whose weights are those of whole paths: exact at any number of steps, and with no divergence.

With Δ = σ_hi² − σ_lo², a step back has the mean x + Δ·s(x, σ_hi) and the variance Δ(1 − Δ/(G + σ_hi²)), which is
exact for the best Gaussian G. A path's weight is e^(−S) times the forward steps' densities N(x_hi; x_lo, Δ), over the
density of drawing it. The mean weight is Z however poor the score is; few steps only cost ESS.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from scorefield.diffusion.score import Diffusion
from scorefield.errors import NumericalError

Noises = Iterator[Tensor]
"""Standard normal modes (N, *shape), fresh each time."""


def noises_from(generator: torch.Generator, shape: tuple[int, ...]) -> Noises:
    while True:
        yield torch.randn(shape, generator=generator, device=generator.device)


class ReversePath:
    """From N(0, G + σ_max²) down to σ = 0. The fitted prior is the flow's alone, since a path forgets its start."""

    def __init__(self, diffusion: Diffusion, steps: int) -> None:
        self.diffusion, self._lattice = diffusion, diffusion.action.lattice
        self._gaussian = diffusion.action.gaussian_variances
        # Equal steps in ln(σ + knee) are as short as the narrowest mode needs, and grow once it has drowned.
        knee, highest = math.sqrt(self._gaussian.min()), diffusion.architecture.sigma_max
        self._sigmas = [*(np.geomspace(highest + knee, knee, steps + 1)[:-1] - knee).tolist(), 0.0]
        self._prior = self._gaussian + highest**2

    @torch.no_grad()
    def weigh(self, noises: Noises) -> tuple[Tensor, Tensor]:
        """Fields (N, *shape), and ln w of the paths that end in them, (N,) in float64."""
        noise = next(noises).to(self._lattice.device)
        point = noise * self._prior.sqrt()
        log_weights = -self._log_normal(point, self._prior)
        for high, low in pairwise(self._sigmas):
            mean, variance = self._step_back(point, high, low)
            following = mean + next(noises).to(mean.device) * variance.sqrt()
            log_weights += self._log_ratio(point, following, mean, variance, high**2 - low**2)
            point = following
        fields = self._lattice.transform(point).to(noise.dtype)
        log_weights -= self.diffusion.action(fields)
        if not log_weights.isfinite().all():
            raise NumericalError("the model's reverse SDE has diverged: it gives weights that are not finite")
        return fields, log_weights

    @torch.no_grad()
    def weigh_given(self, fields: Tensor, noises: Noises) -> Tensor:
        """ln w of paths that the forward process makes from given fields (N, *shape)."""
        point, log_weights = self._lattice.transform(fields.double()), -self.diffusion.action(fields)
        for low, high in pairwise(reversed(self._sigmas)):
            noised = point + math.sqrt(high**2 - low**2) * next(noises).to(point)
            log_weights += self._log_ratio(noised, point, *self._step_back(noised, high, low), high**2 - low**2)
            point = noised
        return log_weights - self._log_normal(point, self._prior)

    def _step_back(self, point: Tensor, high: float, low: float) -> tuple[Tensor, Tensor]:
        """The mean and variance of the next point. Points stay in float64, as a step is tiny against σ_max."""
        variances, change = self.diffusion.network.variances, high**2 - low**2
        log_sigma = variances.new_tensor([math.log(max(high, self.diffusion.architecture.sigma_min))])
        batches = point.to(variances.dtype).split(self.diffusion.batch_size)
        score = torch.cat([self.diffusion.score(batch[None], log_sigma)[0] for batch in batches])
        return point + change * score, change * (self._gaussian + low**2) / (self._gaussian + high**2)

    def _log_ratio(self, high: Tensor, low: Tensor, mean: Tensor, variance: Tensor, change: float) -> Tensor:
        forward = self._log_normal(high - low, torch.full_like(variance, change))
        return forward - self._log_normal(low - mean, variance)

    def _log_normal(self, deviation: Tensor, variance: Tensor) -> Tensor:
        return -((deviation.square() / variance).sum(self._lattice.axes) + (2 * math.pi * variance).log().sum()) / 2
