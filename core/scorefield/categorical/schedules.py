"""The signal ᾱ(t), the chance that a token has not been replaced by time t in [0, 1]; and the times of training."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from scorefield.parts.schedules import SCHEDULES
from scorefield.specs.categorical import CategoricalSettings

_RATES = (0.1, 20.0)
_SIGMOID_REACH = 6.0
_LOG_SNR_REACH = 6.0
_LARGEST_RATE = 50.0
"""The rate is capped at this when times are drawn. The cosine's has no bound, and would take them all."""
_BINS = 1024


def log_signal(settings: CategoricalSettings, time: Tensor) -> Tensor:
    """ln ᾱ, which is −∫β dt for the rate β. It is in closed form, so no grid changes it.

    - `linear`: β goes from the first rate to the second in a straight line
    - `sigmoid`: likewise, along sigmoid(6(2t − 1))
    - `cosine`: ᾱ = 1/(1 + σ²) of the continuous cosine schedule
    - `log-snr`: ln(ᾱ/(1 − ᾱ)) goes from 6 to −6 in a straight line
    """
    first, last = settings.rates or _RATES
    match settings.schedule:
        case "linear":
            return -time * (first + (last - first) * time / 2)
        case "sigmoid":
            risen = softplus(_SIGMOID_REACH * (2 * time - 1)) - softplus(torch.full_like(time, -_SIGMOID_REACH))
            return -first * time - (last - first) * risen / (2 * _SIGMOID_REACH)
        case "cosine":
            return -SCHEDULES["cosine"].sigma(time).square().log1p()
        case "log-snr":
            return logsigmoid(_LOG_SNR_REACH * (1 - 2 * time))


def training_times(settings: CategoricalSettings, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Times (count,) in float64, one from each stratum, and the weights that turn a mean into one over uniform t."""
    device = generator.device
    within = torch.rand(count, generator=generator, device=device, dtype=torch.float64)
    quantile = (torch.randperm(count, generator=generator, device=device) + within) / count
    if settings.times == "uniform":
        return quantile, torch.ones_like(quantile)
    edges = torch.linspace(0, 1, _BINS + 1, device=device, dtype=torch.float64)
    mass = (-log_signal(settings, edges).diff()).clamp(max=_LARGEST_RATE / _BINS)
    mass /= mass.sum()
    cumulative = mass.cumsum(0)
    bins = torch.searchsorted(cumulative[:-1], quantile)
    return (bins + 1 - (cumulative[bins] - quantile) / mass[bins]) / _BINS, 1 / (_BINS * mass[bins])
