"""Noise schedules. Each is a time t, and a variable a·x in which a solver steps."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from scorefield.specs.parts import ScheduleName


@dataclass(frozen=True)
class Schedule(ABC):
    """An increasing σ(t). It holds for all σ > 0, so a model's range of σ gives its range of t."""

    preserves_variance: bool
    """Whether a = 1/√(G + σ²), and not 1. For G = 1 that is the familiar a² + b² = 1, with b = aσ."""

    @abstractmethod
    def sigma(self, time: Tensor) -> Tensor: ...

    @abstractmethod
    def time(self, sigma: Tensor) -> Tensor: ...

    @abstractmethod
    def rate(self, time: Tensor) -> Tensor:
        """d ln σ/dt."""


class Linear(Schedule):
    """σ = t."""

    def sigma(self, time: Tensor) -> Tensor:
        return time

    def time(self, sigma: Tensor) -> Tensor:
        return sigma

    def rate(self, time: Tensor) -> Tensor:
        return 1 / time


class Geometric(Schedule):
    """σ = e^t, which is σ_min (σ_max/σ_min)^t but for the origin and unit of t."""

    def sigma(self, time: Tensor) -> Tensor:
        return time.exp()

    def time(self, sigma: Tensor) -> Tensor:
        return sigma.log()

    def rate(self, time: Tensor) -> Tensor:
        return torch.ones_like(time)


class LinearRate(Schedule):
    """1/(1 + σ²) = exp(−∫β dt), where β rises from 0.1 at t = 0 to 20 at t = 1."""

    _START, _SLOPE = 0.1, 19.9

    def sigma(self, time: Tensor) -> Tensor:
        return (time * (self._START + self._SLOPE * time / 2)).expm1().sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        integral = sigma.square().log1p()
        return 2 * integral / (self._START + (self._START**2 + 2 * self._SLOPE * integral).sqrt())

    def rate(self, time: Tensor) -> Tensor:
        return (self._START + self._SLOPE * time) * (1 + self.sigma(time) ** -2) / 2


class Cosine(Schedule):
    """1/(1 + σ²) = cos²θ/cos²θ₀, with θ = (π/2)(t + 0.008)/1.008."""

    _SPEED = math.pi / 2 / 1.008
    _OFFSET = 0.008 * _SPEED

    def sigma(self, time: Tensor) -> Tensor:
        turned = self._SPEED * time
        return (turned.sin() * (turned + 2 * self._OFFSET).sin()).sqrt() / (turned + self._OFFSET).cos()

    def time(self, sigma: Tensor) -> Tensor:
        angle = ((sigma.square() + math.sin(self._OFFSET) ** 2).sqrt() / math.cos(self._OFFSET)).atan()
        return (angle - self._OFFSET) / self._SPEED

    def rate(self, time: Tensor) -> Tensor:
        return self._SPEED * (self._SPEED * time + self._OFFSET).tan() * (1 + self.sigma(time) ** -2)


SCHEDULES: dict[ScheduleName, Schedule] = {
    "edm": Linear(preserves_variance=False),
    "ve": Geometric(preserves_variance=False),
    "vp": LinearRate(preserves_variance=True),
    "cosine": Cosine(preserves_variance=True),
    "mixed": Geometric(preserves_variance=True),
}
