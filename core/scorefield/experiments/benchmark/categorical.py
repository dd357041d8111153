"""Categorical schedules on one token of four classes, with its exact posterior and with a learned one."""

from typing import Any, get_args

import torch

from scorefield.categorical import CategoricalDiffusion, TokenPerceptron, fit
from scorefield.experiments.benchmark.metrics import cold_and_warm, total_variation
from scorefield.experiments.benchmark.tables import combinations, having, mean, table
from scorefield.runtime import derive_seed, seeded_generator
from scorefield.specs.benchmark import Case, CaseResult, Figures
from scorefield.specs.categorical import TokenSchedule, TokenTimes

_PROBABILITIES = (0.05, 0.15, 0.30, 0.50)
_EXAMPLES, _DRAWS, _WIDTH = 4096, 2048, 32
_WEAK_NOISE = {"rates": (1e-4, 0.1), "allow_prior_mismatch": True}

CASES = [
    *combinations(posterior=["exact"], schedule=get_args(TokenSchedule), steps=(32, 128), start=("uniform", "matched")),
    *combinations(
        posterior=["learned"], schedule=get_args(TokenSchedule), steps=[64], times=get_args(TokenTimes), replica=(0, 1)
    ),
]


def run(case: Case, seed: int, device: torch.device) -> Figures:
    """A schedule that has rates is run once more with weak ones, as a control."""
    seed = derive_seed(seed, f"replica {case.get('replica', 0)}")
    figures = _measure(case, {}, seed, device)
    if case["schedule"] in ("linear", "sigmoid"):
        figures |= {f"weak_{name}": value for name, value in _measure(case, _WEAK_NOISE, seed, device).items()}
    return figures


def _measure(case: Case, noise: dict[str, Any], seed: int, device: torch.device) -> Figures:
    probabilities = torch.tensor(_PROBABILITIES, device=device)
    choices = {
        "classes": len(probabilities),
        "schedule": case["schedule"],
        "times": case.get("times", "uniform"),
    } | noise

    def exact_draws(count: int, generator: torch.Generator) -> torch.Tensor:
        return torch.multinomial(probabilities, count, replacement=True, generator=generator)[:, None]

    if case["posterior"] == "exact":  # of a lone token, the rest of the array says only how common its classes are
        model = CategoricalDiffusion(lambda encoded, _: probabilities.log().expand_as(encoded), **choices)
    else:
        network = TokenPerceptron((1,), len(probabilities), _WIDTH, seeded_generator(seed, "weights")).to(device)
        model, generator = CategoricalDiffusion(network, **choices), seeded_generator(seed, "training", device)
        fit(network, model.loss, exact_draws(_EXAMPLES, generator), generator)

    def draw() -> torch.Tensor:
        generator = seeded_generator(seed, "draws", device)
        if case.get("start") != "matched":
            return model.sample(_DRAWS, (1,), generator, case["steps"])
        end = model.add_noise(exact_draws(_DRAWS, generator), torch.ones(_DRAWS, device=device).double(), generator)
        return model.reverse(end, case["steps"], generator)

    tokens, times = cold_and_warm(draw)
    return times | {
        "terminal_signal": model.terminal_signal,
        "total_variation": total_variation(tokens, probabilities),
        "total_variation_floor": total_variation(
            exact_draws(_DRAWS, seeded_generator(seed, "reference", device)), probabilities
        ),
    }


def summary(results: list[CaseResult]) -> list[str]:
    exact = {}
    for prefix, label in (("", ""), ("weak_", "Weak: ")):
        exact[f"{label}terminal signal".capitalize()] = mean(f"{prefix}terminal_signal", ".3g")
        for start in ("uniform", "matched"):
            exact[f"{label}{start} start".capitalize()] = mean(f"{prefix}total_variation", ".3f", start=start)
    learned = {
        f"{label}{times} times".capitalize(): mean(f"{prefix}total_variation", ".3f", spread=True, times=times)
        for prefix, label in (("", ""), ("weak_", "Weak: "))
        for times in get_args(TokenTimes)
    }
    with_exact, with_learned = having(results, posterior="exact"), having(results, posterior="learned")
    floor, warm = mean("total_variation_floor", ".3f")(with_exact), mean("warm_seconds", ".0f", scale=1000)
    return [
        table(
            f"Total variation with the exact posterior. Exact draws give {floor}.",
            with_exact,
            ("schedule", "steps"),
            exact | {"Warm ms": warm},
        ),
        table(
            "With a learned posterior: mean ± standard deviation of two replicas.",
            with_learned,
            ["schedule"],
            learned | {"Warm ms": warm},
        ),
    ]
