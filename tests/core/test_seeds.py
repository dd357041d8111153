"""One seed gives independent noise to runs that differ, and the same noise to runs that do not."""

import numpy as np
import pytest

import scorefield
from tests.theories import CRITICAL

NEARBY = CRITICAL.model_copy(update={"kappa": 0.271})
SAMPLES = 1200


def correlation(first, second):
    """Of m, configuration by configuration, in units of what independent runs would show."""
    return np.corrcoef(*(each.summary["magnetization"][:SAMPLES] for each in (first, second)))[0, 1] * SAMPLES**0.5


@pytest.mark.parametrize("theory", [CRITICAL, NEARBY], ids=["same theory", "nearby"])
def test_two_models_get_independent_noise(model, theory):
    other = scorefield.train(theory, updates=50, seed=1, device="cpu")
    assert abs(correlation(*(scorefield.sample(each, SAMPLES, seed=1) for each in (model, other)))) < 4


@pytest.mark.parametrize("other", [{"weights": "flow"}, {"weights": "path", "steps": 17}])
def test_a_path_shares_no_noise_with_the_flow_or_with_another_path(model, other):
    path = scorefield.sample(model, SAMPLES, weights="path", steps=16, seed=1)
    assert abs(correlation(path, scorefield.sample(model, SAMPLES, seed=1, **other))) < 4


@pytest.mark.parametrize("other", [{"theory": NEARBY}, {"samples": SAMPLES + 100}, {"thinning": 1}])
def test_hmc_runs_that_differ_get_independent_noise(other):
    settings = {"theory": CRITICAL, "samples": SAMPLES, "chains": 6, "seed": 1}
    assert abs(correlation(scorefield.run_hmc(**settings), scorefield.run_hmc(**settings | other))) < 4


def test_a_chain_from_a_model_shares_no_warm_up_with_hmc_and_records_the_given_seed(model):
    chain, hmc = scorefield.run_chain(model, 40, seed=1), scorefield.run_hmc(CRITICAL, 40, seed=1)
    assert chain.header.sampler.step_size != hmc.header.sampler.step_size
    assert chain.header.seed == 1


def test_a_model_has_the_same_noise_from_its_file(model, model_file):
    loaded = scorefield.load_model(model_file, "cpu")
    assert np.array_equal(*(scorefield.sample(each, 50, seed=1).summary for each in (model, loaded)))
