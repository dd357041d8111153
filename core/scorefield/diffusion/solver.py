"""Time grids, and the solver that carries modes and their density along one."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from scorefield.errors import InputError

Velocity = Callable[[float, Tensor], tuple[Tensor, Tensor]]
"""(t, z) → dz/dt and its divergence."""


def noise_grid(sigma_min: float, sigma_max: float, steps: int) -> list[float]:
    """ln σ at `steps` + 1 points from σ_max down to σ_min.

    Points are uniform in ln(σ + σ_min), and so thin out toward σ_min, where the flow dies away as σ².
    """
    return [math.log(point - sigma_min) for point in np.geomspace(sigma_max + sigma_min, 2 * sigma_min, steps + 1)]


def runge_kutta(velocity: Velocity, start: Tensor, times: list[float]) -> tuple[Tensor, Tensor]:
    """Integrate along `times` by the classical method of order 4.

    Returns the end point, and ln|det ∂(end)/∂(start)|, which is the integral of the divergence.
    """
    steps = [later - earlier for earlier, later in pairwise(times)]
    if not steps or not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        raise InputError("a time grid needs two or more points, with none repeated or out of order")

    point, log_determinant = start, torch.zeros((), dtype=torch.float64, device=start.device)
    for (earlier, later), step in zip(pairwise(times), steps, strict=True):
        middle = (earlier + later) / 2
        slope1, divergence1 = velocity(earlier, point)
        slope2, divergence2 = velocity(middle, point.add(slope1, alpha=step / 2))
        slope3, divergence3 = velocity(middle, point.add(slope2, alpha=step / 2))
        slope4, divergence4 = velocity(later, point.add(slope3, alpha=step))
        point = point.add(slope1 + slope4, alpha=step / 6).add_(slope2 + slope3, alpha=step / 3)
        log_determinant = log_determinant + step / 6 * (divergence1 + 2 * (divergence2 + divergence3) + divergence4)
    return point, log_determinant
