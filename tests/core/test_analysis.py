"""Estimates from made-up ensembles, whose errors and faults are known."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from scorefield import Ensemble, InputError, Measured, Theory, estimate
from scorefield.analysis.estimates import compare
from scorefield.analysis.weights import effective_share, effective_share_from_target, pareto_shape
from scorefield.ensemble import INDEPENDENT, summary_dtype
from scorefield.specs.records import DrawRecord, EnsembleHeader, HmcRecord

# Each made-up configuration is one standard normal value x, which stands for m, with the action x²/2.
THEORY = Theory(shape=(4,), kappa=0, lambda_=0)
FLOW = DrawRecord(
    weights="flow", solver="rk4", schedule="vp", grid="log", steps=8, log_weight_bias=1e-6, converged=True, seconds=1
)
HMC = HmcRecord(
    clusters=False,
    plain=False,
    chains=1,
    thinning=1,
    step_size=1,
    trajectory_length=1,
    warmup_trajectories=100,
    warmup_converged=True,
    trajectories=10_000,
    acceptance=0.9,
    divergences=0,
    warmup_seconds=1,
    seconds=2,
)


def ensemble_of(values, record, chain=INDEPENDENT, log_weight=0.0, theory=THEORY):
    summary = np.zeros(len(values), summary_dtype(theory))
    summary["magnetization"], summary["chain"], summary["log_weight"] = values, chain, log_weight
    summary["action_density"] = values**2 / 2
    summary["phi_squared"] = summary["virial"] = summary["zero_mode_virial"] = values**2
    return Ensemble(EnsembleHeader(theory=theory, seed=0, sampler=record), summary)


def chains_of(values, record=HMC):
    """From (length, chains), interleaved as HMC stores them."""
    return ensemble_of(values.ravel(), record, np.tile(np.arange(values.shape[1]), len(values)))


def autoregressive(length, chains, memory, seed=0):
    """Standard normal values with τ_int = (1 + memory)/(2(1 − memory))."""
    noise = np.random.default_rng(seed).standard_normal((length + 1000, chains))
    return lfilter([math.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[1000:]


def draws_of(width, samples=20_000, seed=0, shift=0.0):
    """Draws of N(0, width²), weighted to N(0, 1), for which ln Z = ½ ln 2π."""
    noise = np.random.default_rng(seed).standard_normal(samples)
    log_density = -(noise**2) / 2 - math.log(width * math.sqrt(2 * math.pi))
    return ensemble_of(width * noise, FLOW, log_weight=shift - (width * noise) ** 2 / 2 - log_density)


def assert_refused(ensemble, cause):
    result = estimate(ensemble)
    assert not result.reliable
    assert not result.observables
    assert any(cause in problem for problem in result.problems), result.problems
    json.dumps(result.model_dump(), allow_nan=False)
    return result


@pytest.mark.parametrize(("length", "chains"), [(100_000, 1), (1000, 100), (200, 500)])
def test_interleaved_chains_get_the_error_that_their_autocorrelation_implies(length, chains):
    result = estimate(chains_of(autoregressive(length, chains, memory=0.7)))
    assert result.observables["magnetization"].error == pytest.approx(math.sqrt(1.7 / 0.3 / 100_000), rel=0.04)
    assert result.ess == pytest.approx(0.51 / 1.49, rel=0.08)  # x² has the memory 0.7²
    assert "free_energy_density" not in result.observables


def test_the_order_of_the_chains_does_not_matter():
    values = autoregressive(1000, 4, memory=0.5)
    joined = ensemble_of(values.T.ravel(), HMC, np.repeat([7, 8, 20, 21], 1000))
    one, other = ([*map(dict, estimate(each).observables.values())] for each in (joined, chains_of(values)))
    assert one == [pytest.approx(each, rel=1e-12) for each in other]  # sums are rounded in another order


def test_a_constant_chain_is_a_problem_and_has_no_ess():
    values = autoregressive(1000, 4, memory=0)
    values[:, 2] = 0.5
    assert assert_refused(chains_of(values), "constant").effective_samples == 0
    assert not assert_refused(chains_of(np.ones((1000, 1))), "constant").unchecked


def test_a_nan_in_a_chain_is_a_problem():
    values = autoregressive(1000, 4, memory=0)
    values[5, 1] = math.nan
    assert assert_refused(chains_of(values), "Configuration 21").effective_samples == 0


def test_many_short_chains_that_drift_are_caught():
    values = autoregressive(100, 200, memory=0) * np.linspace(0.2, 2, 100)[:, None]
    assert_refused(chains_of(values), "drift or disagree")


def test_a_short_chain_is_told_the_length_that_it_needs():
    result = assert_refused(chains_of(autoregressive(150, 40, memory=0.95)), "too short")
    assert f"at least {math.ceil(50 * result.diagnostics['tau_int'])} in each" in result.problems[0]
    assert result.unchecked


@pytest.mark.parametrize(
    ("change", "cause"), [({"divergences": 11}, "diverged"), ({"warmup_converged": False, "thinning": 50}, "settled")]
)
def test_bad_trajectories_are_a_problem(change, cause):
    assert_refused(chains_of(autoregressive(1000, 4, memory=0), HMC.model_copy(update=change)), cause)


def test_an_ensemble_of_another_theory_fails_the_virial_identity():
    assert_refused(chains_of(1.1 * autoregressive(2000, 4, memory=0)), "⟨φ·∇S⟩/V")


@given(st.integers(1, 60), st.booleans())
def test_too_few_samples_are_a_problem_and_no_crash(samples, weighted):
    ensemble = draws_of(1.1, samples) if weighted else chains_of(autoregressive(samples, 1, memory=0))
    assert_refused(ensemble, "more samples")


def test_the_errors_of_weighted_draws_match_their_scatter():
    answers = {"abs_magnetization": math.sqrt(2 / math.pi), "susceptibility": 4, "binder_cumulant": 0}
    answers |= {"abs_susceptibility": 4 * (1 - 2 / math.pi), "free_energy_density": -math.log(2 * math.pi) / 8}
    results = [estimate(draws_of(1.5, 1000, seed)) for seed in range(200)]
    assert all(result.reliable for result in results)
    for name, answer in answers.items():
        z = [(result.observables[name].value - answer) / result.observables[name].error for result in results]
        assert np.sqrt(np.mean(np.square(z))) == pytest.approx(1, abs=4 / math.sqrt(400)), name


@given(st.floats(-2000, 2000))
@settings(max_examples=10)
def test_a_shift_of_the_log_weights_changes_only_the_free_energy(shift):
    plain, shifted = (estimate(draws_of(1.2, 1000, shift=by)).observables for by in (0, shift))
    for name, measured in plain.items():
        expected = measured.value - (shift / 4 if name == "free_energy_density" else 0)
        assert (shifted[name].value, shifted[name].error) == pytest.approx((expected, measured.error))


def test_weights_that_are_nan_or_all_zero_are_errors():
    ensemble = draws_of(1.2, 1000)
    ensemble.summary["log_weight"][3] = -math.inf
    assert estimate(ensemble).reliable
    ensemble.summary["log_weight"][7] = math.nan
    with pytest.raises(InputError, match="draw 7 is nan"):
        estimate(ensemble)
    ensemble.summary["log_weight"] = -math.inf
    with pytest.raises(InputError, match="every log-weight"):
        estimate(ensemble)


def test_one_draw_with_all_the_weight_is_a_problem():
    ensemble = draws_of(1, 1000)
    ensemble.summary["log_weight"][0] = 5000
    assert assert_refused(ensemble, "effective samples").effective_samples == 1


@pytest.mark.parametrize("shape", [0.2, 0.5, 0.9])
def test_the_shape_of_a_known_pareto_tail(shape):
    weights = np.random.default_rng(0).random(400_000) ** -shape
    assert pareto_shape(weights) == pytest.approx(shape, abs=4 * (1 + shape) / math.sqrt(3 * 400_000**0.5))


def test_a_sampler_that_misses_a_tail_is_refused():
    assert_refused(draws_of(0.4), "heavy tail")


def test_uneven_weights_need_more_draws():
    def uneven(samples):
        ensemble = draws_of(1, samples)
        ensemble.summary["log_weight"] = np.random.default_rng(1).standard_normal(samples)
        return ensemble

    assert assert_refused(uneven(2000), "too uneven").diagnostics["weight_width"] == pytest.approx(1, abs=0.2)
    assert estimate(uneven(20_000)).reliable  # 100·exp(4) are needed


def test_nearly_equal_weights_pass_whatever_their_shape():
    ensemble = draws_of(1)
    assert estimate(ensemble).reliable
    ensemble.summary["log_weight"] += 1e-5 * np.random.default_rng(1).random(len(ensemble)) ** -1.0
    result = estimate(ensemble)
    assert result.diagnostics["pareto_k"] > 0.7
    assert result.reliable


def test_an_ensemble_without_the_domain_walls_of_its_theory_is_refused():
    noise = np.random.default_rng(0).standard_normal(5000)
    ensemble = ensemble_of(noise, FLOW, theory=Theory(shape=(64,), kappa=0.8, lambda_=0.1))
    ensemble.summary["magnetization"] = np.sign(noise) * 1.8 + 0.07 * noise[::-1]
    assert len(assert_refused(ensemble, "domain walls").problems) == 1
    ensemble.summary["magnetization"][:300] *= 0.3
    assert estimate(ensemble).reliable


def test_the_ess_from_either_side_is_that_of_two_gaussians():
    expected, target = math.sqrt(2 * 0.9**2 - 1) / 0.9**2, np.random.default_rng(0).standard_normal(200_000)
    assert effective_share(draws_of(0.9, 200_000).summary["log_weight"]) == pytest.approx(expected, abs=0.003)
    assert effective_share_from_target(target**2 / 2 * (1 / 0.9**2 - 1)) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(("missed", "is_reliable"), [(0, True), (1, True), (20, False)])
def test_a_study_fails_if_hmc_finds_a_region_that_the_draws_cannot_reach(missed, is_reliable):
    draws, chains = estimate(draws_of(1.2, shift=50)), estimate(chains_of(autoregressive(1000, 4, memory=0)))
    target = np.random.default_rng(1).standard_normal(2000)
    log_weights = 50 + target**2 / 2 * (1 / 1.2**2 - 1) + math.log(1.2 * math.sqrt(2 * math.pi))
    log_weights[:100] += math.log(draws.samples) - 1
    log_weights[:missed] += 10
    study = compare(draws, chains, log_weights)
    assert study.reliable == is_reliable
    assert is_reliable or "cannot reach 1.0% of HMC's" in study.problems[0]


def test_a_study_fails_if_a_side_does_or_the_sides_disagree():
    draws, chains = estimate(draws_of(1.2)), estimate(chains_of(autoregressive(1000, 4, memory=0)))
    assert compare(draws, chains, None).reliable

    ours, theirs = draws.observables["phi_squared"], chains.observables["phi_squared"]
    moved = Measured(value=ours.value + 5 * math.hypot(ours.error, theirs.error), error=theirs.error)
    study = compare(draws, chains.model_copy(update={"observables": {"phi_squared": moved}}), None)
    assert study.z == {"phi_squared": pytest.approx(-5)}
    assert not study.reliable
    assert "phi_squared (5.0σ)" in study.problems[0]

    study = compare(estimate(draws_of(1.2, 50)), chains, None)
    assert not study.reliable
    assert study.problems[0].startswith("Diffusion: ")
