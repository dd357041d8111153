"""Schedules, solvers and training choices in the lattice sampler."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield.models.path import noises_from, weigh_noised
from scorefield.parts.ode import ODE_SOLVERS
from scorefield.parts.schedules import SCHEDULES
from scorefield.parts.sde import SDE_SOLVERS
from scorefield.specs.settings import SampleSettings
from tests import exact
from tests.theories import CRITICAL, TINY


@pytest.mark.parametrize(
    "choices", [*({"solver": name} for name in ODE_SOLVERS), *({"schedule": name} for name in SCHEDULES)], ids=str
)
def test_every_flow_is_the_same_map_to_within_the_bias_that_it_states(model, choices):
    fine, ours = (scorefield.sample(model, 256, seed=1, **each) for each in ({"solver": "rk4", "steps": 64}, choices))
    record, difference = ours.header.sampler, ours.summary["log_weight"] - fine.summary["log_weight"]
    assert choices.items() <= record.model_dump().items()
    assert abs(difference.mean()) < record.log_weight_bias + 4 * difference.std() / 16
    assert np.abs(ours.summary["magnetization"] - fine.summary["magnetization"]).max() < 0.05


@pytest.mark.parametrize(
    "choices",
    [
        *({"solver": name} for name in SDE_SOLVERS),
        {"solver": "ddim", "eta": 0.9, "grid": "log"},
        {"solver": "euler", "schedule": "vp", "grid": "uniform"},
    ],
    ids=str,
)
def test_every_path_has_exact_weights(model, choices):
    estimate = scorefield.estimate(scorefield.sample(model, 4000, weights="path", steps=64, seed=1, **choices))
    assert estimate.reliable, estimate.problems
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(estimate).values())) < 4


def test_noised_fields_of_the_theory_give_the_same_free_energy(model, ensemble_file):
    fields = torch.from_numpy(scorefield.read_configurations(ensemble_file)["field"].copy())
    log_weights = weigh_noised(model.diffusion, 32, fields, noises_from(torch.Generator().manual_seed(1), fields.shape))
    ratios = (-log_weights - CRITICAL.volume * REFERENCE[CRITICAL].observables["free_energy_density"].value).exp()
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / len(ratios) ** 0.5


@pytest.mark.parametrize(
    "choices",
    [
        {"schedule": "cosine", "prediction": "v"},
        {"schedule": "edm", "times": "log-normal", "preconditioning": "edm", "weighting": "edm", "prediction": "x0"},
    ],
    ids=["cosine", "edm"],
)
def test_other_training_gives_right_answers_from_its_file(choices, device, tmp_path):
    scorefield.train(TINY[0], updates=300, seed=1, device=device, out=tmp_path / "model.safetensors", **choices)
    model = scorefield.load_model(tmp_path / "model.safetensors", device)
    estimate = scorefield.estimate(scorefield.sample(model, seed=1))
    assert choices.items() <= model.training.recipe.model_dump().items()
    assert estimate.diagnostics["schedule"] == choices["schedule"]
    assert estimate.ess > 0.9
    exact.assert_agrees(estimate, exact.quadrature(TINY[0]))


@pytest.mark.parametrize("default", ["flow", "path"])
def test_a_solver_that_has_one_mode_implies_its_weights(default):
    choices = ({"solver": "rk4"}, {"solver": "ddim", "eta": 0}, {"solver": "ancestral"}, {"solver": "ddim", "eta": 0.1})
    assert [SampleSettings(**each).scheme(default, "ve").mode for each in choices] == ["ode", "ode", "sde", "sde"]
    with pytest.raises(ValidationError, match=r"rk4 solves the ODE \(flow weights\), and not the SDE \(path weights\)"):
        SampleSettings(weights="path", solver="rk4")


def test_a_grid_that_leaps_over_the_whole_flow_has_not_converged():
    wide = scorefield.train(CRITICAL, updates=100, sigma_max=1000, seed=1)
    leaping = scorefield.sample(wide, 200, solver="euler", schedule="edm", grid="uniform", steps=2, seed=1)
    assert not leaping.header.sampler.converged
