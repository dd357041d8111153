"""How far draws are from a target, and how long they take."""

import math
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from scorefield.experiments.benchmark.targets import Mixture
from scorefield.parts.ode import Score
from scorefield.runtime import seeded_generator
from scorefield.specs.benchmark import Figures

_DIRECTIONS = 32
_FLOOR_SETS = 8
_WARM_CALLS = 3
_VALIDATION_NOISE = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_VALIDATION_POINTS = 256


def sliced_wasserstein(first: Tensor, second: Tensor) -> float:
    """The RMS distance between the sorted projections of two sets (N, 2), on 32 evenly spread directions."""
    angles = torch.arange(_DIRECTIONS).to(first) * math.pi / _DIRECTIONS
    directions = torch.stack([angles.cos(), angles.sin()])
    ours, theirs = ((points @ directions).sort(0).values for points in (first, second))
    return float((ours - theirs).square().mean().sqrt())


def covariance_error(points: Tensor, covariance: Tensor) -> float:
    """Relative, in the Frobenius norm."""
    return float((points.T.cov() - covariance).norm() / covariance.norm())


def distances(points: Tensor, target: Mixture, seed: int) -> Figures:
    """Each floor is the same measure of as many exact draws, as a mean over eight sets of them.

    The distance is from one more such set, and in units of the target's width.
    """
    generator, width = seeded_generator(seed, "reference", points.device), math.sqrt(target.variance)
    reference, *exact = (target.draw(len(points), generator) for _ in range(1 + _FLOOR_SETS))
    return {
        "sliced_wasserstein": sliced_wasserstein(points, reference) / width,
        "sliced_wasserstein_floor": statistics.fmean(sliced_wasserstein(each, reference) for each in exact) / width,
        "covariance_error": covariance_error(points, target.covariance),
        "covariance_error_floor": statistics.fmean(covariance_error(each, target.covariance) for each in exact),
    }


@torch.no_grad()
def excess_denoising_error(score: Score, target: Mixture, seed: int) -> float:
    """The mean square of D − E[φ | x] = σ²(s − s_exact) over the target's variance, averaged over seven levels of σ."""
    generator = seeded_generator(seed, "validation", target.centres.device)
    clean = target.draw(_VALIDATION_POINTS, generator)
    noise = torch.randn(clean.shape, generator=generator, device=clean.device)
    errors = [
        sigma**2 * (score(sigma, clean + sigma * noise) - target.score(sigma, clean + sigma * noise))
        for sigma in _VALIDATION_NOISE
    ]
    return float(torch.stack(errors).square().mean() / target.variance)


def total_variation(tokens: Tensor, probabilities: Tensor) -> float:
    frequencies = tokens.flatten().bincount(minlength=len(probabilities)) / tokens.numel()
    return float((frequencies - probabilities).abs().sum() / 2)


def timed(call: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """The result, and the seconds until its device has it."""
    started = time.perf_counter()
    result = call()
    result.cpu()
    return result, time.perf_counter() - started


def cold_and_warm(call: Callable[[], Tensor]) -> tuple[Tensor, Figures]:
    """The first call's result and time, and the median time of three more."""
    result, cold = timed(call)
    return result, {"cold_seconds": cold, "warm_seconds": statistics.median(timed(call)[1] for _ in range(_WARM_CALLS))}
