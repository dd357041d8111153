"""Schedules and solvers on exact scores, so that all error is the solver's."""

import torch

from scorefield.experiments.benchmark import targets
from scorefield.experiments.benchmark.metrics import cold_and_warm, distances
from scorefield.experiments.benchmark.tables import Cell, combinations, grouped, having, mean, table
from scorefield.parts.generation import generate
from scorefield.parts.ode import Score
from scorefield.runtime import seeded_generator
from scorefield.specs.benchmark import Case, CaseResult, Figures
from scorefield.specs.parts import Scheme

_SOLVERS = ("euler", "heun", "ddim", "adams-bashforth")
_DRAWS = 2048

CASES = combinations(
    target=("gaussian", "mixture"),
    mode=("ode", "sde"),
    points=(32, 128),
    schedule=targets.NOISE_RANGES,
    solver=_SOLVERS,
)


def run(case: Case, seed: int, device: torch.device) -> Figures:
    """Grids are uniform in t, but EDM's schedule and its solver, Heun's, go with Karras's grid.

    As a control, Heun's method also runs on the grid that the other solvers have.
    """
    target, grid = targets.target(case["target"], device), "karras" if case["schedule"] == "edm" else "uniform"
    figures = judge_draws(target.score, target, case | {"grid": grid}, _DRAWS, seed)
    if case["solver"] != "heun":
        return figures
    control = {f"control_{name}": figures[name] for name in ("sliced_wasserstein", "covariance_error")}
    return judge_draws(target.score, target, case | {"grid": "karras"}, _DRAWS, seed) | control


def judge_draws(score: Score, target: targets.Mixture, case: Case, count: int, seed: int) -> Figures:
    scheme = Scheme(**{name: case[name] for name in ("mode", "solver", "schedule", "grid")})
    sigma_min, sigma_max = targets.NOISE_RANGES[scheme.schedule]
    points, times = cold_and_warm(
        lambda: generate(
            score,
            (count, 2),
            seeded_generator(seed, "draws", target.centres.device),
            scheme=scheme,
            variances=target.variance,
            sigma_min=sigma_min,
            sigma_max=sigma_max,
            steps=case["points"] - 1,
        )
    )
    return distances(points, target, seed) | times


def summary(results: list[CaseResult]) -> list[str]:
    def both(solver: str, prefix: str = "") -> Cell:
        cells = (
            mean(f"{prefix}sliced_wasserstein", ".3f", solver=solver),
            mean(f"{prefix}covariance_error", ".1%", solver=solver),
        )
        return lambda group: " / ".join(filter(None, (cell(group) for cell in cells)))

    blocks = [
        table(
            f"The {name}: sliced Wasserstein distance / covariance error. Exact draws give "
            f"{mean('sliced_wasserstein_floor', '.3f')(group)} / {mean('covariance_error_floor', '.1%')(group)}.",
            group,
            ("mode", "points", "schedule"),
            {solver: both(solver) for solver in _SOLVERS} | {"heun on the others' grid": both("heun", "control_")},
        )
        for (name,), group in grouped(results, ["target"]).items()
    ]
    times = {
        f"{points} points, {call}": mean(f"{call}_seconds", ".1f", scale=1000, points=points)
        for points in (32, 128)
        for call in ("cold", "warm")
    }
    title = f"Milliseconds for {_DRAWS:,} draws of the mixture, as a mean over the schedules."
    return [*blocks, table(title, having(results, target="mixture"), ("mode", "solver"), times)]
