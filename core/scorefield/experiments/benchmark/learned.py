"""Training choices on the mixture, with one small network and one sampler for all."""

import math
from typing import get_args

import torch
from torch import Tensor, nn

from scorefield.experiments.benchmark import targets
from scorefield.experiments.benchmark.metrics import excess_denoising_error, timed
from scorefield.experiments.benchmark.oracle import judge_draws
from scorefield.experiments.benchmark.tables import combinations, grouped, mean, table
from scorefield.parts.learning import fit, perceptron
from scorefield.parts.objective import squared_error, training_noise
from scorefield.parts.preconditioning import Preconditioning
from scorefield.runtime import derive_seed, seeded_generator
from scorefield.specs.benchmark import Case, CaseResult, Figures
from scorefield.specs.parts import Objective, Prediction, Times

_EXAMPLES, _DRAWS = 4096, 512
_WIDTH, _FREQUENCIES = 32, 8
_POINT_GAIN = 3
"""Gives the two coordinates the same say as all the features of the noise."""
_SAMPLER = {"mode": "ode", "solver": "heun", "grid": "karras", "points": 64}

CASES = [
    case
    for case in combinations(
        schedule=targets.NOISE_RANGES, times=get_args(Times), prediction=get_args(Prediction), replica=(0, 1)
    )
    if case["times"] != "log-normal" or case["schedule"] == "edm"
]


class PlaneDenoiser(nn.Module):
    """A perceptron of the whitened point and of Fourier features of ¼ ln σ."""

    def __init__(self, objective: Objective, variance: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self._objective, self._preconditioning = objective, Preconditioning(objective.preconditioning, variance.float())
        self.layers = perceptron(2 + 2 * _FREQUENCIES, _WIDTH, 2, 1.0, generator, gain=math.sqrt(6)).to(variance.device)

    def forward(self, noised: Tensor, sigma: Tensor) -> Tensor:
        """The score of points (N, 2) at σ (N, 1)."""
        phases = sigma.log() / 4 * (math.pi / 4 * torch.arange(1, _FREQUENCIES + 1, device=sigma.device))
        return self._preconditioning.score(
            lambda whitened: self.layers(torch.cat([_POINT_GAIN * whitened, phases.sin(), phases.cos()], 1)),
            noised,
            sigma,
        )

    def score(self, sigma: float, noised: Tensor) -> Tensor:
        score: Tensor = self(noised.float(), torch.full((len(noised), 1), sigma, device=noised.device))
        return score

    def loss(self, points: Tensor, generator: torch.Generator) -> Tensor:
        sigma_min, sigma_max = targets.NOISE_RANGES[self._objective.schedule]
        sigma = training_noise(self._objective, sigma_min, sigma_max, len(points), generator)[:, None]
        noise = torch.randn(points.shape, generator=generator, device=points.device)
        error = self(points + sigma * noise, sigma) + noise / sigma
        return squared_error(self._objective, error, sigma, self._preconditioning.variances).mean()


def run(case: Case, seed: int, device: torch.device) -> Figures:
    """Cases of one replica share their initial weights, data, batches and noise."""
    seed, target = derive_seed(seed, f"replica {case['replica']}"), targets.target("mixture", device)
    choices = {name: case[name] for name in ("schedule", "times", "prediction")}
    objective = Objective(**choices, weighting="edm", preconditioning="edm")
    model = PlaneDenoiser(objective, target.variance, seeded_generator(seed, "weights"))
    generator = seeded_generator(seed, "training", device)
    losses, seconds = timed(lambda: fit(model, model.loss, target.draw(_EXAMPLES, generator).float(), generator))
    return judge_draws(model.score, target, case | _SAMPLER, _DRAWS, seed) | {
        "excess_denoising_error": excess_denoising_error(model.score, target, seed),
        "last_loss": float(losses[-1]),
        "training_seconds": seconds,
    }


def summary(results: list[CaseResult]) -> list[str]:
    paired = grouped(results, ("schedule", "times", "replica")).values()
    distances = [[each.figures["sliced_wasserstein"] for each in group] for group in paired]
    columns = {
        "Sliced Wasserstein": mean("sliced_wasserstein", ".3f", spread=True, prediction="x0"),
        "Covariance error": mean("covariance_error", ".1%", prediction="x0"),
        "Excess denoising error": mean("excess_denoising_error", ".4f", prediction="x0"),
        "Cold ms": mean("cold_seconds", ".0f", scale=1000),
        "Warm ms": mean("warm_seconds", ".0f", scale=1000),
    }
    floors = mean("sliced_wasserstein_floor", ".3f")(results), mean("covariance_error_floor", ".1%")(results)
    title = "Mean ± standard deviation of two replicas that predict x₀. Exact draws give {} and {}.".format(*floors)
    return [
        table(title, results, ("schedule", "times"), columns),
        f"Predicting ε or v changes a distance by at most {max(max(each) - min(each) for each in distances):.1g}.",
    ]
