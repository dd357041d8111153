"""Polishing and warm starts, against autograd and known answers."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.analysis.weights import effective_share_from_target
from scorefield.kernels.sines import sines_and_cosines
from scorefield.models.path import ReversePath
from scorefield.models.polishing import Polishing
from scorefield.models.prior import TwoHumps, ZeroModePrior
from scorefield.specs.recipe import Recipe
from scorefield.specs.settings import TrainSettings
from tests import exact
from tests.core.test_flow import random_diffusion
from tests.theories import CPU, CRITICAL, TINY, normal, theories

BROKEN = Theory(shape=(8, 8), kappa=0.28, lambda_=0.022)


@pytest.fixture(scope="module")
def polished():
    return scorefield.train(BROKEN, updates=350, score_updates=150, seed=1, device="cpu")


@given(st.floats(-3, 4))
def test_sines_and_cosines_are_right_to_rounding(decades):
    phases = (10**decades * normal(3, 1000)).float().requires_grad_()
    sines, cosines = sines_and_cosines(phases)
    (slopes,) = torch.autograd.grad(sines.sum(), phases)
    for found, expected in ((sines, torch.sin), (cosines, torch.cos), (slopes, torch.cos)):
        assert (found - expected(phases.double())).abs().max() < 2e-7 + 3e-11 * phases.abs().max()


@given(theories, st.floats(-3, 2))
@settings(max_examples=10)
def test_the_pull_back_matches_finite_differences(theory, log_sigma):
    network = random_diffusion(theory).network(torch.tensor([log_sigma], dtype=torch.float64))
    modes, covector, direction = (normal(1, 1, *theory.shape, seed=seed) for seed in range(3))

    def scalar(nudge):
        activations = network.activations(point := modes + nudge * direction)
        return float((covector * network.value(point, activations)).sum() + network.divergence(activations))

    slope = float((network.pull_back(covector, network.activations(modes)) * direction).sum())
    assert slope == pytest.approx((scalar(1e-6) - scalar(-1e-6)) / 2e-6, abs=1e-6, rel=1e-6)


def test_the_force_is_the_gradient_of_the_log_weight_along_the_flow():
    diffusion = random_diffusion(BROKEN, polished=True)
    polishing = Polishing(diffusion, TrainSettings(theory=BROKEN, variable="field"), torch.Generator())
    noise, nudge = normal(8, 8, 8), 1e-5 * normal(8, 8, 8, seed=1)
    (end, force, log_weights), (nudged_end, _, nudged_log_weights) = (
        polishing.follow(each, 12) for each in (noise, noise + nudge)
    )
    expected, found = nudged_log_weights - log_weights, -(force * (nudged_end - end)).sum(1)
    assert (found - expected).norm() < 0.01 * expected.norm()  # both have the error of a dozen steps


@given(st.floats(0, 5), st.floats(0.3, 1.2))
def test_two_humps_become_a_prior_of_the_same_law(centre, width):
    humps, prior = (
        TwoHumps.matching(torch.tensor([centre, 1e-3 + centre], dtype=torch.float64), width**2),
        ZeroModePrior(CPU),
    )
    prior.become(humps)
    quantiles, points = torch.linspace(0.5, 4, 8, dtype=torch.float64), normal(9, 1).requires_grad_()
    law = torch.distributions.Normal(humps.centre, humps.log_width.exp())
    below = (law.cdf(prior(quantiles)[0]) + 1 - law.cdf(-prior(quantiles)[0])) / 2
    torch.testing.assert_close(torch.special.ndtri(below), quantiles, atol=1e-3, rtol=0)
    torch.testing.assert_close(humps.score(points), torch.autograd.grad(humps.log_density(points).sum(), points)[0])


def test_polishing_raises_the_ess_from_both_sides_and_stays_right(polished):
    plain, fields = scorefield.train(BROKEN, updates=350, polish=False, seed=1, device="cpu"), []
    scorefield.run_hmc(BROKEN, 2000, seed=1, device="cpu", on_batch=lambda batch: fields.append(batch.fields))
    estimate = scorefield.estimate(scorefield.sample(polished, seed=1))
    assert estimate.reliable
    assert max(map(abs, REFERENCE[BROKEN].z_scores(estimate).values())) < 4
    assert estimate.ess > max(plain.training.ess, REFERENCE[BROKEN].paper_ess)
    from_hmc = effective_share_from_target(polished.log_weights(np.concatenate(fields)))
    assert from_hmc == pytest.approx(estimate.ess, abs=0.01)


def test_polishing_leaves_the_score_to_the_paths(polished):
    plain = scorefield.train(BROKEN, updates=150, polish=False, seed=1, device="cpu")
    noises = [normal(50, 8, 8, seed=step).float() for step in range(9)]
    assert torch.equal(*(ReversePath(each.diffusion, 8).weigh(iter(noises))[1] for each in (plain, polished)))


def test_a_polished_model_is_right_from_its_file(device, tmp_path):
    scorefield.train(TINY[0], updates=150, score_updates=50, seed=1, device=device, out=tmp_path / "model.safetensors")
    estimate = scorefield.estimate(
        scorefield.sample(scorefield.load_model(tmp_path / "model.safetensors", device), seed=1)
    )
    exact.assert_agrees(estimate, exact.quadrature(TINY[0]))
    assert estimate.ess > 0.95


def test_only_the_default_method_is_polished_unless_asked():
    others = ({"preset": "paper", "network": "spectral"}, {"network": "unet"}, {"target": "tsi"})
    assert [Recipe(**choices).polish for choices in ({}, *others)] == [True, False, False, False]
    with pytest.raises(ValidationError, match="needs the spectral network"):
        Recipe(network="unet", polish=True)


@pytest.mark.parametrize("change", [{"shape": (12, 12)}, {"kappa": 0.275}], ids=["larger", "nearby"])
def test_a_warm_start_is_ahead_of_a_cold_one(polished, change, device):
    def spread(**start):
        model = scorefield.train(
            BROKEN.model_copy(update=change), updates=60, score_updates=40, seed=1, device=device, **start
        )
        assert model.training.init == (BROKEN if start else None)
        return scorefield.sample(model, 500, steps=24, seed=1).summary["log_weight"].std()

    assert spread(init=polished) < spread() / math.sqrt(2)


def test_a_warm_start_needs_the_same_network(model_file):
    with pytest.raises(InputError, match="has channels = 6, and this training has 4"):
        scorefield.train(CRITICAL, init=model_file, channels=4)
