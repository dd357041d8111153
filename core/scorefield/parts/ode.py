"""Solvers of the probability flow, which carry points and their density along a grid, in either direction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scorefield.kernels.tableau import Tableau
from scorefield.parts.grids import check_grid
from scorefield.parts.schedules import SCHEDULES, Schedule
from scorefield.specs.parts import Solver

Velocity = Callable[[float, Tensor], tuple[Tensor, Tensor]]
"""(σ, z) → dz/d ln σ, and its divergence for each point, or a single 0 where no density is wanted."""
Score = Callable[[float, Tensor], Tensor]
"""(σ, x) → s."""
ZERO = torch.zeros((), dtype=torch.float64)


def velocity_of(score: Score, variances: Tensor) -> Velocity:
    """dx/dσ = −σs, so dz/d ln σ = −σ²(s + x/(G + σ²))/√(G + σ²)."""

    def velocity(sigma: float, whitened: Tensor) -> tuple[Tensor, Tensor]:
        width = (variances + sigma**2).sqrt().to(whitened.dtype)
        return -(sigma**2) / width * (score(sigma, whitened * width) + whitened / width), ZERO

    return velocity


class Carried(NamedTuple):
    """Points with ln|det ∂z/∂z_start|, which is the integral of the divergence; or the rates of change of both."""

    value: Tensor
    log_determinant: Tensor

    def plus(self, slopes: Sequence["Carried"], weights: Sequence[float]) -> "Carried":
        value, log_determinant = self
        for slope, weight in zip(slopes, weights, strict=True):
            if weight:
                value = value.add(slope.value, alpha=weight)
                log_determinant = log_determinant + weight * slope.log_determinant
        return Carried(value, log_determinant)


@dataclass(frozen=True)
class Equation:
    """The flow in a schedule's time t and its variable y, which is z if it preserves the variance, and otherwise x."""

    velocity: Velocity
    variances: Tensor
    """G, in float64."""
    schedule: Schedule

    def stretch(self, sigma: float, like: Tensor) -> Tensor | float:
        """y/z."""
        return 1.0 if self.schedule.preserves_variance else (self.variances + sigma**2).sqrt().to(like.dtype)

    def slope(self, time: float, point: Tensor) -> Carried:
        """dy/dt, and the rate of ln|det|."""
        sigma, rate = _sigma_and_rate(self.schedule, time)
        if self.schedule.preserves_variance:
            velocity, divergence = self.velocity(sigma, point)
        else:
            width = self.stretch(sigma, point)
            velocity, divergence = self.velocity(sigma, point / width)
            velocity = width * velocity + (sigma / width) ** 2 * point
        return Carried(velocity, divergence) if rate == 1 else Carried(rate * velocity, rate * divergence)


@dataclass(frozen=True)
class OdeSolver(ABC):
    order: int
    """The error of the end point and of its density falls as steps^(−order)."""

    def __call__(self, equation: Equation, start: Tensor, sigmas: Sequence[float]) -> Carried:
        """Carry whitened points from the first σ to the last."""
        check_grid(sigmas)
        return self._solve(equation, start, sigmas)

    @abstractmethod
    def _solve(self, equation: Equation, start: Tensor, sigmas: Sequence[float]) -> Carried: ...


class InScheduleTime(OdeSolver):
    """A method for any ODE, which takes this one as the schedule writes it."""

    def _solve(self, equation: Equation, start: Tensor, sigmas: Sequence[float]) -> Carried:
        point = Carried(start * equation.stretch(sigmas[0], start), ZERO)
        end, log_determinant = self._integrate(equation, point, _times(equation.schedule, sigmas))
        return Carried(end / equation.stretch(sigmas[-1], end), log_determinant)

    @abstractmethod
    def _integrate(self, equation: Equation, point: Carried, times: list[float]) -> Carried: ...


@dataclass(frozen=True)
class RungeKutta(InScheduleTime):
    """An explicit method, by its Butcher tableau."""

    stages: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]

    def _integrate(self, equation: Equation, point: Carried, times: list[float]) -> Carried:
        for earlier, later in pairwise(times):
            step, slopes = later - earlier, list[Carried]()
            for shares in self.stages:
                staged, reached = point.plus(slopes, [step * share for share in shares]), sum(shares)
                slopes.append(equation.slope((1 - reached) * earlier + reached * later, staged.value))
            point = point.plus(slopes, [step * weight for weight in self.weights])
        return point


class Ddim(RungeKutta):
    """x moves on along the predicted ε, which is Euler's method in σ whatever the schedule."""

    def _solve(self, equation: Equation, start: Tensor, sigmas: Sequence[float]) -> Carried:
        return super()._solve(replace(equation, schedule=SCHEDULES["edm"]), start, sigmas)


