"""The reverse SDE, whose weights are those of whole paths: exact at any number of steps, and with no divergence.

A path's weight is e^(−S) times the densities of forward steps along it, over the density of drawing it. Its mean is Z
for any forward steps, however poor the score or the solver is; they only cost ESS. The forward steps here are the
solver's own, reversed by Bayes's rule as if the theory were its best Gaussian G. For the ancestral solver that is the
plain noising, N(x_hi; x_lo, σ_hi² − σ_lo²).
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from scorefield.errors import NumericalError
from scorefield.models.score import Diffusion
from scorefield.parts.grids import grid_to_zero
from scorefield.parts.sde import SDE_SOLVERS, Step
from scorefield.specs.parts import Scheme

Noises = Iterator[Tensor]
"""Standard normal modes (N, *shape), fresh each time."""


def noises_from(generator: torch.Generator, shape: tuple[int, ...]) -> Noises:
    while True:
        yield torch.randn(shape, generator=generator, device=generator.device)


class ReversePath:
    """From N(0, G + σ_max²) down to σ = 0. The fitted prior is the flow's alone, since a path forgets its start.

    Points stay in float64, as a step is tiny against σ_max.
    """

    def __init__(self, diffusion: Diffusion, steps: int, scheme: Scheme | None = None) -> None:
        self.diffusion, self._lattice = diffusion, diffusion.action.lattice
        scheme, architecture = scheme or Scheme(mode="sde"), diffusion.architecture
        gaussian, solver = diffusion.action.gaussian_variances, SDE_SOLVERS[scheme.solver]
        self.sigmas = grid_to_zero(scheme, gaussian, architecture.sigma_min, architecture.sigma_max, steps)
        self._solver = solver(scheme, partial(_score, diffusion), gaussian, self.sigmas)
        self._twin = solver(scheme, lambda sigma, noised: -noised / (gaussian + sigma**2), gaussian, self.sigmas)
        self._prior = self._solver.prior_variance

    @torch.no_grad()
    def weigh(self, noises: Noises) -> tuple[Tensor, Tensor]:
        """Fields (N, *shape), and ln w of the paths that end in them, (N,) in float64."""

        def draw(step: Step, *_: object) -> Tensor:
            return step.mean + next(noises).to(step.mean.device) * step.variance.sqrt()

        noise = next(noises).to(self._lattice.device)
        end, log_ratio = self.walk(noise * self._prior.sqrt(), draw)
        fields = self._lattice.transform(end).to(noise.dtype)
        log_weights = log_ratio - self.diffusion.action(fields)
        if not log_weights.isfinite().all():
            raise NumericalError("the model's reverse SDE has diverged: it gives weights that are not finite")
        return fields, log_weights

    def walk(self, point: Tensor, choose: Callable[[Step, Tensor, float, float], Tensor]) -> tuple[Tensor, Tensor]:
        """The end of the path, and ln of its density forwards, given that end, over its density backwards.

        `choose` gives each next point from its law, the point before, and the σ of both.
        """
        log_ratio, spread, unit = -self._log_normal(point, self._prior), self._prior, torch.ones_like(self._prior)
        for index, (high, low) in enumerate(pairwise(self.sigmas)):
            step = self._solver.step(index, point)
            following = choose(step, point, high, low)
            # On the Gaussian the step would be gain·x + noise, from points of the variance `spread`.
            gain = self._twin.step(index, unit).mean
            following_spread = gain.square() * spread + step.variance
            ratio = spread / following_spread
            log_ratio += self._log_normal(point - gain * ratio * following, ratio * step.variance)
            log_ratio -= self._log_normal(following - step.mean, step.variance)
            point, spread = following, following_spread
        return point, log_ratio

    def _log_normal(self, deviation: Tensor, variance: Tensor) -> Tensor:
        return -((deviation.square() / variance).sum(self._lattice.axes) + (2 * math.pi * variance).log().sum()) / 2


@torch.no_grad()
def weigh_noised(diffusion: Diffusion, steps: int, fields: Tensor, noises: Noises) -> Tensor:
    """ln w under the ancestral solver of paths that plain noising makes from given fields (N, *shape)."""
    path = ReversePath(diffusion, steps, Scheme(mode="sde", solver="ancestral"))
    modes = diffusion.action.lattice.transform(fields.double())

    def bridge(_: Step, point: Tensor, high: float, low: float) -> Tensor:
        """The path is drawn from its far end, as the solver goes that way."""
        kept = (low / high) ** 2
        return modes.lerp(point, kept) + low * math.sqrt(1 - kept) * next(noises).to(modes)

    return path.walk(modes + path.sigmas[0] * next(noises).to(modes), bridge)[1] - diffusion.action(fields)


def _score(diffusion: Diffusion, sigma: float, noised: Tensor) -> Tensor:
    """Below σ_min the network has seen nothing, and the score hardly changes."""
    level = diffusion.network.variances.new_tensor([max(sigma, diffusion.architecture.sigma_min)])
    batches = noised.to(level.dtype).split(diffusion.batch_size)
    return torch.cat([diffusion.score(batch[None], level)[0] for batch in batches])
