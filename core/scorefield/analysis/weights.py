"""Statistics of importance weights. Log-weights stay raw, since ln Z needs their scale."""

import math

import numpy as np

from scorefield.ensemble import Floats
from scorefield.errors import InputError

_WIDEST = 10.0
_LARGEST_ALLOWANCE = 0.2
"""Weights that would need more are refused."""


def relative_weights(log_weights: Floats) -> Floats:
    """w / max w, which a shift of the log-weights leaves unchanged."""
    if (invalid := np.flatnonzero(~(log_weights < np.inf))).size:
        raise InputError(f"the log-weight of draw {invalid[0]} is {log_weights[invalid[0]]}")
    if (largest := log_weights.max()) == -np.inf:
        raise InputError("every log-weight is −∞: no draw has any weight")
    weights: Floats = np.exp(log_weights - largest)
    return weights


def effective_share(log_weights: Floats) -> float:
    """The ESS of draws from the model, ⟨w⟩²/⟨w²⟩, between 1/N and 1."""
    weights = relative_weights(log_weights)
    return min(1.0, float(weights.mean() ** 2 / np.square(weights).mean()))


def effective_share_from_target(log_weights: Floats) -> float:
    """The same ESS from draws of the theory itself, 1/(⟨w⟩⟨1/w⟩), which reach regions that the model misses."""
    spread = math.exp(log_weights.min() - log_weights.max())
    return spread / float(relative_weights(log_weights).mean() * relative_weights(-log_weights).mean())


def upper_width(weights: Floats) -> float:
    """The σ of a normal law through the quantiles 75% and 97.5% of ln w, up to 10. Small weights do no harm."""
    lower, upper = np.quantile(weights, [0.75, 0.975])
    return min(math.log(upper / lower) / (1.960 - 0.674), _WIDEST) if lower > 1e-300 else _WIDEST


def error_allowance(weights: Floats) -> float:
    """The factor by which errors are widened, since a run that has missed the largest weights finds them too small.

    For log-normal weights the variance of a mean is known to √((exp(4σ²) − 1)/N). Twice that makes up for it.
    """
    return 1 + min(2 * math.sqrt(math.expm1(4 * upper_width(weights) ** 2) / len(weights)), _LARGEST_ALLOWANCE)


def tail_of(weights: Floats) -> Floats:
    """The largest weights, as many as Vehtari and others take in Pareto smoothed importance sampling."""
    size = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    return np.partition(weights, -size)[-size:]


def pareto_shape(weights: Floats) -> float | None:
    """k̂ of a generalised Pareto fit to the tail: moments of order 1/k̂ and above do not exist. None without a tail."""
    from arviz_stats.base import array_stats

    if len(np.unique(tail_of(weights))) < 10:
        return None
    with np.errstate(all="ignore"):
        shape = float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
    return shape if math.isfinite(shape) else None
