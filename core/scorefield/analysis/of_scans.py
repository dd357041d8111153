"""From the runs of a scan to curves in κ, and to the crossings of their Binder cumulants."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline

from scorefield.analysis.checks import LARGEST_Z
from scorefield.analysis.estimates import check_ensemble, check_weighted, z_score
from scorefield.analysis.observables import own_observables
from scorefield.analysis.reweighting import LEAST_OVERLAP, Reweighting, reweighted
from scorefield.ensemble import Ensemble, Floats
from scorefield.specs.records import METHOD_NAMES, Sampler
from scorefield.specs.results import Measured
from scorefield.specs.scan import Crossing, Curve, RunOutcome, Scan, ScanRun, ScanSettings

_ERRORS_APART = 3
_LARGEST_Z_ALONG_CURVES = 5.0
"""This is wider than for one number, as curves have dozens of independent ones."""

Share = tuple[float, dict[str, Measured]]
"""The weight of one run at one κ, and what it finds there."""


class ScanAnalysis:
    """Takes the ensembles one at a time, so that memory holds only one.

    A curve at κ is the weighted mean of all runs whose estimate, reweighted to it, passes every check. A run's weight
    is its effective samples times the overlap beyond the least allowed, so that it fades in and out.
    """

    def __init__(self, settings: ScanSettings) -> None:
        self._settings, self._grid = settings, settings.grid
        self._outcomes: list[RunOutcome] = []
        self._shares: dict[tuple[Sampler, int], list[list[Share]]] = {}

    def add(self, run: ScanRun, ensemble: Ensemble) -> None:
        own = (sampling := check_ensemble(ensemble)).copy()
        if own.effective_samples:
            own.measure(check_weighted(own, ensemble, is_reweighted=False))
        effective = round(own.effective_samples)
        self._outcomes.append(RunOutcome(**dict(run), effective_samples=effective, problems=own.problems))
        shares = self._shares.setdefault((run.method, run.theory.shape[0]), [[] for _ in self._grid])
        if own.problems:
            return
        lowest, highest = (reweighting := Reweighting(ensemble)).supported_range()
        for kappa, found in zip(self._grid, shares, strict=True):
            if not lowest <= kappa <= highest or (overlap := reweighting.overlap(kappa)) <= LEAST_OVERLAP:
                continue
            mean = check_weighted(checks := sampling.copy(), reweighted(ensemble, kappa), is_reweighted=True)
            if not checks.problems:
                scanned = mean.theory.order_parameters(mean.expectation) | own_observables(mean)
                values = {name: mean.measured(each) for name, each in scanned.items()}
                found.append((effective * (overlap - LEAST_OVERLAP), values))

    def finish(self) -> Scan:
        names = self._settings.scanned
        curves = [
            Curve(method=method, size=size, observables={name: [_blend(at, name) for at in shares] for name in names})
            for (method, size), shares in self._shares.items()
        ]
        crossings = [
            crossing
            for smaller, larger in itertools.pairwise(curves)
            if smaller.method == larger.method
            for crossing in find_crossings(np.array(self._grid), smaller, larger)
        ]
        z = {
            "{}-{}".format(*hmc.sizes): z_score(diffusion.kappa, hmc.kappa)
            for hmc, diffusion in itertools.combinations(crossings, 2)
            if hmc.sizes == diffusion.sizes and hmc.method != diffusion.method
        }
        problems = [*(gap for curve in curves for gap in self._gaps(curve)), *self._disagreements(curves, z)]
        return Scan(
            settings=self._settings,
            kappa=self._grid,
            curves=curves,
            crossings=crossings,
            z=z,
            runs=self._outcomes,
            reliable=not problems,
            problems=problems,
        )

    def _gaps(self, curve: Curve) -> Iterator[str]:
        values = curve.observables["binder_cumulant"]
        if not (missing := [kappa for kappa, value in zip(self._grid, values, strict=True) if value is None]):
            return
        failed = [
            run
            for run in self._outcomes
            if run.problems and (run.method, run.theory.shape[0]) == (curve.method, curve.size)
        ]
        cause = "The runs overlap too little: give more points, or more samples."
        if failed:
            first = f"At κ = {failed[0].theory.coupling_value:.6g}: {failed[0].problems[0]}"
            cause = f"Runs that failed a check: {len(failed)}. {first}"
        yield (
            f"{METHOD_NAMES[curve.method]} at L = {curve.size} has no value at {len(missing)} of the κ "
            f"from {missing[0]:.6g} to {missing[-1]:.6g}. {cause}"
        )

    def _disagreements(self, curves: list[Curve], z: dict[str, float]) -> Iterator[str]:
        apart = [f"the crossing {sizes} ({abs(score):.1f}σ)" for sizes, score in z.items() if abs(score) > LARGEST_Z]
        for first, second in itertools.combinations(curves, 2):
            for name in first.observables if first.size == second.size else ():
                pairs = zip(first.observables[name], second.observables[name], strict=True)
                worst = max((abs(z_score(one, other)) for one, other in pairs if one and other), default=0)
                if worst > _LARGEST_Z_ALONG_CURVES:
                    apart.append(f"{name} at L = {first.size} ({worst:.1f}σ)")
        if apart:
            yield f"The samplers disagree on {', '.join(apart)}: train for longer, and take more samples."


def find_crossings(grid: Floats, smaller: Curve, larger: Curve) -> Iterator[Crossing]:
    """Deep in either phase the cumulants are equal but for noise, so only a clear change of sign is a crossing.

    Its error is that of the difference over the difference's slope, which is taken between the clear points.
    """
    small, large = (
        np.array(
            [
                (each.value, each.error) if each else (math.nan, math.nan)
                for each in curve.observables["binder_cumulant"]
            ]
        )
        for curve in (smaller, larger)
    )
    difference, error = large[:, 0] - small[:, 0], np.hypot(large[:, 1], small[:, 1])
    for below, above in itertools.pairwise(np.flatnonzero(np.abs(difference) > _ERRORS_APART * error)):
        between = slice(below, above + 1)
        if not difference[below] < 0 < difference[above] or np.isnan(difference[between]).any():
            continue
        known = ~np.isnan(difference)
        roots = CubicSpline(grid[known], difference[known]).roots(extrapolate=False)
        kappa = float(np.median(roots[(grid[below] < roots) & (roots < grid[above])]))
        at_small, at_large = (CubicSpline(grid[known], values[known])(kappa) for values in (small, large))
        slope_small, slope_large = (
            (values[above, 0] - values[below, 0]) / np.ptp(grid[between]) for values in (small, large)
        )
        slope = slope_large - slope_small
        yield Crossing(
            method=smaller.method,
            sizes=(smaller.size, larger.size),
            kappa=Measured(value=kappa, error=math.hypot(at_small[1], at_large[1]) / slope),
            binder_cumulant=Measured(
                value=at_small[0], error=math.hypot(slope_large * at_small[1], slope_small * at_large[1]) / slope
            ),
        )


def _blend(shares: list[Share], name: str) -> Measured | None:
    if not (shares := [share for share in shares if name in share[1]]):
        return None
    weights, values, errors = np.array([(weight, found[name].value, found[name].error) for weight, found in shares]).T
    weights = weights / weights.sum()
    return Measured(value=weights @ values, error=float(np.linalg.norm(weights * errors)))
