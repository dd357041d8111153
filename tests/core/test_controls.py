"""Control variates, against exact answers and against the scatter over seeds."""

import math
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import scorefield
from scorefield import InputError, Theory
from scorefield.analysis import controls as fitting
from scorefield.analysis.controls import Controls
from scorefield.analysis.estimates import z_score
from scorefield.ensemble import CONTROLS, EVEN_CONTROLS, SITE_CONTROLS
from scorefield.models.controls import NoiseControls
from scorefield.models.flow import Flow
from scorefield.models.score import Diffusion
from scorefield.samplers.draws import noise_for
from tests import exact
from tests.core.test_flow import random_diffusion
from tests.theories import CRITICAL, TINY, normal, theories

TILTED = Theory(shape=(2, 2), kappa=0.25, lambda_=0.3, external_field=0.05)


def with_record(ensemble, **changes):
    record = ensemble.header.sampler.model_copy(update=changes)
    return replace(ensemble, header=ensemble.header.model_copy(update={"sampler": record}))


@pytest.fixture(scope="module", params=[TINY[0], TILTED], ids=["symmetric", "tilted"])
def tiny(request):
    return scorefield.train(request.param, updates=500, seed=1, device="cpu")


@pytest.fixture(scope="module")
def draws(model):
    return scorefield.sample(model, 10_000, seed=1)


@given(theories)
@example(Theory(shape=(2,), kappa=0.1, lambda_=0.1))
@settings(max_examples=10)
def test_every_control_and_product_has_the_mean_0(theory):
    stored = NoiseControls(random_diffusion(theory))(normal(20_000, *theory.shape)).numpy()
    of_noise = [factors for factors in fitting._PRODUCTS if max(factors) < SITE_CONTROLS.start]
    products = np.stack([stored[:, list(factors)].prod(1) for factors in of_noise], 1)
    assert stored.shape[1] == SITE_CONTROLS.start
    assert np.all(np.abs(products.mean(0)) <= 4.5 * np.maximum(1, products.std(0)) / math.sqrt(len(stored)))
    assert all(width == 0 or 0.6 < width < 1.5 for width in stored.std(0)[EVEN_CONTROLS.stop :])


def test_the_zero_modes_controls_are_centred_far_below_any_error():
    normals = torch.linspace(-11, 11, 1_000_001, dtype=torch.float64)
    noise = torch.stack([normals, torch.zeros_like(normals)], 1)
    even = NoiseControls(random_diffusion(Theory(shape=(2,), kappa=0.1, lambda_=0.1)))(noise)[:, EVEN_CONTROLS]
    shares = (-normals.square() / 2).softmax(0)
    assert (shares @ even).abs().max() < 1e-7
    torch.testing.assert_close(even.T * shares @ even, torch.eye(len(EVEN_CONTROLS)).double(), atol=1e-5, rtol=0)


@given(st.integers(0, 1000), st.integers(4, 12))
@settings(max_examples=10)
def test_the_factors_are_those_of_leaving_each_draw_out(seed, count):
    stored, values = normal(60, CONTROLS, seed=seed).float().numpy(), normal(60, seed=seed + 1).numpy()
    design = np.stack([np.ones(60), *(stored[:, list(each)].prod(1) for each in fitting._PRODUCTS[:count])], 1)
    ridge, corrected = np.diag([0] + [fitting._RIDGE] * count), []
    for row in range(60):
        others, known = np.delete(design, row, 0), np.delete(values, row)
        corrected.append(
            values[row] - design[row, 1:] @ np.linalg.solve(others.T @ others + ridge, others.T @ known)[1:]
        )
    assert np.mean(Controls(stored, count).factors * values) == pytest.approx(np.mean(corrected), abs=1e-12)


def test_far_smaller_errors_still_cover_the_exact_answers(tiny):
    ensemble = scorefield.sample(tiny, 100_000, seed=1)
    found, plain = (scorefield.estimate(each) for each in (ensemble, with_record(ensemble, has_controls=False)))
    exact.assert_agrees(found, exact.quadrature(tiny.theory))
    assert (found.ess, plain.equivalent_samples) == (plain.ess, None)
    gain = (plain.observables["binder_cumulant"].error / found.observables["binder_cumulant"].error) ** 2
    assert gain >= 0.8 * found.equivalent_samples / found.samples > 20

    kappa = tiny.theory.kappa + 0.01
    exact.assert_agrees(
        scorefield.estimate(ensemble, reweight_to=kappa), exact.quadrature(tiny.theory.at_coupling(kappa))
    )


