"""The observables, as functions of means. pyerrors carries each mean's fluctuations through them."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.ensemble import Ensemble, Records
from scorefield.specs.results import Curves, Histogram, Measured

if TYPE_CHECKING:
    from pyerrors import Obs

_BINS = 32
_ERRORS_ABOVE_ZERO = 4


def order_parameters(summary: Records, volume: int, mean: Averages) -> dict[str, "Obs"]:
    """The functions of m = Σφ/V that show the transition. Symmetry makes ⟨m⟩ = 0, and the susceptibility V⟨m²⟩."""
    size = np.abs(summary["magnetization"])
    squares = size * size
    absolute, second, fourth = mean(size), mean(squares), mean(squares * squares)
    return {
        "abs_magnetization": absolute,
        "susceptibility": volume * second,
        "abs_susceptibility": volume * (second - absolute * absolute),
        "binder_cumulant": 1 - fourth / (3 * second * second),
    }


def observables(ensemble: Ensemble, mean: Averages) -> dict[str, "Obs"]:
    """Every number that any sampler gives.

    The second-moment correlation length is ξ = √(χ/F − 1)/(2 sin(π/L)), with F the power of the lowest mode along the
    longest axis. It is left out where χ/F − 1 cannot be told from 0, as its error would then mean nothing.
    """
    summary, theory = ensemble.summary, ensemble.header.theory
    with np.errstate(all="ignore"):
        found = {
            "magnetization": mean(summary["magnetization"]),
            **order_parameters(summary, theory.volume, mean),
            "action_density": mean(summary["action_density"]),
            "phi_squared": mean(summary["phi_squared"]),
        }
        excess = found["susceptibility"] / mean(summary["lowest_mode"]) - 1
        if (measured := mean.measured(excess)).value > _ERRORS_ABOVE_ZERO * measured.error:
            found["correlation_length"] = excess.sqrt() / (2 * math.sin(math.pi / max(theory.shape)))
    return found


def two_point(summary: Records, mean: Averages) -> Iterator["Obs"]:
    """C(t) at zero momentum, from t = 0 on."""
    return (mean(column.astype(np.float64)) for column in summary["two_point"].T)


def curves(summary: Records, mean: Averages) -> Curves:
    """The two-point function, and the density of m in equal bins that hold every configuration."""
    reach = np.abs(summary["magnetization"]).max() or 1.0
    edges = np.linspace(-reach, reach, _BINS + 1)
    bins = np.digitize(summary["magnetization"], edges[1:-1])

    def density(averages: Averages) -> list[Measured]:
        return [averages.measured(averages((bins == each) * (_BINS / (2 * reach)))) for each in range(_BINS)]

    raw = density(mean.unweighted)
    return Curves(
        two_point=[mean.measured(each) for each in two_point(summary, mean)],
        histogram=Histogram(edges=edges.tolist(), raw=raw, reweighted=density(mean) if np.ptp(mean.weights) else raw),
    )
