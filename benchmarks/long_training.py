"""Whether a long training ends as well as it ever was. Prints a Markdown table."""

from typing import Annotated

import typer

import scorefield
from scorefield import Progress, Theory

ROWS = {
    "strong": (Theory(shape=(16, 16), kappa=0.3307, lambda_=0.5), 4711),
    "broken": (Theory(shape=(16, 16), kappa=0.28, lambda_=0.022), 12),
    "stronger": (Theory(shape=(12, 12), kappa=0.34, lambda_=1), 13),
    "cubic": (Theory(shape=(6, 6, 6), kappa=0.1875, lambda_=1.1), 14),
}
"""A theory and its seed."""
COLUMNS = ("Theory", "Seed", "Training", "Updates", "Best on the way", "ESS", "From HMC", "Worst z")


def main(
    row: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ROWS)}; by default all.")] = None,
    seconds: float = 900,
    device: str | None = None,
) -> None:
    """Exit with 1 if a study is unreliable or late, or ends over a point below the best ESS that it reported."""
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    misses = []
    for name in row or ROWS:
        theory, seed = ROWS[name]
        reports: list[Progress] = []
        study = scorefield.run_study(
            theory, 20_000, max_seconds=seconds, seed=seed, device=device, on_progress=reports.append
        )
        best, training = max(each.metrics.get("ess", 0) for each in reports), study.training
        shares = (f"{each or 0:.2%}" for each in (best, study.diffusion.ess, study.ess_from_hmc))
        worst = max(map(abs, study.z.values()))
        cells = [theory, seed, f"{training.seconds:.0f} s", f"{training.updates:,}", *shares, f"{worst:.1f}"]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if study.diffusion.ess < best - 0.01 or training.seconds > seconds or not study.reliable:
            misses.append(f"Missed at {theory}. {' '.join(study.problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
