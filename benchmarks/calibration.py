"""How often estimates are refused, and how often accepted ones lie within 2σ of the truth. Prints Markdown."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Annotated

import numpy as np
import torch
import typer
from scipy.stats import binom

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import CustomTheory, Ensemble, Measured, Theory
from scorefield.analysis.estimates import z_score
from scorefield.models.flow import Flow
from scorefield.samplers.draws import noise_for

Numbers = dict[str, Measured]
RUNS_PER_MODEL = 50
TRUTH_SAMPLES = 400_000


def sine_gordon(phi: torch.Tensor) -> torch.Tensor:
    """With a mass term, and unequal axes."""
    kinetic = (phi.roll(1, 1) - phi) ** 2 / 2 + (phi.roll(1, 2) - phi) ** 2 / 4
    return (kinetic + 0.1 * phi**2 - 0.5 * (2 * phi).cos()).sum((1, 2))


def square(extent: int, kappa: float, lambda_: float = 0.022) -> Theory:
    return Theory(shape=(extent, extent), kappa=kappa, lambda_=lambda_)


CRITICAL, BROKEN, STRONG = square(8, 0.2705), square(8, 0.28), square(16, 0.3307, 0.5)
NEARLY_FREE = square(16, 0.25)
"""Its weights are so even that single precision limits the free energy of a long run."""
IN_A_FIELD = Theory(shape=(8, 8), kappa=0.275, lambda_=0.022, external_field=0.01)
STRONG_8, DEEP = square(8, 0.3307, 0.5), square(8, 0.3)
WELLS, ISING = square(8, 0.25, 5), square(8, 0.22, math.inf)
"""Their models learn the auxiliary field."""
TWO_COMPONENTS = Theory(shape=(8, 8), kappa=0.55, lambda_=1, components=2)
SINE_GORDON = CustomTheory((6, 8), sine_gordon)


@dataclass(frozen=True)
class Group:
    """One way to estimate one theory. `run` gives no numbers if it is refused."""

    name: str
    theory: Theory
    samples: int
    run: Callable[[int, int], Numbers]
    truth: Callable[[], Numbers]
    is_default: bool = False


def accepted(ensemble: Ensemble, kappa: float | None = None) -> Numbers:
    return scorefield.estimate(ensemble, reweight_to=kappa, with_curves=False).observables


def checked(ensemble: Ensemble) -> Numbers:
    """A long run stands for the truth only if it agrees with an independent, coarser answer: the reference, or HMC."""
    theory, estimate = ensemble.header.theory, scorefield.estimate(ensemble, with_curves=False)
    if theory in REFERENCE:
        scores = REFERENCE[theory].z_scores(estimate).values()
    else:
        chains = scorefield.estimate(scorefield.run_hmc(theory, 100_000, seed=2), with_curves=False).observables
        scores = {name: z_score(each, estimate.numbers[name]) for name, each in chains.items()}.values()
    if not estimate.reliable or max(map(abs, scores)) > 4:
        raise SystemExit(f"The long run is no truth: {estimate}")
    return estimate.observables | ({"magnetization": Measured(value=0, error=0)} if theory.is_symmetric else {})


@cache
def truth_by_hmc(theory: Theory) -> Numbers:
    return checked(scorefield.run_hmc(theory, TRUTH_SAMPLES, seed=1))


@cache
def truth_by_draws(theory: Theory) -> Numbers:
    """No chain is precise enough for draws with controls. This model is none of those that are judged."""
    model = scorefield.train(theory, updates=3000, seed=1)
    truth = checked(scorefield.sample(model, TRUTH_SAMPLES, seed=1))
    return truth | {"free_energy_density": free_energy_past_rounding(model)} if theory == NEARLY_FREE else truth


def free_energy_past_rounding(model: scorefield.Model) -> Measured:
    """In double precision, and in four times the usual steps."""
    flow, theory, size = Flow(model.diffusion.double(), 64), model.theory, 1000
    noises = (
        noise_for("truth", 1, start, start + size, "flow", theory.shape) for start in range(0, TRUTH_SAMPLES // 4, size)
    )
    log_weights = torch.cat([flow.weigh(noise.to(model.diffusion.variances))[1] for noise in noises])
    log_z = float(log_weights.logsumexp(0)) - math.log(len(log_weights))
    error = float((log_weights - log_z).exp().std()) / math.sqrt(len(log_weights))
    return Measured(value=-log_z / theory.volume, error=error / theory.volume)


@lru_cache(4)
def trained(theory: Theory, updates: int | None, seed: int) -> scorefield.Model:
    return scorefield.train(theory, updates=updates, seed=seed)


def by_hmc(theory: Theory, samples: int, sampled_at: float | None = None) -> Group:
    def run(samples: int, seed: int) -> Numbers:
        sampled = theory.at_coupling(sampled_at or theory.coupling_value)
        return accepted(scorefield.run_hmc(sampled, samples, seed=seed), theory.coupling_value)

    name = f"HMC at κ = {sampled_at}, reweighted" if sampled_at else "HMC"
    return Group(name, theory, samples, run, partial(truth_by_hmc, theory), samples == 10_000 and not sampled_at)


def by_model(theory: Theory, updates: int | None, samples: int, with_hmc: bool | None = None) -> Group:
    """Draws or, if `with_hmc` is given, a Markov chain."""
    sampler = scorefield.sample if with_hmc is None else partial(scorefield.run_chain, hmc=with_hmc)

    def run(samples: int, seed: int) -> Numbers:
        return accepted(sampler(trained(theory, updates, seed - seed % RUNS_PER_MODEL), samples, seed=seed))

    name = {None: "Draws", True: "Chain with HMC", False: "Chain without HMC"}[with_hmc]
    truth = partial(truth_by_draws if with_hmc is None else truth_by_hmc, theory)
    return Group(f"{name}, {updates or 'default'} updates", theory, samples, run, truth, updates is None)


def crossing(samples: int, seed: int) -> Numbers:
    scan = scorefield.run_scan((4, 8), (0.26, 0.276), 0.022, samples, seed=seed)
    found = scan.crossings if scan.reliable else []
    return {name: getattr(each, name) for each in found for name in ("kappa", "binder_cumulant")}


def groups() -> Iterator[Group]:
    papers = [square(extent, kappa) for extent, kappa in itertools.product((4, 8, 16), (0.25, 0.2705, 0.28))]
    for theory in (*papers, TWO_COMPONENTS, SINE_GORDON):
        yield by_hmc(theory, 10_000)
    yield by_hmc(STRONG, 2000)
    yield by_hmc(CRITICAL, 10_000, sampled_at=0.2672)
    defaults = (CRITICAL, BROKEN, DEEP, STRONG_8, WELLS, ISING, IN_A_FIELD, square(16, 0.2705), square(16, 0.28))
    for theory, samples in itertools.product((*defaults, NEARLY_FREE, TWO_COMPONENTS, SINE_GORDON), (500, 10_000)):
        yield by_model(theory, None, samples)
    poor = ((CRITICAL, 20), (CRITICAL, 100), (BROKEN, 150), (STRONG_8, 250), (ISING, 150), (IN_A_FIELD, 100))
    for theory, updates in poor:
        yield from (by_model(theory, updates, samples) for samples in (500, 10_000))
    yield by_model(CRITICAL, 20, 2000, with_hmc=True)
    yield by_model(STRONG, 150, 2000, with_hmc=True)
    yield by_model(CRITICAL, 100, 2000, with_hmc=False)
    yield Group("Crossing with 4×4, by HMC", CRITICAL, 4000, crossing, partial(crossing, TRUTH_SAMPLES // 2, 1))


def judge(group: Group, seeds: range) -> tuple[list[str], bool]:
    """The cells of its row, and whether it passes. A run's numbers are correlated, so the interval counts runs."""
    results = [numbers for seed in seeds if (numbers := group.run(group.samples, seed))]
    refused = len(seeds) - len(results)
    cells = [group.name, str(group.theory), f"{group.samples:,}", f"{refused} of {len(seeds)}"]
    passed = not group.is_default or refused <= 0.02 * len(seeds)
    if not results:
        return [*cells, "", "", "", ""], passed
    truth = group.truth()
    pairs = [(value, truth[name]) for numbers in results for name, value in numbers.items()]
    z = np.abs([z_score(*pair) for pair in pairs])
    coarseness = max(
        exact.error / np.median([numbers[name].error for numbers in results if name in numbers])
        for name, exact in truth.items()
    )
    within, (low, high) = np.mean(z < 2), np.divide(binom.interval(0.999, len(results), 0.954), len(results))
    cells += [f"{within:.1%}", f"{low:.0%} to {high:.0%}", f"{z.max():.1f}", f"{coarseness:.2f}"]
    return cells, passed and low <= within <= high and z.max() < 5 and coarseness <= 1 / 3


def main(
    runs: int = 100,
    first_seed: Annotated[int, typer.Option(help="Checks and errors were tuned on lower seeds.")] = 7000,
    only: Annotated[
        str, typer.Option(help="A regular expression for the sampler and theory of the groups to run.")
    ] = "",
) -> None:
    """Exit with 1 if a group misses."""
    print("| Sampler | Theory | Samples | Refused | Within 2σ | Allowed | Worst z | Truth's error |")
    print("| --- " * 8 + "|")
    misses = []
    for group in groups():
        if re.search(only, f"{group.name} {group.theory}"):
            cells, passed = judge(group, range(first_seed, first_seed + runs))
            print(f"| {' | '.join(cells)} |", flush=True)
            misses += [] if passed else [f"{group.name} at {group.theory}"]
    if misses:
        raise SystemExit(f"Missed: {'; '.join(misses)}.")


if __name__ == "__main__":
    typer.run(main)
