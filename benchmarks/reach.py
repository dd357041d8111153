"""How good a model gets with no setting but its time, against independent values. Prints a Markdown table."""

from pathlib import Path
from typing import Annotated

import typer

import scorefield
from benchmarks.reference import REFERENCE

ROWS = {
    "16": (scorefield.Theory(shape=(16, 16), kappa=0.2705, lambda_=0.022), 5, 0.97),
    "broken": (scorefield.Theory(shape=(16, 16), kappa=0.28, lambda_=0.022), 5, 0.92),
    "strong": (scorefield.Theory(shape=(16, 16), kappa=0.3307, lambda_=0.5), 15, 0.60),
    "32": (scorefield.Theory(shape=(32, 32), kappa=0.2705, lambda_=0.022), 10, 0.88),
    "64": (scorefield.Theory(shape=(64, 64), kappa=0.2705, lambda_=0.022), 45, 0.50),
}
"""A theory, its minutes of training, and the least ESS that is promised."""
COLUMNS = ("Theory", "Training", "Draws", "ESS", "From HMC", "Worst z")


def main(
    row: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ROWS)}; by default all.")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep each study in a folder under this one.")] = None,
    seed: int = 1,
    device: str | None = None,
) -> None:
    """Exit with 1 if a row misses its ESS or its time, is unreliable, or is over 4σ from the reference."""
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    misses = []
    for name in row or ROWS:
        theory, minutes, floor = ROWS[name]
        samples = 5000 if theory.volume >= 64**2 else 20_000
        study = scorefield.run_study(
            theory, samples, max_seconds=60 * minutes, seed=seed, device=device, out=out and out / name
        )
        draws = study.diffusion
        worst = max(abs(z) for side in (draws, study.hmc) for z in REFERENCE[theory].z_scores(side).values())
        cells = [
            theory,
            f"{study.training.seconds:,.0f} s",
            f"{samples:,}",
            f"{draws.ess:.2%}",
            f"{study.ess_from_hmc or 0:.2%}",
            f"{worst:.1f}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if study.training.seconds > 60 * minutes or draws.ess < floor or worst > 4 or not study.reliable:
            misses.append(f"Missed at {theory}. {' '.join(study.problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
