"""Training times, predictions and preconditioning, against their definitions."""

from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from scorefield.parts.objective import squared_error, training_noise
from scorefield.parts.ode import velocity_of
from scorefield.parts.preconditioning import Preconditioning
from scorefield.parts.schedules import SCHEDULES
from scorefield.specs.parts import Objective, Prediction
from tests.theories import normal

VARIANCES = torch.tensor([0.3, 1.0, 40.0], dtype=torch.float64)
sigmas = st.floats(0.01, 100).map(lambda sigma: torch.tensor(sigma, dtype=torch.float64))


def noise_levels(count=1000, **choices):
    return training_noise(Objective(**choices), 1e-4, 100, count, torch.Generator().manual_seed(1)).double()


def assert_stratified(values, law):
    assert stats.kstest(values, law.cdf).statistic < 1.01 / len(values)


@given(sigmas)
def test_each_prediction_has_its_plain_error_and_all_have_one_loss_under_matching_weights(sigma):
    clean, noise, score = VARIANCES.sqrt() * normal(5, 3), normal(5, 3, seed=1), normal(5, 3, seed=2)
    noised, score_error = clean + sigma * noise, score + noise / sigma

    def quantities(x0):
        epsilon, angle = (noised - x0) / sigma, (sigma / VARIANCES.sqrt()).atan()
        return {"x0": x0, "epsilon": epsilon, "v": angle.cos() * epsilon - angle.sin() * x0 / VARIANCES.sqrt()}

    true, predicted = quantities(clean), quantities(noised + sigma**2 * score)
    karras = (sigma**2 + VARIANCES) / (sigma**2 * VARIANCES) * (predicted["x0"] - clean).square()
    for name in get_args(Prediction):
        plain, matched = (
            squared_error(Objective(prediction=name, weighting=weighting), score_error, sigma, VARIANCES)
            for weighting in ("none", "edm")
        )
        torch.testing.assert_close(plain, (predicted[name] - true[name]).square())
        torch.testing.assert_close(matched, karras)


@given(sigmas)
def test_edm_preconditioning_is_karrass_denoiser(sigma):
    noised, total = normal(5, 3), sigma**2 + VARIANCES
    denoised = VARIANCES / total * noised + sigma * (VARIANCES / total).sqrt() * (noised / total.sqrt()).sin()
    torch.testing.assert_close(
        noised + sigma**2 * Preconditioning("edm", VARIANCES).score(torch.sin, noised, sigma), denoised
    )


@given(st.sampled_from(["score", "edm"]), sigmas)
def test_the_flows_velocity_is_that_of_the_score(kind, sigma):
    preconditioning, whitened = Preconditioning(kind, VARIANCES), normal(5, 3)
    velocity = velocity_of(lambda at, noised: preconditioning.score(torch.sin, noised, at), VARIANCES)
    torch.testing.assert_close(
        velocity(float(sigma), whitened)[0], preconditioning.velocity_factor(sigma) * whitened.sin()
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_kind_of_time_has_its_law(schedule):
    first, last = SCHEDULES[schedule].time(torch.tensor([1e-4, 100], dtype=torch.float64))
    assert_stratified(
        SCHEDULES[schedule].time(noise_levels(schedule=schedule, times="uniform")), stats.uniform(first, last - first)
    )
    assert_stratified(noise_levels(schedule=schedule, times="log-snr"), stats.loguniform(1e-4, 100))
    assert_stratified(noise_levels(schedule=schedule, times="log-normal-sigma").log(), stats.norm(-1.2, 1.2))


def test_log_normal_times_take_their_mean_and_width_and_stay_in_range():
    direct = {"schedule": "edm", "times": "log-normal", "log_normal_mean": 0}
    assert_stratified(noise_levels(**direct, log_normal_width=0.5).log(), stats.norm(0, 0.5))
    assert noise_levels(**direct, log_normal_width=10).aminmax() == pytest.approx((1e-4, 100))


@pytest.mark.parametrize(
    ("choices", "reason"),
    [({"times": "log-normal", "schedule": "vp"}, "use log-normal-sigma"), ({"log_normal_mean": 0}, "would ignore")],
)
def test_times_that_make_no_sense_are_refused(choices, reason):
    with pytest.raises(ValidationError, match=reason):
        Objective(**choices)
