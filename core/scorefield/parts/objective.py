"""The noise levels of training, and its loss."""

import math

import torch
from torch import Tensor

from scorefield.parts.schedules import SCHEDULES
from scorefield.specs.parts import Objective

_LOG_NORMAL_MEAN, _LOG_NORMAL_WIDTH = -1.2, 1.2


def training_noise(
    objective: Objective, sigma_min: float, sigma_max: float, count: int, generator: torch.Generator
) -> Tensor:
    """σ, (count,) in float32: one from each of `count` equally likely strata, from the least noise to the most."""
    within = torch.rand(count, generator=generator, device=generator.device).double()
    stratified = (torch.arange(count, device=generator.device) + within) / count
    quantile = objective.time_margin + (1 - 2 * objective.time_margin) * stratified
    if objective.times == "uniform":
        schedule = SCHEDULES[objective.schedule]
        first, last = schedule.time(torch.tensor([sigma_min, sigma_max], dtype=torch.float64)).tolist()
        sigma = schedule.sigma(first + quantile * (last - first))
    elif objective.times == "log-snr":
        sigma = sigma_min * (quantile * math.log(sigma_max / sigma_min)).exp()
    else:  # a log-normal t is allowed only where t is σ
        mean = _LOG_NORMAL_MEAN if objective.log_normal_mean is None else objective.log_normal_mean
        sigma = (mean + (objective.log_normal_width or _LOG_NORMAL_WIDTH) * torch.special.ndtri(quantile)).exp()
    return sigma.clamp(sigma_min, sigma_max).float()


def squared_error(objective: Objective, score_error: Tensor, sigma: Tensor, variances: Tensor) -> Tensor:
    """The weighted, squared error of the prediction in each component, from that of the score.

    A score predicts x₀ = x + σ²s, ε = −σs and v = (√G·ε − σx₀/√G)/√(G + σ²). Taking the difference in the score
    first spares x₀ a cancellation at low noise.
    """
    edm_output = sigma * (variances / (variances + sigma.square())).sqrt()
    match objective.prediction:
        case "x0":
            error, matching_weight = sigma.square() * score_error, edm_output**-2
        case "epsilon":
            error, matching_weight = -sigma * score_error, (sigma / edm_output).square()
        case "v":
            error, matching_weight = -sigma.square() / edm_output * score_error, torch.ones_like(sigma)
    return matching_weight * error.square() if objective.weighting == "edm" else error.square()
