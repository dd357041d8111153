"""Networks, targets and weights as independent choices."""

import math
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.actions.registry import action_of
from scorefield.analysis.estimates import z_score
from scorefield.analysis.weights import effective_share_from_target
from scorefield.models.data import TrainingData
from scorefield.models.score import Diffusion
from scorefield.specs.recipe import Recipe, Target
from scorefield.specs.records import Architecture
from scorefield.specs.settings import TrainSettings
from tests import exact
from tests.theories import CPU, CRITICAL, FREE, TINY, normal

SMALL = {"channels": 4, "batch_size": 32, "buffer_size": 32}


def random_unet(shape):
    architecture = Architecture(network="unet", channels=3, sigma_min=0.01, sigma_max=20)
    action = action_of(Theory(shape=shape, kappa=0.1, lambda_=0.1), CPU)
    unet = Diffusion(action, architecture, torch.Generator().manual_seed(0)).network.double().requires_grad_(False)
    for number, parameter in enumerate(unet.parameters()):
        parameter += 0.1 * normal(*parameter.shape, seed=number)
    return unet(torch.zeros(1, dtype=torch.float64)), action.lattice


def free_energy(model, samples, **options):
    estimate = scorefield.estimate(scorefield.sample(model, samples, seed=1, **options))
    assert estimate.reliable, estimate.problems
    return estimate.observables["free_energy_density"]


@settings(max_examples=10)
@given(st.lists(st.integers(2, 9), min_size=1, max_size=3).filter(lambda shape: math.prod(shape) <= 40))
def test_the_unet_is_odd_and_its_divergence_matches_finite_differences(shape):
    (unet, lattice), modes = random_unet(shape), normal(1, 2, *shape)
    value, divergence = unet.with_divergence(modes)
    torch.testing.assert_close(unet(-modes), -value)
    nudges = 1e-6 * torch.eye(lattice.volume, dtype=torch.float64).reshape(1, -1, *shape)
    slopes = (unet(modes[:, 1:] + nudges) - unet(modes[:, 1:] - nudges)).reshape(lattice.volume, -1) / 2e-6
    assert divergence[0, 1].item() == pytest.approx(slopes.trace().item(), abs=1e-6)


def test_the_unet_wraps_around_the_lattice():
    (unet, lattice), fields = random_unet((8, 8)), normal(1, 1, 8, 8)

    def on_sites(values):
        return lattice.transform(unet(lattice.transform(values)))

    torch.testing.assert_close(on_sites(fields.roll((2, 6), (2, 3))), on_sites(fields).roll((2, 6), (2, 3)))


def test_given_choices_override_the_preset_and_survive_a_round_trip():
    paper = TrainSettings(theory=CRITICAL, preset="paper").recipe
    assert (paper.network, paper.blend, paper.clip, paper.buffer, paper.fit_prior) == (
        "unet",
        "scalar",
        True,
        "sde",
        False,
    )
    assert [Recipe(preset="paper", target=target).clip for target in ("d-dsi", "tsi", "iw-tsi")] == [False, False, True]
    mixed = Recipe(preset="paper", network="spectral", clip=False)
    assert (mixed.channels, mixed.blend, mixed.clip) == (Recipe().channels, "scalar", False)
    assert Recipe.model_validate_json(mixed.model_dump_json()) == mixed


def test_what_makes_no_sense_is_refused(ensemble_file):
    with pytest.raises(InputError, match="trains on an ensemble"):
        scorefield.train(CRITICAL, target="d-dsi")
    with pytest.raises(InputError, match="would ignore the ensemble"):
        scorefield.train(CRITICAL, ensemble=ensemble_file)
    with pytest.raises(InputError, match="cannot train a model of 2×2"):
        scorefield.train(TINY[0], target="d-dsi", ensemble=ensemble_file)
    with pytest.raises(ValidationError, match="three dimensions"):
        scorefield.train(FREE[-1], preset="paper")


