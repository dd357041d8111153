"""Time grids, as the noise levels at which a solver stops."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from scorefield.errors import InputError
from scorefield.parts.schedules import SCHEDULES
from scorefield.specs.parts import Scheme

_KARRAS_POWER = 7
_Map = Callable[[Tensor], Tensor]


def noise_grid(scheme: Scheme, variances: Tensor, sigma_min: float, sigma_max: float, steps: int) -> list[float]:
    """σ at `steps` + 1 points from σ_max down to σ_min, evenly spaced in

    - `uniform`: the schedule's t
    - `karras`: σ^(1/7)
    - `log`: ln σ, which is the log-SNR
    - `shifted-log`: ln(σ + σ_min), which thins out toward σ_min, where a flow dies away as σ²
    - `linear-log`: ln(σ + √G_min), as short as the narrowest component needs, and longer once that has drowned
    """
    if steps < 1 or not sigma_min < sigma_max:
        raise InputError(f"there is no grid of {steps} steps from σ = {sigma_max:g} down to {sigma_min:g}")
    forward, backward = _spacing(scheme, variances, sigma_min)
    first, last = forward(torch.tensor([sigma_max, sigma_min], dtype=torch.float64)).tolist()
    return [sigma_max, *backward(torch.linspace(first, last, steps + 1, dtype=torch.float64))[1:-1].tolist(), sigma_min]


def grid_to_zero(scheme: Scheme, variances: Tensor, sigma_min: float, sigma_max: float, steps: int) -> list[float]:
    """A grid that ends at σ = 0. Only `linear-log` gets there by itself; the others jump from σ_min."""
    if scheme.grid == "linear-log" or steps == 1:
        return noise_grid(Scheme(grid="linear-log"), variances, 0.0, sigma_max, steps)
    return [*noise_grid(scheme, variances, sigma_min, sigma_max, steps - 1), 0.0]


def check_grid(sigmas: Sequence[float]) -> None:
    steps = [later - earlier for earlier, later in pairwise(sigmas)]
    if not steps or not (all(step > 0 for step in steps) or all(step < 0 for step in steps)):
        raise InputError("a time grid needs two or more points, with none repeated or out of order")


def _spacing(scheme: Scheme, variances: Tensor, sigma_min: float) -> tuple[_Map, _Map]:
    """What is evenly spaced as a function of σ, and its inverse."""
    if scheme.grid == "uniform":
        return SCHEDULES[scheme.schedule].time, SCHEDULES[scheme.schedule].sigma
    if scheme.grid == "karras":
        return lambda sigma: sigma ** (1 / _KARRAS_POWER), lambda root: root**_KARRAS_POWER
    shift = {"log": 0.0, "shifted-log": sigma_min, "linear-log": math.sqrt(variances.min())}[scheme.grid]
    return lambda sigma: (sigma + shift).log(), lambda log: log.exp() - shift
