"""Precision per second, 1/(error² × seconds), of draws against Markov chains. Prints Markdown."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

import scorefield
from scorefield import Ensemble, Theory
from scorefield.analysis.chains import mean_of
from scorefield.ensemble import Floats

NAMES = ("abs_magnetization", "susceptibility", "abs_susceptibility", "binder_cumulant")
BASELINE_WARM_UP = 3000
BINDER_ERROR = 1e-4


class Row(NamedTuple):
    theory: Theory
    training_seconds: float | None
    samples: int


ROWS = {
    "16": Row(Theory(shape=(16, 16), kappa=0.2705, lambda_=0.022), None, 50_000),
    "64": Row(Theory(shape=(64, 64), kappa=0.2705, lambda_=0.022), 600, 10_000),
    "oblong": Row(Theory(shape=(12, 20), kappa=0.292, lambda_=0.1), None, 30_000),
    "cube": Row(Theory(shape=(6, 6, 6), kappa=0.18, lambda_=0.1), None, 30_000),
    "4d": Row(Theory(shape=(4, 4, 4, 4), kappa=0.132, lambda_=0.05), None, 30_000),
}
"""Nothing was tuned on the last three."""

app = typer.Typer()
Baseline = Annotated[
    Path,
    typer.Argument(
        help="A program `KAPPA LAMBDA N SEED L1 L2 …` that writes N rows of four float64, m first, after 3,000 more."
    ),
]


def by_baseline(program: Path, theory: Theory, sites: int) -> Floats:
    """Its error² × seconds for each of NAMES, with one process to a core, and without its warm-up."""
    rows, cores = sites // theory.volume, len(os.sched_getaffinity(0))

    def run(seed: int) -> Floats:
        arguments = map(str, (program.resolve(), theory.kappa, theory.lambda_, rows, seed, *theory.shape))
        return np.frombuffer(subprocess.run([*arguments], capture_output=True, check=True).stdout)[::4]

    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        chains = list(pool.map(run, range(1, 1 + cores)))
    seconds = (time.perf_counter() - started) * rows / (rows + BASELINE_WARM_UP)
    found = theory.order_parameters(lambda quantity: mean_of([quantity({"magnetization": each}) for each in chains]))
    for each in found.values():
        each.gamma_method()
    return np.array([found[name].dvalue for name in NAMES]) ** 2 * seconds


def by_ours(make: Callable[[int], Ensemble], seeds: int) -> tuple[Floats, Floats, scorefield.Estimate]:
    """Error² × seconds, analysis included; the scatter over seeds, over the errors; and the last estimate."""
    numbers, started = [], time.perf_counter()
    for seed in range(seeds):
        if not (found := scorefield.estimate(make(seed), with_curves=False)).reliable:
            raise SystemExit(f"{found.method} is unreliable at {found.theory}. {' '.join(found.problems)}")
        numbers.append([(found.observables[name].value, found.observables[name].error) for name in NAMES])
    seconds, (values, errors) = (time.perf_counter() - started) / seeds, np.transpose(numbers, (2, 0, 1))
    variances = np.square(errors).mean(0)
    return variances * seconds, np.sqrt(values.var(0, ddof=1) / variances), found


@app.command()
def rates(
    baseline: Baseline,
    row: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ROWS)}; by default all.")] = None,
    models: Annotated[Path, typer.Option(help="Models are kept here, and used again.")] = Path("precision-models"),
    seeds: int = 10,
    seed: int = 1,
) -> None:
    """Each ratio is to the baseline, for the worst of |m|, the susceptibilities and the Binder cumulant."""
    print("| Theory | Training | ESS | Draws | Steps | Worth | Scatter over error | Diffusion | HMC |")
    print("| --- " * 9 + "|")
    for name in row or ROWS:
        theory, seconds, samples = ROWS[name]
        file = models / f"{name}-{seed}.safetensors"
        model = scorefield.train(theory, max_seconds=seconds, seed=seed, out=file, resume=True)
        scorefield.estimate(scorefield.sample(model, 200))  # so that no side pays for imports
        draws, scatter, last = by_ours(lambda seed: scorefield.sample(file, samples, seed=seed), seeds)  # noqa: B023
        chains = by_ours(lambda seed: scorefield.run_hmc(theory, samples, seed=seed), 2)[0]  # noqa: B023
        theirs = by_baseline(baseline, theory, 2**27)
        cells = [
            theory,
            f"{model.training.seconds:.0f} s",
            f"{last.ess:.2%}",
            f"{samples:,}",
            last.diagnostics["steps"],
            f"{(last.equivalent_samples or 0) / samples:.0f}×",
            f"{scatter.min():.1f} to {scatter.max():.1f}",
            *(f"{(theirs / ours).min():.3g}×" for ours in (draws, chains)),
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


@app.command("from-nothing")
def from_nothing(baseline: Baseline, seeds: int = 4) -> None:
    """The whole command `run --until`, in a new process. The first has to compile its loops."""
    theory = ROWS["16"].theory
    theirs = by_baseline(baseline, theory, 2**27)[-1] / BINDER_ERROR**2
    print(f"The baseline takes {theirs:.0f} s.\n\n| Seed | Seconds | Ratio | Updates | Draws | Binder cumulant |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as cache:
        for seed in range(1, 1 + seeds):
            options = ["--theory", theory.model_dump_json(), "--until", f"binder_cumulant={BINDER_ERROR}", "--json"]
            started, command = time.perf_counter(), [sys.executable, "-m", "scorefield_service", "run", *options]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            output = subprocess.run([*command, "--seed", str(seed)], capture_output=True, check=True, env=environment)
            seconds, study = time.perf_counter() - started, scorefield.Study.model_validate_json(output.stdout)
            counts = f"{study.training.updates} | {study.diffusion.samples:,}"
            binder = study.diffusion.observables["binder_cumulant"]
            print(f"| {seed} | {seconds:.1f} | {theirs / seconds:.1f}× | {counts} | {binder} |", flush=True)


@app.command("range")
def range_of_kappa(seconds: float = 120, seed: int = 1) -> None:
    """One 16² model for κ from 0.25 to 0.28, at points that are not those of its training."""
    model = scorefield.train(ROWS["16"].theory, kappa=(0.25, 0.28), max_seconds=seconds, seed=seed)
    points = np.linspace(0.25, 0.28, 8).round(4).tolist()
    found = [scorefield.estimate(scorefield.sample(model, kappa=each, seed=seed), with_curves=False) for each in points]
    print(f"Trained for {model.training.seconds:.0f} s.\n\n| κ | {' | '.join(map(str, points))} |")
    print("| --- " * (1 + len(points)) + "|\n| ESS | " + " | ".join(f"{each.ess:.2%}" for each in found) + " |")
    if problems := [problem for each in found for problem in each.problems]:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    app()
