"""The choices on φ⁴ theory near its transition, by effective samples per second at a fixed bound on bias.

The bound is step control's for a default run. Solvers share one default model of each size, and the same noise.
"""

import math
import statistics
import time
from functools import lru_cache
from typing import get_args

import torch

from scorefield.analysis.weights import effective_share
from scorefield.calls import sample, train
from scorefield.ensemble import Batch
from scorefield.errors import NumericalError
from scorefield.experiments.benchmark.metrics import timed
from scorefield.experiments.benchmark.tables import Cell, combinations, grouped, having, mean, table
from scorefield.models.flow import Flow
from scorefield.models.model import Model
from scorefield.parts.ode import ODE_SOLVERS
from scorefield.parts.sde import SDE_SOLVERS
from scorefield.runtime import seeded_generator
from scorefield.specs.benchmark import Case, CaseResult, Figures
from scorefield.specs.parts import DEFAULT_SCHEDULE, Grid, ScheduleName, Scheme
from scorefield.specs.records import WEIGHTS
from scorefield.specs.settings import DEFAULT_SAMPLES
from scorefield.theories.phi4 import Theory

_EXTENTS = (8, 16)
_UPDATES = 1200
_MOST_STEPS = 256
_YARDSTICK_STEPS = 4
_PATH_STEPS = (4, 8, 16, 32, 64, 128)
_LEAST_ESS = 0.1
"""Below this, so few draws flatter the ESS too much to be ranked."""
_FEW_DRAWS, _MANY_DRAWS, _FEWEST_BATCHES = 2048, 20_000, 6

_GRIDS = get_args(Grid)
_OTHER_SCHEDULES = [name for name in get_args(ScheduleName) if name != DEFAULT_SCHEDULE]
_SCHEMES = [
    *combinations(mode=["ode"], solver=ODE_SOLVERS, schedule=[DEFAULT_SCHEDULE], grid=_GRIDS),
    *combinations(
        mode=["ode"], solver=["adams-moulton"], schedule=_OTHER_SCHEDULES, grid=("linear-log", "shifted-log")
    ),
    *combinations(mode=["sde"], solver=SDE_SOLVERS, schedule=[DEFAULT_SCHEDULE], grid=_GRIDS),
    *combinations(mode=["sde"], solver=["ancestral"], schedule=("edm", "cosine"), grid=["uniform"]),
]
_RECIPES: dict[str, Case] = {
    "unpolished": {},
    **{f"uniform in {name}'s t": {"schedule": name, "times": "uniform"} for name in ("edm", "vp", "cosine")},
    "log-normal σ": {"times": "log-normal-sigma"},
    "x₀ prediction": {"prediction": "x0"},
    "v prediction": {"prediction": "v"},
    "EDM preconditioning": {"preconditioning": "edm"},
    "EDM preconditioning and weights": {"preconditioning": "edm", "weighting": "edm"},
}
"""All but the default go without polishing, which would hide their differences."""

CASES = [
    {"extent": extent} | choices
    for extent in _EXTENTS
    for choices in (*_SCHEMES, *({"training": name} for name in ("default", *_RECIPES)))
]


def run(case: Case, seed: int, device: torch.device) -> Figures:
    model = _trained(case["extent"], case.get("training", "default"), seed, device)
    if "training" in case:
        return _by_flow(model, Scheme(), _MANY_DRAWS, seed) | {"training_seconds": model.training.seconds}
    scheme = Scheme(**{name: value for name, value in case.items() if name != "extent"})
    return _by_flow(model, scheme, _FEW_DRAWS, seed) if scheme.mode == "ode" else _by_path(model, scheme, seed)


@lru_cache(1)
def _trained(extent: int, recipe: str, seed: int, device: torch.device) -> Model:
    theory = Theory(shape=(extent, extent), kappa=0.2705, lambda_=0.022)
    choices: Case = {} if recipe == "default" else _RECIPES[recipe] | {"polish": False}
    return train(theory, updates=_UPDATES, seed=seed, device=device, **choices)


def _by_flow(model: Model, scheme: Scheme, draws: int, seed: int) -> Figures:
    try:
        steps = model.step_control.choose(scheme, DEFAULT_SAMPLES, most=_MOST_STEPS)
    except NumericalError:
        return {"effective_per_yardstick": 0}
    measured = _rate(model, scheme, steps.count, draws, seed) if steps.converged else {"effective_per_yardstick": 0}
    return measured | {"bias": steps.bias}


