"""Statistics of Markov chains. A series is a list with one array for each chain, never joined or averaged."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats

if TYPE_CHECKING:
    from pyerrors import Obs

SHORTEST_SERIES = 8
"""Fewer values than this give no autocorrelation function and no R̂."""


def chain_indices(chain: NDArray[np.int32]) -> list[NDArray[np.intp]]:
    """For each chain, the positions of its configurations, in order."""
    order = np.argsort(chain, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(chain[order])) + 1)


def mean_of(series: list[Floats]) -> "Obs":
    """The mean as a pyerrors observable, with each chain as a replica.

    pyerrors centres each replica on its own mean, which hides their scatter and makes the error of many short
    chains too small. Here fluctuations are taken about the common mean.
    """
    from pyerrors import Obs

    mean = Obs(series, [f"ensemble|r{number}" for number in range(len(series))])
    for name, chain_mean in mean.r_values.items():
        mean.deltas[name] += chain_mean - mean.value
    return mean


def autocorrelation_time(series: list[Floats]) -> float:
    """τ_int by Wolff's Γ-method; ½ means independent. A constant series never forgets, so it gives its length."""
    if all(np.ptp(chain) == 0 for chain in series):
        return float(max(map(len, series)))
    mean = mean_of(series)
    mean.gamma_method()
    return float(mean.e_tauint["ensemble"])


def split_r_hat(series: list[Floats]) -> float:
    """Gelman and Rubin's R̂ over the halves of all chains: near 1 unless they drift or disagree."""
    from arviz_stats.base import array_stats

    half = min(map(len, series)) // 2
    halves = np.stack([part for chain in series for part in (chain[:half], chain[-half:])])
    if not np.ptp(halves, axis=1).any():
        return math.inf
    return float(array_stats.rhat(halves, method="identity"))
