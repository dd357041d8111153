"""The observables that are more than one number, and the correlation length that goes with them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.specs.results import Curves, Histogram, Measured

if TYPE_CHECKING:
    from pyerrors import Obs

_BINS = 32
_FEWEST_FOR_CONTROLS = 100
"""In a bin with fewer configurations, controls add more noise than they take out."""
_ERRORS_ABOVE_ZERO = 4
_NEGLIGIBLE_SHARE = 1e-9


def observables(mean: Averages) -> dict[str, "Obs"]:
    """The theory's own observables, and the correlation length.

    The second-moment correlation length is ξ = √(χ/F − 1)/(2 sin(π/L)), with F the power of the lowest mode along the
    longest axis. It is left out where χ/F − 1 cannot be told from 0, as its error would then mean nothing, and
    where the lattice has an edge or another feature.
    """
    with np.errstate(all="ignore"):
        found = mean.theory.observables(mean.expectation) | own_observables(mean)
        excess = found["susceptibility"] / mean(mean.summary["lowest_mode"]) - 1
        if (
            mean.theory.is_homogeneous
            and (measured := mean.measured(excess)).value > _ERRORS_ABOVE_ZERO * measured.error
        ):
            found["correlation_length"] = excess.sqrt() / (2 * math.sin(math.pi / max(mean.theory.shape)))
    return found


def own_observables(mean: Averages) -> dict[str, "Obs"]:
    """Those that not every theory has, with errors that cover the rare configurations that never came."""
    found = mean.theory.measure_own_observables(mean.expectation)
    for name, each in found.items():
        if error := mean.measured(each).error:
            unseen = mean.theory.unseen_error(name, each.value, mean.summary, mean.weights)
            found[name] = each.value + (each - each.value) * math.hypot(1, unseen / error)
    return found


def two_point(mean: Averages) -> Iterator["Obs"]:
    """The connected C(t) at zero momentum, from t = 0 on.

    Without symmetry, the zero mode's share V m²/L gives way to χ/L. The rest is the same in a mirror image.
    """
    theory, columns = mean.theory, (column.astype(np.float64) for column in mean.summary["two_point"].T)
    if theory.is_symmetric:
        return map(mean, columns)
    susceptibility, extent = theory.order_parameters(mean.expectation)["susceptibility"], max(theory.shape)
    of_zero_mode = theory.volume * theory.mean_field(mean.summary) ** 2 / extent
    return (mean(column - of_zero_mode) + susceptibility / extent for column in columns)


def _bins_of_spins(reach: float, volume: int) -> tuple[int, float]:
    """The number of bins and their outer edge, such that each holds equally many of the values of m, 2/V apart."""
    values = round(reach * volume) + 1
    in_each = math.ceil(values / _BINS) | 1  # odd, so that bins can lie symmetrically with no value on an edge
    count = math.ceil(values / in_each)
    count += (count - values) % 2
    return count, count * in_each / volume


def curves(mean: Averages) -> Curves:
    """The two-point function, and the density of the theory's `mean_field` in equal bins that hold all values."""
    theory = mean.theory
    values, images = theory.mean_field(mean.summary), theory.mean_field(mean.images) if mean.images else None
    reach = np.abs(values).max() or 1.0
    if images is not None:
        reach = np.abs(images).max(initial=reach, where=mean.image_shares > _NEGLIGIBLE_SHARE)
    count, reach = _bins_of_spins(reach, theory.volume) if theory.is_discrete else (_BINS, reach)
    edges = np.linspace(0 if theory.has_vectors else -reach, reach, count + 1)
    bins, height = np.digitize(values, edges[1:-1]), count / np.ptp(edges)
    image_bins = (
        bins if theory.has_vectors else count - 1 - bins if images is None else np.digitize(images, edges[1:-1])
    )

    def density(averages: Averages, shares: np.ndarray | float) -> list[Measured]:
        counts = ((1 - shares) * (bins == each) + shares * (image_bins == each) for each in range(count))
        plain = replace(averages, controls=None)
        choices = ((averages if each.sum() >= _FEWEST_FOR_CONTROLS else plain, each) for each in counts)
        found = [chosen.measured(chosen(height * each)) for chosen, each in choices]
        total = sum(each.value for each in found) / height if averages.controls else 1
        return [Measured(value=each.value / total, error=each.error / total) for each in found]

    raw = density(mean.unweighted, 0.0)
    shares = 0.5 if mean.controls and theory.is_symmetric else mean.image_shares  # controls know |m|, and not its sign
    reweighted = density(mean, shares) if np.ptp(mean.weights) or mean.images else raw
    return Curves(
        two_point=[mean.measured(each) for each in two_point(mean)],
        histogram=Histogram(edges=edges.tolist(), raw=raw, reweighted=reweighted),
    )