def _by_path(model: Model, scheme: Scheme, seed: int) -> Figures:
    """A path has no bias, so it takes the steps that pay best. Past an ESS of a half, twice as many cannot."""
    best: Figures = {"effective_per_yardstick": 0}
    for steps in _PATH_STEPS:
        figures = _rate(model, scheme, steps, _FEW_DRAWS, seed)
        if figures["ess"] >= _LEAST_ESS and figures["effective_per_yardstick"] > best["effective_per_yardstick"]:
            best = figures
        if figures["ess"] > 0.5:
            break
    return best


def _rate(model: Model, scheme: Scheme, steps: int, draws: int, seed: int) -> Figures:
    """A shared machine's speed drifts, so each batch is timed against a yardstick that runs right after it."""
    size, ratios, yardsticks = model.diffusion.flow_batch_size, list[float](), list[float]()
    flow = Flow(model.diffusion, _YARDSTICK_STEPS)
    noise = torch.randn((size, *model.theory.shape), generator=seeded_generator(seed, "yardstick")).to(model.device)
    started = time.perf_counter()

    def time_both(batch: Batch) -> None:
        nonlocal started
        seconds = (time.perf_counter() - started) / len(batch)
        yardsticks.append(timed(lambda: flow.draw(noise)[1])[1])
        ratios.append(seconds / yardsticks[-1])
        started = time.perf_counter()

    samples, choices = size * max(_FEWEST_BATCHES, math.ceil(draws / size)), scheme.model_dump(exclude={"mode"})
    ensemble = sample(
        model, samples, weights=WEIGHTS[scheme.mode], **choices, steps=steps, seed=seed, on_batch=time_both
    )
    ess = effective_share(ensemble.summary["log_weight"])
    return {
        "steps": steps,
        "ess": ess,
        "draws": samples,
        "effective_per_yardstick": ess / statistics.median(ratios[1:]),
        "yardstick_seconds": statistics.median(yardsticks),
    }


def with_rates(results: list[CaseResult]) -> list[CaseResult]:
    """Add `effective_per_second`, at the median speed that the machine had over all cases of each size."""
    rated = []
    for group in grouped(results, ["extent"]).values():
        seconds = statistics.median(
            [each.figures["yardstick_seconds"] for each in group if "ess" in each.figures] or [1]
        )
        for each in group:
            rate = {"effective_per_second": each.figures["effective_per_yardstick"] / seconds}
            rated.append(CaseResult(case=each.case, figures=each.figures | rate))
    return rated


def ranked(results: list[CaseResult], names: tuple[str, ...]) -> list[CaseResult]:
    """The best choices first, by the geometric mean over the sizes."""

    def merit(group: list[CaseResult]) -> float:
        rates = [each.figures["effective_per_second"] for each in group]
        return statistics.geometric_mean(rates) if all(rates) else 0

    return [each for group in sorted(grouped(results, names).values(), key=merit, reverse=True) for each in group]


def summary(results: list[CaseResult]) -> list[str]:
    columns: dict[str, Cell] = {
        f"{extent}²: {label}": mean(figure, form, extent=extent)
        for extent in _EXTENTS
        for label, figure, form in (
            ("steps", "steps", ".0f"),
            ("ESS", "ess", ".1%"),
            ("effective/s", "effective_per_second", ",.0f"),
        )
    }
    results, names, blocks = with_rates(results), ("solver", "schedule", "grid"), []
    failures = {
        "flow": f"Biased at {_MOST_STEPS} steps",
        "path": f"ESS below {_LEAST_ESS:.0%} at {_PATH_STEPS[-1]} steps",
    }
    for mode, weights in WEIGHTS.items():
        groups = grouped(ranked(having(results, mode=mode), names), names)
        failed = [key for key, group in groups.items() if not any("steps" in each.figures for each in group)]
        served = [each for key, group in groups.items() if key not in failed for each in group]
        default = "/".join(getattr(Scheme(mode=mode), name) for name in names)
        title = f"{weights.capitalize()} weights, the best first. The default is {default}."
        blocks.append(table(title, served, names, columns))
        if failed:
            blocks.append(f"{failures[weights]}: {', '.join('/'.join(key) for key in failed)}.")
    trained = ranked([each for each in results if "training" in each.case], ("training",))
    return [
        *blocks,
        table(f"Training for {_UPDATES:,} updates, with the default flow.", trained, ["training"], columns),
    ]
