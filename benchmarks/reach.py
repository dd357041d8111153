"""How good a model gets with no setting but its time, against independent values. Prints a Markdown table."""

import math
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import scorefield
from benchmarks.ising import kaufman
from benchmarks.reference import REFERENCE
from scorefield import Measured, Study, Theory
from scorefield.analysis.estimates import z_score


class Row(NamedTuple):
    theory: Theory
    minutes: float | None
    """Of training; None for the default length."""
    least_ess: float


def _row(
    shape: tuple[int, ...], kappa: float, lambda_: float, minutes: float | None, least_ess: float, components: int = 1
) -> Row:
    return Row(Theory(shape=shape, kappa=kappa, lambda_=lambda_, components=components), minutes, least_ess)


ROWS = {
    "weak-128": _row((128, 128), 0.2705, 0.022, 15, 0.92),
    "weak-256": _row((256, 256), 0.2705, 0.022, 45, 0.65),
    "weak-512": _row((512, 512), 0.2705, 0.022, 120, 0),
    "strong-32": _row((32, 32), 0.3307, 0.5, 2, 0.98),
    "strong-64": _row((64, 64), 0.33718, 0.5, 10, 0.93),
    "critical-64": _row((64, 64), 0.340301, 1, 20, 0.75),
    "wells-16": _row((16, 16), 0.25, 5, None, 0.93),
    "ising-32": _row((32, 32), 0.22, math.inf, 20, 0.93),
    "ising-64": _row((64, 64), 0.22, math.inf, 60, 0.65),
    "ising-128": _row((128, 128), 0.22, math.inf, 120, 0),
    "3d": _row((16, 16, 16), 0.1923, 0.9, 10, 0.92),
    "4d": _row((8, 8, 8, 8), 0.134, 1, 10, 0.90),
    "xy-32": _row((32, 32), 0.56, math.inf, 10, 0.70, components=2),
    "o4-8": _row((8, 8, 8), 0.355, 1, 10, 0.70, components=4),
}
PUBLISHED = {
    ROWS["weak-128"].theory: ((0.4446, 0.0023), (771.6, 6.9), (0.4815, 0.0027), (1.41936, 0.00061)),
    ROWS["3d"].theory: ((0.2119, 0.0024), (43.38, 0.92), (0.4681, 0.0065), (0.62329, 0.00034)),
}
"""The values and errors of PUBLISHED_NAMES by Tan et al., github.com/DM-QFT/DM-for-phi4."""
PUBLISHED_NAMES = ("abs_magnetization", "abs_susceptibility", "binder_cumulant", "phi_squared")
COLUMNS = ("Theory", "Training", "Draws", "Steps", "ESS", "From HMC", "Worst z")
SITES = 2**23


def worst_z(study: Study) -> float:
    """Of the draws against the chains, and against whatever else is known."""
    draws, scores = study.diffusion, list(study.z.values())
    if point := REFERENCE.get(draws.theory):
        scores += point.z_scores(draws).values()
    known = dict(zip(PUBLISHED_NAMES, PUBLISHED.get(draws.theory, ()), strict=False))
    if draws.theory.is_discrete:
        known = {name: (value, 0) for name, value in kaufman(draws.theory).items()}
    scores += [z_score(draws.numbers[name], Measured(value=each[0], error=each[1])) for name, each in known.items()]
    return max(map(abs, scores))


def main(
    row: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ROWS)}; by default all.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Train for this long, in place of each row's time.")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep each study in a folder under this one.")] = None,
    seed: int = 1,
    device: str | None = None,
) -> None:
    """Exit with 1 if a row misses its ESS or its time, is unreliable, or is over 4σ from the reference."""
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    misses = []
    for name in row or ROWS:
        theory, own_minutes, floor = ROWS[name]
        seconds, samples = own_minutes and 60 * (minutes or own_minutes), min(max(800, SITES // theory.volume), 10_000)
        study = scorefield.run_study(
            theory, samples, max_seconds=seconds, seed=seed, device=device, out=out and out / name
        )
        draws, worst = study.diffusion, worst_z(study)
        cells = [
            theory,
            f"{study.training.seconds:,.0f} s",
            f"{samples:,}",
            draws.diagnostics["steps"],
            f"{draws.ess:.2%}",
            f"{study.ess_from_hmc or 0:.2%}",
            f"{worst:.1f}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if study.training.seconds > (seconds or math.inf) or draws.ess < floor or worst > 4 or not study.reliable:
            misses.append(f"Missed at {theory}. {' '.join(study.problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
