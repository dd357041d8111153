"""Solvers of the reverse SDE, dx = −2σs dσ + √(2σ) dW. Every step is Gaussian, so every path has a known density.

Points are x in float64. Δ = σ_hi² − σ_lo² is the noise that one step takes away.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from scorefield.parts.grids import check_grid
from scorefield.parts.ode import ODE_SOLVERS, Equation, Score, angle_and_turn, velocity_of
from scorefield.parts.schedules import SCHEDULES
from scorefield.specs.parts import Scheme, Solver


class Step(NamedTuple):
    """The law of the next point. The variance broadcasts against the mean."""

    mean: Tensor
    variance: Tensor


class SdeSolver(ABC):
    """Call `step` with 0, 1, … in turn, each time on a draw from the step before."""

    order: ClassVar[int]
    """The weak order: the error of any expectation falls as steps^(−order)."""

    def __init__(self, scheme: Scheme, score: Score, variances: Tensor, sigmas: Sequence[float]) -> None:
        check_grid(sigmas)
        self._scheme, self._score, self._variances, self._sigmas = scheme, score, variances, sigmas

    @property
    def prior_variance(self) -> Tensor:
        return self._variances + self._sigmas[0] ** 2

    def step(self, index: int, point: Tensor) -> Step:
        """A step to σ = 0 is always the ancestral one: the others have no variance or no time there."""
        high, low = self._sigmas[index : index + 2]
        return self._step(index, point, high, low) if low else self._ancestral(point, high, low)

    @abstractmethod
    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step: ...

    def _ancestral(self, point: Tensor, high: float, low: float) -> Step:
        return Step(point + (high**2 - low**2) * self._score(high, point), self._gaussian_variance(high, low))

    def _gaussian_variance(self, high: float, low: float) -> Tensor:
        return (high**2 - low**2) * (self._variances + low**2) / (self._variances + high**2)

    def _drift(self, solver: Solver, point: Tensor, high: float, low: float) -> Tensor:
        """One step without the noise. The drift is twice the flow's."""
        doubled = velocity_of(lambda sigma, noised: 2 * self._score(sigma, noised), self._variances)
        equation = Equation(doubled, self._variances, SCHEDULES[self._scheme.schedule])
        whitened, _ = ODE_SOLVERS[solver](equation, point / (self._variances + high**2).sqrt(), (high, low))
        return whitened * (self._variances + low**2).sqrt()


class Ancestral(SdeSolver):
    """The mean x + Δ·s and the variance Δ(G + σ_lo²)/(G + σ_hi²), which are exact for the Gaussian."""

    order = 1

    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step:
        return self._ancestral(point, high, low)


class EulerMaruyama(SdeSolver):
    """Euler and Maruyama's steps, in the schedule's time and variable."""

    order = 1

    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step:
        schedule, variances = SCHEDULES[self._scheme.schedule], self._variances
        earlier, later = schedule.time(torch.tensor([high, low], dtype=torch.float64))
        variance = float(2 * high**2 * schedule.rate(earlier) * (earlier - later))
        rescaling = (variances + low**2) / (variances + high**2) if schedule.preserves_variance else variances**0
        return Step(self._drift("euler", point, high, low), variance * rescaling)


class Heun(SdeSolver):
    """Strang's splitting: half of the noise, the drift by Heun's method, and the other half.

    The halves of neighbouring steps are drawn as one, so each point but the last already has the next half in it.
    """

    order = 2

    def __init__(self, scheme: Scheme, score: Score, variances: Tensor, sigmas: Sequence[float]) -> None:
        super().__init__(scheme, score, variances, sigmas)
        self._halves = [(high**2 - low**2) / 2 if low else 0.0 for high, low in pairwise(sigmas)] + [0.0]

    @property
    def prior_variance(self) -> Tensor:
        return super().prior_variance + self._halves[0]

    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step:
        variance = torch.full_like(self._variances, self._halves[index] + self._halves[index + 1])
        return Step(self._drift("heun", point, high, low), variance)


class Ddim(SdeSolver):
    """The predicted x₀, plus what of the predicted ε is left beside fresh noise of variance η²Δσ_lo²/σ_hi²."""

    order = 1

    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step:
        fresh = (self._scheme.eta or 0) ** 2 * (high**2 - low**2) * (low / high) ** 2
        kept = math.sqrt(low**2 - fresh)
        return Step(point + high * (high - kept) * self._score(high, point), torch.full_like(self._variances, fresh))


class ExponentialAdamsBashforth(SdeSolver):
    """With the Gaussian's part and its noise solved exactly, x/(G + σ²) drifts by 2v cos θ dθ/√G.

    θ = arctan(σ/√G), and v is extended linearly in it.
    """

    order = 2
    _earlier: tuple[Tensor, Tensor]

    def _step(self, index: int, point: Tensor, high: float, low: float) -> Step:
        variances, total = self._variances, self._variances + high**2
        angle, turn = angle_and_turn(variances, high, low)
        v, end = -high * (total / variances).sqrt() * (self._score(high, point) + point / total), angle + turn
        integral = (end.sin() - angle.sin()) * v
        if index:
            last_turn, last_v = self._earlier
            integral += (turn * end.sin() + end.cos() - angle.cos()) / last_turn * (v - last_v)
        self._earlier = turn, v
        mean = (variances + low**2) * (point / total + 2 * integral / variances.sqrt())
        return Step(mean, self._gaussian_variance(high, low))


SDE_SOLVERS: dict[Solver, type[SdeSolver]] = {
    "euler": EulerMaruyama,
    "heun": Heun,
    "ddim": Ddim,
    "adams-bashforth": ExponentialAdamsBashforth,
    "ancestral": Ancestral,
}