@pytest.mark.parametrize("target", get_args(Target))
def test_every_target_teaches_both_networks(target, device, tmp_path):
    options = {"target": target, "seed": 1, "device": device}
    if target.startswith("d-"):
        options["ensemble"] = scorefield.run_hmc(TINY[0], 2000, seed=1, out=tmp_path / "hmc.h5").path
    if target.startswith("iw-"):  # which are right only where some candidates come near the theory
        options |= {"candidates": 1024, "sigma_max": 2}
    updates = 240 if target == "d-tsi" else 80
    if target in ("tsi", "d-tsi"):  # whose noise grows as σ², and drowns what is learned in so few small batches
        options["sigma_max"] = 2

    def mean_log_weight(**choices):
        """ln Z less the divergence of the model's paths from the theory's."""
        model = scorefield.train(TINY[0], **options, **choices)
        return scorefield.sample(model, 4000, weights="path", steps=16, seed=1).summary["log_weight"].mean()

    for network in ({"batch_size": 64}, {"network": "unet", **SMALL}):
        assert mean_log_weight(updates=updates, **network) > mean_log_weight(updates=1, **network), network


def test_weighted_data_are_drawn_by_their_weights(tmp_path):
    poor = scorefield.train(CRITICAL, updates=10, polish=False, seed=1)
    ensemble = scorefield.sample(poor, 4000, seed=1, out=tmp_path / "draws.h5")
    fields = TrainingData(ensemble.path, TrainSettings(theory=CRITICAL)).draw(8000, torch.Generator().manual_seed(1))
    squares = fields.double().square().mean((1, 2))
    weighted = np.average(ensemble.summary["phi_squared"], weights=np.exp(ensemble.summary["log_weight"]))
    error = float(squares.std()) / 8000**0.5
    assert abs(squares.mean() - weighted) < 4 * error < abs(ensemble.summary["phi_squared"].mean() - weighted)


@pytest.mark.parametrize("steps", [4, 16, None])
def test_path_weights_give_the_flows_free_energy_with_any_steps(model, steps):
    by_path = free_energy(model, 20_000, weights="path", steps=steps)
    assert abs(z_score(by_path, free_energy(model, 20_000))) < 4
    assert abs(z_score(by_path, REFERENCE[CRITICAL].observables["free_energy_density"])) < 4


def test_one_step_of_a_path_is_exact_in_a_free_theory():
    untrained = scorefield.train(FREE[1], updates=1, seed=1)
    estimate = scorefield.estimate(scorefield.sample(untrained, 2000, weights="path", steps=1, seed=1))
    exact.assert_agrees(estimate, exact.free_field(FREE[1]))
    assert estimate.ess > 0.99


def test_too_few_given_steps_of_the_flow_are_a_named_problem(model):
    estimate = scorefield.estimate(scorefield.sample(model, steps=2, seed=1))
    assert "has not converged in 2 steps" in estimate.problems[0]


def test_the_papers_method_is_right_by_both_weights_and_from_its_file(device, tmp_path):
    theory, file = TINY[0], tmp_path / "model.safetensors"
    scorefield.train(theory, preset="paper", updates=200, **SMALL, seed=1, device=device, out=file)
    model, fields = scorefield.load_model(file, device), []
    by_default, by_flow = (
        scorefield.estimate(scorefield.sample(model, 3000, weights=weights, seed=1)) for weights in (None, "flow")
    )
    assert (by_default.diagnostics["weights"], by_flow.diagnostics["weights"]) == ("path", "flow")
    for estimate in (by_default, by_flow):
        exact.assert_agrees(estimate, exact.quadrature(theory))
    scorefield.run_hmc(theory, 2000, seed=1, on_batch=lambda batch: fields.append(batch.fields))
    from_hmc = effective_share_from_target(model.log_weights(np.concatenate(fields)))
    assert from_hmc == pytest.approx(by_default.ess, abs=0.05)
