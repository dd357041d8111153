"""What each figure and the table show, as data."""

import math
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from scorefield.analysis.estimates import z_score
from scorefield.experiments.paper.plan import MAIN_TARGETS, TARGETS, Point
from scorefield.experiments.paper.runs import BIN_EDGES, Outcome, Runs
from scorefield.specs.recipe import Target
from scorefield.specs.results import Estimate, Measured

_OBSERVABLES = {
    "abs_magnetization": "⟨|m|⟩",
    "abs_susceptibility": "χ of |m|",
    "susceptibility": "χ",
    "binder_cumulant": "U₄",
}
_NETWORKS = {"spectral": "spectral network", "unet": "UNet"}

Measure = Callable[[Point, Outcome], tuple[Measured | None, Estimate | None]]
"""What to plot of a trial, and the estimate that it is measured against."""


class Series(BaseModel):
    """A curve, or points with errors."""

    x: list[float]
    y: list[float | None]
    """None where a training has diverged, or its draws give no number."""
    error: list[float | None] | None = None
    reliable: list[bool] | None = None
    """Whether both the draws and what they are compared with passed their checks."""
    weights: list[str | None] | None = None


class Panel(BaseModel):
    """One pair of axes."""

    title: str = ""
    x_label: str
    y_label: str
    y_scale: Literal["linear", "log", "symlog"] = "linear"
    series: dict[str, Series]


class Figure(BaseModel):
    """One of the paper's figures."""

    title: str
    network: str
    panels: list[Panel]


class TableRow(BaseModel):
    """One of the nine points."""

    extent: int
    phase: str
    network: str
    weights: str | None
    free_energy_density: Measured | None
    by_integration: Measured
    ess: Measured | None
    z: float | None
    problems: list[str]


def figures(runs: Runs) -> list[Figure]:
    """Figures 1 to 8."""
    plan = runs.plan

    def figure(title: str, *panels: Panel) -> Figure:
        return Figure(title=title, network=_NETWORKS[plan.network], panels=list(panels))

    ess, free_energy = "ESS at κ = 0.2705", "Error of the free energy at κ = 0.2705"
    return [
        _variances(runs),
        figure(ess, _ess_by_size(runs, MAIN_TARGETS)),
        figure(free_energy, _free_energy_by_size(runs, MAIN_TARGETS)),
        figure("Errors of observables at κ = 0.2705", *(_observable_by_size(runs, name) for name in _OBSERVABLES)),
        figure(f"ESS during training at L = {plan.middle_extent}, κ = 0.2705", _ess_by_round(runs)),
        figure(f"{ess}, all targets", _ess_by_size(runs, TARGETS)),
        figure(f"{free_energy}, all targets", _free_energy_by_size(runs, TARGETS)),
        figure(f"Magnetization during training at L = {plan.middle_extent}, κ = 0.28", *_histograms(runs)),
    ]


def table(runs: Runs) -> list[TableRow]:
    """Table I."""
    rows = []
    for point in runs.plan.points:
        trial, integration = runs.plan.tabulated(point), runs.integration(point)
        outcome, reference = runs.trial(trial), integration.numbers["free_energy_density"]
        draws, found = outcome.estimate, _number(outcome, "free_energy_density")
        row = TableRow(
            extent=point.extent,
            phase=point.phase,
            network=_NETWORKS[trial.network],
            weights=draws and str(draws.diagnostics["weights"]),
            free_energy_density=found,
            by_integration=reference,
            ess=outcome.ess,
            z=found and z_score(found, reference),
            problems=(draws.problems if draws else [str(outcome.diverged)]) + integration.problems,
        )
        rows.append(row)
    return rows


def _variances(runs: Runs) -> Figure:
    found = runs.variances(point := runs.plan.of_variances)
    series = {name.removeprefix("d-"): Series(x=found.times, y=list(y)) for name, y in found.by_target.items()}
    panel = Panel(x_label="time t", y_label="Tr Cov ŝ", y_scale="log", series=series)
    return Figure(
        title=f"Variance of the targets at L = {point.extent}, κ = 0.25", network="no network", panels=[panel]
    )


def _by_size(runs: Runs, targets: tuple[Target, ...], measure: Measure) -> dict[str, Series]:
    series: dict[str, Series] = {}
    for target in targets:
        trials = [runs.plan.compared(extent, target) for extent in runs.plan.extents]
        estimates = [runs.trial(trial).estimate for trial in trials]
        found, references = zip(*(measure(trial.point, runs.trial(trial)) for trial in trials), strict=True)
        series[target] = Series(
            x=list(runs.plan.extents),
            y=[each and each.value for each in found],
            error=[each and each.error for each in found],
            reliable=[
                all(side and side.reliable for side in sides) for sides in zip(estimates, references, strict=True)
            ],
            weights=[each and str(each.diagnostics["weights"]) for each in estimates],
        )
    return series


def _ess_by_size(runs: Runs, targets: tuple[Target, ...]) -> Panel:
    series = _by_size(runs, targets, lambda _, outcome: (outcome.ess, outcome.estimate))
    return Panel(x_label="lattice size L", y_label="ESS / N", y_scale="log", series=series)


def _free_energy_by_size(runs: Runs, targets: tuple[Target, ...]) -> Panel:
    def measure(point: Point, outcome: Outcome) -> tuple[Measured | None, Estimate]:
        reference, name = runs.integration(point), "free_energy_density"
        return _difference(_number(outcome, name), reference.numbers[name], unit=1 / point.theory.volume), reference

    series = _by_size(runs, targets, measure)
    return Panel(x_label="lattice size L", y_label="βF − βF by integration", y_scale="symlog", series=series)


def _observable_by_size(runs: Runs, name: str) -> Panel:
    def measure(point: Point, outcome: Outcome) -> tuple[Measured | None, Estimate]:
        reference = runs.reference(point).estimate
        return _difference(_number(outcome, name), reference.numbers[name], reference.numbers[name].value), reference

    series, label = _by_size(runs, MAIN_TARGETS, measure), "relative distance from HMC"
    return Panel(title=_OBSERVABLES[name], x_label="lattice size L", y_label=label, y_scale="symlog", series=series)


def _ess_by_round(runs: Runs) -> Panel:
    series: dict[str, Series] = {}
    for target in MAIN_TARGETS:
        snapshots = runs.trial(runs.plan.compared(runs.plan.middle_extent, target)).snapshots
        series[target] = Series(x=[each.round for each in snapshots], y=[each.ess for each in snapshots])
    return Panel(x_label="training round", y_label="ESS / N", series=series)


def _histograms(runs: Runs) -> list[Panel]:
    point, centres = runs.plan.of_histograms, list((BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2)
    snapshots, hmc = runs.trial(runs.plan.watched[-1]).snapshots, runs.reference(point).histogram
    return [
        Panel(
            title=f"round {each.round}, ESS {each.ess:.1%}",
            x_label="magnetization m",
            y_label="density",
            series={
                name: Series(x=centres, y=list(density))
                for name, density in (("HMC", hmc), ("sampler", each.raw), ("reweighted", each.reweighted))
            },
        )
        for each in (snapshots and [snapshots[0], snapshots[len(snapshots) // 3], snapshots[-1]])
    ]


def _number(outcome: Outcome, name: str) -> Measured | None:
    return outcome.estimate.numbers.get(name) if outcome.estimate else None


def _difference(found: Measured | None, reference: Measured, unit: float) -> Measured | None:
    if found is None:
        return None
    return Measured(
        value=(found.value - reference.value) / unit, error=math.hypot(found.error, reference.error) / abs(unit)
    )