def test_the_errors_are_the_scatter_over_seeds(tiny):
    """With a few thousand draws of so good a model, the allowances for unseen tails would still widen them."""
    answers = exact.quadrature(tiny.theory)
    estimates = (
        scorefield.estimate(scorefield.sample(tiny, 20_000, seed=seed), with_curves=False) for seed in range(60)
    )
    z = [
        [(each.numbers[name].value - answers[name]) / each.numbers[name].error for name in answers]
        for each in estimates
    ]
    assert np.abs(z).max() < 5
    assert 0.75 < np.sqrt(np.mean(np.square(z))) < 1.2


def test_the_curves_gain_too_and_agree_with_hmc(draws):
    found, plain = (scorefield.estimate(each).curves for each in (draws, with_record(draws, has_controls=False)))
    chains = scorefield.estimate(scorefield.run_hmc(CRITICAL, 20_000, seed=1)).curves
    for ours, without, theirs in zip(found.two_point, plain.two_point, chains.two_point, strict=True):
        assert (ours.error < without.error / 5, abs(z_score(ours, theirs)) < 4) == (True, True)
    assert found.histogram.raw == plain.histogram.raw
    for ours, without in list(zip(found.histogram.reweighted, plain.histogram.reweighted, strict=True))[6:-6]:
        assert abs(ours.value - without.value) / 4 < without.error
        assert ours.error < 0.8 * without.error


def test_the_recorded_bias_bounds_that_of_the_steps_and_of_single_precision(model, draws):
    record, own = draws.header.sampler, model.diffusion
    diffusion = Diffusion.from_weights(own.action, own.architecture, own.state_dict()).double()
    fields, log_weights = Flow(diffusion, 96).weigh(
        noise_for(model.fingerprint, 1, 0, len(draws), "flow", (4, 4)).double()
    )
    sizes, own = fields.mean((1, 2)).abs().numpy(), np.abs(draws.summary["magnetization"])
    for power in (1, 2, 4):
        true = np.average(sizes**power, weights=log_weights.softmax(0).numpy())
        found = np.average(own**power, weights=np.exp(draws.summary["log_weight"] - draws.summary["log_weight"].max()))
        assert abs(found - true) < 2 * record.observable_bias * (sizes**power).std()
    assert record.observable_bias < 1 / math.sqrt(scorefield.estimate(draws).equivalent_samples)


def test_a_bias_that_is_left_widens_the_errors(draws):
    error = scorefield.estimate(with_record(draws, observable_bias=0.003)).observables["phi_squared"].error
    assert error == pytest.approx(0.003 * draws.summary["phi_squared"].std(), rel=0.1)


def test_draws_that_were_picked_by_their_fields_are_refused(draws):
    picked = replace(draws, summary=draws.summary[np.abs(draws.summary["magnetization"]) > 0.2])
    assert any("not a fair sample" in problem for problem in scorefield.estimate(picked).problems)
    assert scorefield.estimate(replace(draws, summary=draws.summary[::3])).reliable


def test_a_file_keeps_the_controls_and_notices_their_loss(model, tmp_path):
    made = scorefield.sample(model, 2000, seed=1, out=(file := tmp_path / "draws.h5"))
    assert scorefield.estimate(file) == scorefield.estimate(made)
    with h5py.File(file, "r+") as stored:
        stored["controls"][100:200] = 0
    with pytest.raises(InputError, match="controls are wiped out"):
        scorefield.estimate(file)


def test_a_histogram_of_few_draws_is_a_density(model):
    for seed in range(10):
        histogram = scorefield.estimate(scorefield.sample(model, 1000, seed=seed)).curves.histogram
        values = np.array([each.value for each in histogram.reweighted])
        assert (values.min() >= 0, values @ np.diff(histogram.edges)) == (True, pytest.approx(1))


def test_reweighting_far_too_far_is_refused_and_uses_no_controls(draws):
    found = scorefield.estimate(draws, reweight_to=0.6)
    assert (found.reliable, found.equivalent_samples) == (False, None)


def test_paths_and_a_few_draws_do_without(model):
    for ensemble in (scorefield.sample(model, 500, weights="path", seed=1), scorefield.sample(model, 250, seed=1)):
        assert scorefield.estimate(ensemble).equivalent_samples is None
