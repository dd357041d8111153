"""How often estimates are refused, and how often accepted ones lie within 2σ of the reference. Prints Markdown."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import typer

import scorefield
from benchmarks.reference import REFERENCE

CRITICAL = scorefield.Theory(shape=(8, 8), kappa=0.2705, lambda_=0.022)
BROKEN = scorefield.Theory(shape=(8, 8), kappa=0.28, lambda_=0.022)
STRONG = scorefield.Theory(shape=(16, 16), kappa=0.3307, lambda_=0.5)


def groups(samples: int) -> Iterator[tuple[str, scorefield.Theory, Callable[..., scorefield.Ensemble]]]:
    for theory in (CRITICAL, BROKEN, STRONG):
        yield "HMC", theory, partial(scorefield.run_hmc, theory, samples)
    for theory, updates in ((CRITICAL, 20), (CRITICAL, 100), (CRITICAL, 1200), (BROKEN, 100), (STRONG, 400)):
        model = scorefield.train(theory, updates=updates, seed=0)
        yield f"{updates} updates", theory, partial(scorefield.sample, model, samples)


def main(runs: int = 100, samples: int = 2000) -> None:
    """Each group is one sampler on one theory, run with `runs` seeds. Models with few updates are under-trained."""
    print("| Sampler | Theory | ESS | Refused | Within 2σ | Worst z |")
    print("| --- " * 6 + "|")
    for name, theory, run in groups(samples):
        estimates = [scorefield.estimate(run(seed=seed)) for seed in range(runs)]
        accepted = [estimate for estimate in estimates if estimate.reliable]
        z = np.abs([list(REFERENCE[theory].z_scores(estimate).values()) for estimate in accepted])
        coverage = f"{np.mean(z < 2):.1%} | {z.max():.1f}" if accepted else " | "
        ess = np.median([estimate.ess for estimate in estimates])
        print(f"| {name} | {theory} | {ess:.0%} | {runs - len(accepted)} of {runs} | {coverage} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
