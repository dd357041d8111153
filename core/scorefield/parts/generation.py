"""Draws from a score, with no weights to correct them."""

import torch
from torch import Tensor

from scorefield.errors import InputError
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ODE_SOLVERS, Equation, Score, velocity_of
from scorefield.parts.schedules import SCHEDULES
from scorefield.parts.sde import SDE_SOLVERS
from scorefield.specs.parts import Scheme

LARGEST_TERMINAL_SIGNAL = 0.01


def check_terminal_signal(signal: float, remedy: str, allow_prior_mismatch: bool) -> None:
    """Refuse to start from pure noise where the forward process has not got there."""
    if signal > LARGEST_TERMINAL_SIGNAL and not allow_prior_mismatch:
        raise InputError(
            f"the schedule ends with {signal:.1%} of the signal left, so draws that start from its prior would be "
            f"biased even by an exact model: {remedy} until at most {LARGEST_TERMINAL_SIGNAL:.0%} is left, "
            "or set allow_prior_mismatch"
        )


@torch.no_grad()
def generate(
    score: Score,
    shape: tuple[int, ...],
    generator: torch.Generator,
    *,
    scheme: Scheme,
    variances: Tensor | float,
    sigma_min: float,
    sigma_max: float,
    steps: int,
    allow_prior_mismatch: bool = False,
) -> Tensor:
    """Points of that shape at σ_min, in float64 on the generator's device, from the prior N(0, G + σ_max²)."""
    variances = torch.as_tensor(variances, dtype=torch.float64, device=generator.device)
    if not (sigma_min > 0 and variances.min() > 0):
        raise InputError("sigma_min and the variances must be positive")
    sigmas, widest = noise_grid(scheme, variances, sigma_min, sigma_max, steps), float(variances.max())
    check_terminal_signal(widest / (widest + sigma_max**2), "raise sigma_max", allow_prior_mismatch)

    def noise() -> Tensor:
        return torch.randn(shape, generator=generator, device=generator.device).double()

    if scheme.mode == "ode":
        equation = Equation(velocity_of(score, variances), variances, SCHEDULES[scheme.schedule])
        return ODE_SOLVERS[scheme.solver](equation, noise(), sigmas).value * (variances + sigma_min**2).sqrt()
    solver = SDE_SOLVERS[scheme.solver](scheme, score, variances, sigmas)
    point = noise() * solver.prior_variance.sqrt()
    for index in range(steps):
        mean, variance = solver.step(index, point)
        point = mean + variance.sqrt() * noise()
    return point