@dataclass(frozen=True)
class AdamsMoulton(InScheduleTime):
    """Predict from the polynomial through the latest slopes, take the slope there, and correct: one evaluation a step.

    The first steps have fewer slopes to go by, which holds the order to 3. If it `refines_start`, the first is taken
    in two halves, and until the `memory` is full each step integrates again from the start. That cuts a small error
    severalfold, and is less stable where the steps are too few.
    """

    memory: int
    refines_start: bool = True

    def stages(self, schedule: Schedule, sigmas: Sequence[float]) -> tuple[list[float], Tableau]:
        """The σ of each evaluation, and the method for slopes dz/d ln σ there, if the schedule preserves variance."""
        check_grid(sigmas)
        times, tableau = self._in_time(_times(schedule, sigmas))
        levels, rates = zip(*(_sigma_and_rate(schedule, time) for time in times), strict=True)
        return list(levels), tableau.scaled(np.array(rates))

    def _integrate(self, equation: Equation, point: Carried, times: list[float]) -> Carried:
        times, tableau = self._in_time(times)
        change, integral = tableau.integrate(lambda stage, at: equation.slope(times[stage], at), point.value)
        return Carried(point.value + change, integral)

    def _in_time(self, grid: list[float]) -> tuple[list[float], Tableau]:
        times = [grid[0], (grid[0] + grid[1]) / 2, *grid[1:]] if self.refines_start else grid
        weights, recent = np.zeros(len(times)), np.zeros((len(times), self.memory))
        for stage, (earlier, later) in enumerate(pairwise(times), 1):
            known = np.arange(stage - 1, max(0, stage - self.memory) - 1, -1)
            nodes = tuple(times[each] for each in known)
            start = earlier
            if self.refines_start and stage < self.memory:
                weights[:], start = 0, times[0]
            recent[stage, : len(known)] = weights[known] + _polynomial_weights(nodes, start, later)
            weights[[stage, *known]] += _polynomial_weights((later, *nodes), start, later)
        for age in range(min(self.memory, len(times))):
            recent[1 + age :, age] -= weights[: -1 - age]
        return times, Tableau(weights, recent)


class ExponentialAdamsBashforth(OdeSolver):
    """With the Gaussian's part solved exactly, the flow is dz/dθ = v for θ = arctan(σ/√G). v is extended linearly."""

    def _solve(self, equation: Equation, start: Tensor, sigmas: Sequence[float]) -> Carried:
        point, log_determinant = start, ZERO
        earlier: tuple[float, Tensor, Tensor, Tensor] | None = None
        for sigma, following in pairwise(sigmas):
            angle, turn = angle_and_turn(equation.variances, sigma, following)
            velocity, divergence = equation.velocity(sigma, point)
            v, step = velocity / (angle.sin() * angle.cos()).to(point.dtype), math.log(following / sigma)
            point, log_determinant = point + turn.to(point.dtype) * v, log_determinant + step * divergence
            if earlier:
                last_step, last_turn, last_v, last_divergence = earlier
                point = point + (turn.square() / (2 * last_turn)).to(point.dtype) * (v - last_v)
                log_determinant = log_determinant + step**2 / (2 * last_step) * (divergence - last_divergence)
            earlier = step, turn, v, divergence
        return Carried(point, log_determinant)


def angle_and_turn(variances: Tensor, sigma: float, following: float) -> tuple[Tensor, Tensor]:
    """θ = arctan(σ/√G), and its change to the following σ."""
    width = variances.sqrt()
    return (sigma / width).atan(), ((following - sigma) * width / (variances + sigma * following)).atan()


ADAMS_MOULTON = AdamsMoulton(order=3, memory=5)
ODE_SOLVERS: dict[Solver, OdeSolver] = {
    "euler": RungeKutta(order=1, stages=((),), weights=(1,)),
    "heun": RungeKutta(order=2, stages=((), (1,)), weights=(0.5, 0.5)),
    "rk4": RungeKutta(order=4, stages=((), (0.5,), (0, 0.5), (0, 0, 1)), weights=(1 / 6, 1 / 3, 1 / 3, 1 / 6)),
    "ddim": Ddim(order=1, stages=((),), weights=(1,)),
    "adams-bashforth": ExponentialAdamsBashforth(order=2),
    "adams-moulton": ADAMS_MOULTON,
}


def _times(schedule: Schedule, sigmas: Sequence[float]) -> list[float]:
    return schedule.time(torch.tensor(sigmas, dtype=torch.float64)).tolist()


@lru_cache(2**12)
def _sigma_and_rate(schedule: Schedule, time: float) -> tuple[float, float]:
    at = torch.tensor(time, dtype=torch.float64)
    return float(schedule.sigma(at)), float(schedule.rate(at))


@lru_cache(2**12)
def _polynomial_weights(nodes: tuple[float, ...], start: float, stop: float) -> list[float]:
    """The weights of values at `nodes` in the integral, from `start` to `stop`, of the polynomial through them."""
    step, powers = stop - start, np.arange(len(nodes))
    weights: list[float] = np.linalg.solve(
        ((np.array(nodes) - start) / step) ** powers[:, None], step / (powers + 1)
    ).tolist()
    return weights
