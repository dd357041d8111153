"""Reversible, volume-preserving integrators of Hamilton's equations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class PhasePoint(NamedTuple):
    """Position, momentum, and the gradient of the action at that position; all of one shape."""

    position: Tensor
    momentum: Tensor
    gradient: Tensor


@dataclass(frozen=True)
class Integrator:
    """A splitting method: one step is kick, drift, kick, …, kick, with these palindromic shares of the step."""

    kicks: tuple[float, ...]
    drifts: tuple[float, ...]
    order: int

    def __call__(
        self, gradient_at: Callable[[Tensor], Tensor], start: PhasePoint, mass: Tensor, step_size: float, steps: int
    ) -> PhasePoint:
        """Follow H = S(q) + ½ Σ p²/mass for `steps` steps."""
        position, momentum, gradient = start.position.clone(), start.momentum.clone(), start.gradient
        inverse_mass = mass.reciprocal()
        for _ in range(steps):
            momentum.sub_(gradient, alpha=self.kicks[0] * step_size)
            for drift, kick in zip(self.drifts, self.kicks[1:], strict=True):
                position.addcmul_(inverse_mass, momentum, value=drift * step_size)
                gradient = gradient_at(position)
                momentum.sub_(gradient, alpha=kick * step_size)
        return PhasePoint(position, momentum, gradient)


LEAPFROG = Integrator(kicks=(0.5, 0.5), drifts=(1.0,), order=2)

_LEAST_ERROR = 0.1931833275037836
OMELYAN = Integrator(kicks=(_LEAST_ERROR, 1 - 2 * _LEAST_ERROR, _LEAST_ERROR), drifts=(0.5, 0.5), order=2)
"""The two-stage method with the smallest leading error (Omelyan, Mryglod and Folk, 2003)."""
