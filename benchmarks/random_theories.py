"""Default studies of theories that nothing was tuned on. Prints a Markdown table."""

import math
from typing import Annotated

import numpy as np
import typer

import scorefield
from scorefield import Theory
from scorefield.analysis.checks import LARGEST_Z

MOST_SITES = 1024
ISING_OVER_MEAN_FIELD = (2.5, 1.76, 1.33, 1.2)
"""The critical κ over that of mean-field theory, by dimension. On a ring it is where ξ is about three sites."""
LEAST_RELIABLE = 0.9


def random_theory(seed: int) -> Theory:
    """Any shape, λ from 0.001 to 100 or ∞, and κ from 0.7 to 1.25 times roughly the critical one."""
    random = np.random.default_rng(seed)
    dimensions, log_volume = 1 + seed % 4, random.uniform(math.log(30), math.log(MOST_SITES))
    while math.prod(shape := _random_shape(random, dimensions, log_volume)) > MOST_SITES:
        pass
    lambda_ = math.inf if random.random() < 0.2 else float(f"{10 ** random.uniform(-3, 2):.2g}")
    values, finite = np.linspace(-8, 8, 16_001), min(lambda_, 1000)
    variance = np.average(values**2, weights=np.exp(-(values**2) - finite * (values**2 - 1) ** 2))
    critical = (1 + (ISING_OVER_MEAN_FIELD[dimensions - 1] - 1) * finite / (finite + 0.5)) / (4 * dimensions * variance)
    return Theory(shape=shape, kappa=round(critical * random.uniform(0.7, 1.25), 4), lambda_=lambda_)


def _random_shape(random: np.random.Generator, dimensions: int, log_volume: float) -> tuple[int, ...]:
    return tuple(max(2, round(math.exp(share * log_volume))) for share in random.dirichlet([6] * dimensions))


def main(
    first: Annotated[int, typer.Option(help="The seed of the first theory.")] = 0,
    count: int = 30,
    device: str | None = None,
) -> None:
    """Exit with 1 if over a tenth are unreliable, or if the two samplers pass their own checks and disagree."""
    print("| Theory | Variable | Training | ESS | From HMC | Worst z | Problems |\n" + "| --- " * 7 + "|")
    reliable = wrong = 0
    for seed in range(first, first + count):
        study = scorefield.run_study(theory := random_theory(seed), seed=seed, device=device)
        training, worst = study.training, max(map(abs, study.z.values()), default=0)
        shares = f"{study.diffusion.ess:.2%} | {study.ess_from_hmc or 0:.2%}"
        cells = [theory, training.recipe.variable, f"{training.seconds:.0f} s", shares, f"{worst:.1f}"]
        print(f"| {' | '.join(map(str, cells))} | {' '.join(study.problems)} |", flush=True)
        reliable += study.reliable
        wrong += study.diffusion.reliable and study.hmc.reliable and worst > LARGEST_Z
    print(f"\n{reliable} of {count} are reliable, and {wrong} wrong.")
    raise SystemExit(wrong > 0 or reliable < LEAST_RELIABLE * count)


if __name__ == "__main__":
    typer.run(main)
