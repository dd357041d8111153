"""The seven targets on exact draws from a Gaussian theory, where the score is −x/(G + σ²)."""

from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scorefield import Theory
from scorefield.actions.registry import action_of
from scorefield.models.matching import data_variance
from scorefield.models.target import clipped, score_target
from scorefield.specs.recipe import Recipe, Target
from tests import exact
from tests.theories import CPU, normal

GAUSSIAN = Theory(shape=(4,), kappa=0.3, lambda_=0)
VARIANCES = torch.from_numpy(exact.free_variances(GAUSSIAN))
NOISED = torch.tensor([1.5, -0.7, 0.4, 1.0], dtype=torch.float64)


def targets(modes, noise, sigma, **choices):
    """With the paper's scalar blend."""
    sigma, generator = torch.tensor(sigma, dtype=torch.float64), torch.Generator().manual_seed(1)
    action, fisher = action_of(GAUSSIAN, CPU), 1 / VARIANCES.mean()
    return score_target(action, Recipe(**choices), modes, modes / VARIANCES, noise, sigma, fisher, generator)


def error_given_noised(draws, sigma, **choices):
    """Of each target from the exact score at one fixed x, over exact draws of φ given that x."""
    share = VARIANCES / (VARIANCES + sigma**2)
    modes = share * NOISED + sigma * share.sqrt() * normal(draws, 4)
    return targets(modes, (NOISED - modes) / sigma, sigma, **choices) + NOISED / (VARIANCES + sigma**2)


@pytest.mark.parametrize("sigma", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("target", [name for name in get_args(Target) if not name.startswith("iw-")])
def test_the_conditional_mean_is_the_exact_score(target, sigma):
    errors = error_given_noised(200_000, sigma, target=target)
    assert (errors.mean(0).abs() < 4 * errors.std(0) / len(errors) ** 0.5).all()


@pytest.mark.parametrize("target", ["iw-cvsi", "iw-tsi"])
def test_a_weighted_targets_mean_reaches_the_exact_score_as_its_candidates_grow(target):
    errors = [error_given_noised(500, 1.0, target=target, candidates=count) for count in (1, 16, 4096)]
    biases = [each.mean(0).norm() for each in errors]
    assert biases[0] > 5 * biases[1] > 25 * biases[2]
    assert (errors[-1].mean(0).abs() < 4 * errors[-1].std(0) / 500**0.5).all()


def test_only_cvsi_has_a_bounded_variance_at_both_ends():
    def variance(target, sigma):
        """Tr Cov of the paper's score, which is this one over a."""
        scores = targets(VARIANCES.sqrt() * normal(20_000, 4), normal(20_000, 4, seed=1), sigma, target=target)
        return float(scores.var(0).sum() * (1 + sigma**2))

    precision = float((1 / VARIANCES).sum())
    assert max(variance("cvsi", sigma) for sigma in (1e-3, 0.1, 1.0, 10.0, 1e3)) < 1.05 * precision
    assert variance("d-dsi", 1e-3) == pytest.approx(4e6, rel=0.03)
    assert variance("tsi", 1e3) == pytest.approx(1e6 * precision, rel=0.03)


@given(st.floats(0.01, 100))
def test_the_clipped_blend_is_equation_14_in_the_papers_variables(sigma):
    modes, noise = 30 * normal(50, 4), normal(50, 4, seed=1)
    a, b = (1 + sigma**2) ** -0.5, sigma * (1 + sigma**2) ** -0.5
    c = b**2 / (b**2 + a**2 * VARIANCES.mean())
    tsi, dsi = (score.renorm(2, 0, 70) for score in (-modes / VARIANCES / a, -noise / b))
    torch.testing.assert_close(
        targets(modes, noise, sigma, clip=True) / a, (1 - c) * tsi + c * dsi, rtol=1e-6, atol=1e-6
    )


def test_the_clip_grows_with_a_lattice_beyond_the_papers():
    action = action_of(Theory(shape=(64, 64), kappa=0.2, lambda_=0), CPU)
    assert clipped(action, 100 * normal(1, 64, 64), torch.zeros(())).norm() == pytest.approx(4 * 70)


@pytest.mark.parametrize(("scale", "rounds", "expected"), [(2, 99, 1), (2, 100, 4), (0.1, 100, 0.25), (100, 100, 10)])
def test_the_data_variance_has_its_warm_up_and_bounds(scale, rounds, expected):
    assert data_variance(scale * normal(10_000, 4), rounds) == pytest.approx(expected, rel=0.03)
