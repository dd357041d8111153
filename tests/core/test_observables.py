"""The two-point function, the correlation length, the histogram, and reweighting in κ."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.stats import norm

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.analysis import reweighting
from scorefield.analysis.estimates import z_score
from scorefield.analysis.reweighting import LEAST_OVERLAP, Reweighting
from scorefield.ensemble import Ensemble, summarise
from tests import exact
from tests.theories import CRITICAL, FREE, normal, theories, tilted_theories

SQUARE = Theory(shape=(8, 8), kappa=0.24, lambda_=0)


def assert_near(measured, answer):
    assert abs(measured.value - answer) < 4 * measured.error, (str(measured), answer)


@given(theories | tilted_theories)
def test_measurements_are_their_definitions_in_numpy_and_in_torch(theory):
    tensors, longest = normal(3, *theory.shape), max(theory.shape)
    fields, axes = tensors.numpy(), set(range(1, 1 + theory.dimensions))
    measured = theory.measure(fields, np)
    slices = [fields.sum(tuple(axes - {axis})) for axis in axes if fields.shape[axis] == longest]
    whole = np.array([np.mean([(s * np.roll(s, t, 1)).sum(1) for s in slices], 0) for t in range(longest)]).T
    np.testing.assert_allclose(measured["two_point"], whole[:, : longest // 2 + 1] / theory.volume, atol=1e-9)
    wave = np.cos(2 * np.pi * np.arange(longest) / longest)
    np.testing.assert_allclose(measured["lowest_mode"], whole @ wave / theory.volume, atol=1e-9)
    np.testing.assert_allclose(measured["action_density"], exact.action(theory, fields) / theory.volume, atol=1e-9)
    for name, values in theory.measure(tensors, torch).items():
        np.testing.assert_allclose(values, measured[name], atol=1e-9)


@pytest.mark.parametrize("method", ["hmc", "diffusion"])
@pytest.mark.parametrize("theory", [*FREE, SQUARE], ids=str)
def test_the_free_field_has_its_exact_two_point_function_correlation_length_and_histogram(theory, method, device):
    if method == "hmc":
        ensemble = scorefield.run_hmc(theory, 8000, seed=1, device=device)
    else:
        ensemble = scorefield.sample(scorefield.train(theory, updates=2, seed=1, device=device), 8000, seed=1)
    result, length = scorefield.estimate(ensemble), max(theory.shape)
    mass_squared = 1 / theory.kappa - 2 * theory.dimensions
    energy = math.acosh(1 + mass_squared / 2)
    assert len(result.curves.two_point) == length // 2 + 1
    for distance, measured in enumerate(result.curves.two_point):
        propagator = math.cosh(energy * (length / 2 - distance)) / (
            2 * math.sinh(energy) * math.sinh(energy * length / 2)
        )
        assert_near(measured, propagator / (2 * theory.kappa))
    assert_near(result.observables["correlation_length"], mass_squared**-0.5)

    histogram = result.curves.histogram
    law = norm(scale=math.sqrt(exact.free_field(theory)["susceptibility"] / theory.volume))
    shares, widths = np.diff(law.cdf(histogram.edges)), np.diff(histogram.edges)
    assert widths @ [each.value for each in histogram.reweighted] == pytest.approx(1)
    for measured, share, width in zip(histogram.reweighted, shares, widths, strict=True):
        if share > 0.02:
            assert_near(measured, share / width)


def test_reweighting_mends_the_histogram_of_a_poor_model():
    result = scorefield.estimate(scorefield.sample(scorefield.train(CRITICAL, updates=4, seed=1), 20_000, seed=1))
    histogram, truth = result.curves.histogram, scorefield.run_hmc(CRITICAL, 100_000, seed=1).summary["magnetization"]
    density = np.histogram(truth, histogram.edges)[0] / len(truth) / np.diff(histogram.edges)
    raw, reweighted = (
        max(abs(each.value - true) / each.error for each, true in zip(kind, density, strict=True) if true > 0.05)
        for kind in (histogram.raw, histogram.reweighted)
    )
    assert reweighted < 4 < 8 < raw


def test_uncoupled_sites_have_no_correlation_length_and_are_still_reliable():
    result = scorefield.estimate(scorefield.run_hmc(Theory(shape=(4, 4), kappa=0, lambda_=0.1), 2000, seed=1))
    assert result.reliable
    assert "correlation_length" not in result.observables
    assert result.diagnostics["lowest_kappa"] == 0 < result.diagnostics["highest_kappa"]


def test_an_unreliable_estimate_keeps_its_curves_apart():
    result = scorefield.estimate(scorefield.run_hmc(CRITICAL, 60, seed=1))
    assert (result.curves, len(result.unchecked_curves.two_point)) == (None, 3)


@given(theories | tilted_theories)
def test_a_reweighted_summary_is_that_of_the_other_theory(ensemble_file, theory):
    fields, other = normal(5, *theory.shape).float().numpy(), theory.model_copy(update={"kappa": theory.kappa + 0.01})
    header = scorefield.load_ensemble(ensemble_file).header.model_copy(update={"theory": theory})
    moved, direct = (
        reweighting.reweighted(Ensemble(header, summarise(theory, fields)), other.kappa),
        summarise(other, fields),
    )
    assert moved.header.theory == other
    for name in theory.measurements:
        np.testing.assert_allclose(moved.summary[name], direct[name], atol=1e-9)
    change = exact.action(theory, fields.astype(float)) - exact.action(other, fields.astype(float))
    np.testing.assert_allclose(moved.summary["log_weight"], change, atol=1e-9)


@pytest.mark.parametrize("method", ["hmc", "diffusion"])
def test_reweighting_in_kappa_matches_a_direct_run_and_the_reference(model, method):
    ensemble = (
        scorefield.run_hmc(CRITICAL, 20_000, seed=1) if method == "hmc" else scorefield.sample(model, 20_000, seed=1)
    )
    near = CRITICAL.model_copy(update={"kappa": 0.2645})
    reweighted, direct = (
        scorefield.estimate(ensemble, reweight_to=near.kappa),
        scorefield.estimate(scorefield.run_hmc(near, 20_000, seed=2)),
    )
    assert (reweighted.theory, reweighted.diagnostics["reweighted_from"]) == (near, CRITICAL.kappa)
    pairs = [(reweighted.observables[name], value) for name, value in direct.observables.items()]
    assert (
        max(
            abs(z_score(*pair))
            for pair in (*pairs, *zip(reweighted.curves.two_point, direct.curves.two_point, strict=True))
        )
        < 4
    )
    assert z_score(REFERENCE[CRITICAL].observables["susceptibility"], direct.observables["susceptibility"]) > 10


def test_reweighted_draws_give_the_free_energy_at_the_other_kappa():
    theory, other = SQUARE, SQUARE.model_copy(update={"kappa": 0.236})
    draws = scorefield.sample(scorefield.train(theory, updates=2, seed=1), 8000, seed=1)
    exact.assert_agrees(result := scorefield.estimate(draws, reweight_to=other.kappa), exact.free_field(other))
    assert "free_energy_density" in result.observables
    with pytest.raises(InputError, match="no theory to reweight to"):
        scorefield.estimate(draws, reweight_to=0.25)


def test_reweighting_stops_where_the_overlap_does(ensemble_file):
    ensemble = scorefield.load_ensemble(ensemble_file)
    lowest, highest = (scorefield.estimate(ensemble).diagnostics[f"{end}_kappa"] for end in ("lowest", "highest"))
    assert [Reweighting(ensemble).overlap(end) for end in (lowest, highest)] == pytest.approx([LEAST_OVERLAP] * 2)
    for kappa in (0.0, lowest - 1e-4, highest + 1e-4, 5.0):
        result = scorefield.estimate(ensemble, reweight_to=kappa)
        assert (result.reliable, result.observables) == (False, {})
        assert f"supports only {lowest:.6g} to {highest:.6g}" in result.problems[0]
