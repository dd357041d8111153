"""The models and ensembles of release 0.1.0 mean what they meant then.

`released.json` holds what that release gave: each ensemble's estimate, and each model's ln q of the first fields of
`hmc-v4.h5`. `draws-v4.h5` was drawn from the polished model, and `paths-v4.h5` from the UNet in 64 steps.
"""

import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest

import scorefield
from tests.released import LOG_DENSITY_TOLERANCE, assert_drawn_from, assert_same_estimate

STORED = Path(__file__).parents[1] / "stored"
RELEASED = json.loads((STORED / "released.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RELEASED["estimates"])
def test_an_ensemble_gives_the_estimate_that_it_gave(name):
    estimate = scorefield.estimate(scorefield.load_ensemble(STORED / name))
    released = copy.deepcopy(RELEASED["estimates"][name])
    if name == "imported-v4.h5":  # Chains this short now get random signs, which changes only these two.
        assert estimate.diagnostics["signs_randomised"]
        del released["unchecked"]["magnetization"], released["unchecked_curves"]["histogram"]
    assert_same_estimate(estimate.model_dump(mode="json"), released)


@pytest.mark.parametrize("name", RELEASED["log_densities"])
def test_a_model_gives_the_density_that_it_gave(name):
    released = RELEASED["log_densities"][name]
    fields = scorefield.read_configurations(STORED / "hmc-v4.h5", stop=len(released))["field"]
    difference = scorefield.load_model(STORED / name, "cpu").log_density(fields) - released
    assert math.sqrt(np.mean(difference**2)) < LOG_DENSITY_TOLERANCE


def test_the_polished_model_gives_its_draws_the_weights_that_were_stored():
    model = scorefield.load_model(STORED / "polished-v3.safetensors", "cpu")
    assert model.training.recipe.polish
    assert_drawn_from(model, scorefield.read_configurations(STORED / "draws-v4.h5"))


def test_the_unet_gives_paths_whose_weights_follow_the_law_of_the_stored_ones():
    """The mean of ln w is ln Z less the divergence of the paths' law from the ideal one, so it depends on the model."""
    stored = scorefield.load_ensemble(STORED / "paths-v4.h5")
    fresh = scorefield.sample(scorefield.load_model(STORED / "unet-v3.safetensors", "cpu"), 1000, steps=64, seed=2)
    assert fresh.header.sampler.weights == stored.header.sampler.weights == "path"
    then, now = (each.summary["log_weight"] for each in (stored, fresh))
    assert abs(now.mean() - then.mean()) < 4 * then.std() * math.sqrt(1 / len(then) + 1 / len(now))
