"""An external field and further terms, against quadrature, transfer matrices and independent simulations."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.actions.registry import action_of
from scorefield.actions.symmetrised import Symmetrised
from scorefield.analysis.estimates import z_score
from scorefield.specs.records import ImportRecord
from scorefield.theories.base import LatticeTheory
from tests import exact
from tests.theories import CPU, CRITICAL, normal, tilted_theories

DEEP = {"shape": (3,), "kappa": 1.6, "lambda_": 0.15}
TINY = {
    "field": Theory(shape=(3,), kappa=0.2, lambda_=0.5, external_field=0.3),
    "cubic": Theory(shape=(3,), kappa=0.4, lambda_=0.3, terms={3: 0.25}),
    "broken": Theory(**DEEP, external_field=0.02),
    "broken off centre": Theory(**DEEP, external_field=0.95, terms={3: 0.1}),
    "unlike vacua": Theory(shape=(3,), kappa=1.6, lambda_=0.05, external_field=0.55, terms={5: 0.012, 6: 0.008}),
    "three wells": Theory(shape=(3,), kappa=0.5, lambda_=0, external_field=0.05, terms={2: 4, 4: -2, 6: 0.25}),
}
RARE = Theory(shape=(3,), kappa=3, lambda_=0.05, external_field=0.24)
"""Its other vacuum has the weight 3·10⁻⁵, and a third of the susceptibility."""


def answers(theory):
    return exact.quadrature(theory, reach=3.5 + max(map(abs, theory.potential.minima)), points=110)


def test_a_theory_without_them_is_written_as_before():
    assert json.loads(Theory(**DEEP, external_field=0, terms={6: 0}).model_dump_json()).keys() == {
        "shape",
        "kappa",
        "lambda",
    }
    theory = Theory(**DEEP, external_field=-0.1, terms={6: 0.02, 3: 0.1})
    assert json.loads(theory.model_dump_json())["terms"] == {"3": 0.1, "6": 0.02}
    assert {Theory.model_validate_json(theory.model_dump_json()), theory} == {theory}
    assert not theory.matches(Theory(**DEEP, external_field=-0.1, terms={6: 0.02}))


@pytest.mark.parametrize(
    ("lambda_", "terms", "cause"),
    [
        (0.1, {6: -0.01}, "not bounded below"),
        (0.1, {5: 1e-9}, "not bounded below"),
        (0.1, {4: -0.2}, "not bounded below"),
        (0.1, {4: -0.1, 3: 1}, "not bounded below"),
        (0, {2: -0.7}, "not bounded below"),
        (0.1, {0: 1}, "power is 1 to 12"),
        (0.1, {14: 1}, "power is 1 to 12"),
    ],
)
def test_a_potential_that_gives_no_theory_is_refused(lambda_, terms, cause):
    with pytest.raises(ValidationError, match=cause):
        Theory(shape=(4, 4), kappa=0.1, lambda_=lambda_, terms=terms)


@given(tilted_theories)
def test_the_fast_measurements_are_those_of_any_theory(theory):
    fields = normal(3, *theory.shape).numpy()
    general, fast = LatticeTheory.measure(theory, fields, np), theory.measure(fields, np)
    for name in fast.keys() & general.keys():
        np.testing.assert_allclose(fast[name], general[name], rtol=1e-8, atol=1e-8)
    for name, slope in theory.slopes(fast).items():
        np.testing.assert_allclose(slope, general[f"{name}_slope"], rtol=1e-7, atol=1e-7)
    if not theory.is_symmetric:
        direct = theory.measure(2 * theory.mirror - fields, np)
        for name, values in theory.reflected(fast).items():
            np.testing.assert_allclose(values, direct[name], rtol=1e-8, atol=1e-8)


@given(tilted_theories)
def test_the_symmetrised_action_is_even_and_has_its_gradient(theory):
    action, fields = Symmetrised(action_of(theory, CPU)), normal(3, *theory.shape)
    expected, transform = torch.func.grad(lambda values: action(values).sum())(fields), action.lattice.transform
    torch.testing.assert_close(action(-fields), action(fields))
    torch.testing.assert_close(action.of_modes(transform(fields)), action(fields))
    torch.testing.assert_close(action.gradient(fields), expected)
    torch.testing.assert_close(action.mode_gradient(transform(fields)), transform(expected))


@pytest.mark.parametrize("name", TINY)
def test_tiny_lattices_match_quadrature_by_every_sampler(name, device):
    theory, expected = TINY[name], answers(TINY[name])
    model = scorefield.train(theory, updates=700 if name == "unlike vacua" else 250, seed=1, device=device)
    ensembles = [scorefield.run_hmc(theory, 20_000, seed=1, device=device), scorefield.run_chain(model, 4000, seed=1)]
    if name != "three wells":  # where the flow's weights are mostly refused, and only a chain can use its draws
        ensembles.append(scorefield.sample(model, 20_000, seed=1))
    for ensemble in ensembles:
        exact.assert_agrees(estimate := scorefield.estimate(ensemble, with_curves=False), expected)
        assert estimate.observables["susceptibility"].error < 0.1 * expected["susceptibility"]
        # The estimate averages over mirror images, and the configurations must be right without that too.
        weights = np.exp(ensemble.summary["log_weight"] - ensemble.summary["log_weight"].max())
        width = np.sqrt(expected["susceptibility"] / theory.volume / estimate.effective_samples)
        assert (
            abs(np.average(ensemble.summary["magnetization"], weights=weights) - expected["magnetization"]) < 4 * width
        )


def test_paths_densities_and_data_know_the_side_that_was_chosen(tmp_path):
    theory = TINY["cubic"]
    chains = scorefield.run_hmc(theory, 4000, seed=1, out=tmp_path / "e.h5")
    model = scorefield.train(theory, target="d-cvsi", ensemble=chains, updates=200, seed=1)
    exact.assert_agrees(scorefield.estimate(scorefield.sample(model, weights="path", seed=1)), answers(theory))
    draws = scorefield.read_configurations(scorefield.sample(model, 100, steps=32, seed=1, out=tmp_path / "d.h5"))
    by_density = -exact.action(theory, draws["field"].astype(float)) - model.log_density(draws["field"])
    np.testing.assert_allclose(draws["log_weight"], by_density, atol=5e-3)


@pytest.mark.parametrize("name", ["field", "cubic"])
def test_integration_matches_quadrature(name):
    expected = {"free_energy_density": answers(TINY[name])["free_energy_density"]}
    exact.assert_agrees(scorefield.free_energy(TINY[name], 1e-3, seed=1), expected)


@pytest.mark.parametrize("theory", [TINY["field"], TINY["broken off centre"]], ids=str)
def test_reweighting_matches_quadrature(theory):
    estimate = scorefield.estimate(scorefield.run_hmc(theory, 20_000, seed=1), reweight_to=theory.kappa + 0.01)
    exact.assert_agrees(estimate, answers(theory.at_coupling(theory.kappa + 0.01)))


def test_a_vacuum_too_rare_to_be_sampled_still_counts():
    ensemble, expected = scorefield.run_hmc(RARE, 4000, seed=1), answers(RARE)
    assert ensemble.summary["magnetization"].min() > 0
    assert RARE.volume * ensemble.summary["magnetization"].var() < 0.9 * expected["susceptibility"]
    exact.assert_agrees(scorefield.estimate(ensemble), expected)


@pytest.mark.parametrize(
    "theory",
    [
        Theory(shape=(24,), kappa=0.9, lambda_=0.1, external_field=0.01),
        Theory(shape=(16,), kappa=0.3, lambda_=8, external_field=0.1),
        Theory(shape=(150,), kappa=0.8, lambda_=0.1, external_field=0.003),
    ],
    ids=str,
)
def test_rings_match_their_transfer_matrix(theory):
    estimate = scorefield.estimate(scorefield.run_hmc(theory, 10_000, seed=1))
    exact.assert_agrees(estimate, exact.transfer_matrix(theory))


def test_a_field_leaves_the_connected_functions_of_a_free_theory_alone():
    theory = Theory(shape=(8,), kappa=0.4, lambda_=0, external_field=1.5)
    estimate = scorefield.estimate(scorefield.run_hmc(theory, 20_000, seed=1))
    for measured, expected in zip(
        estimate.curves.two_point, np.fft.ifft(exact.free_variances(theory)).real, strict=False
    ):
        assert abs(measured.value - expected) < 4 * measured.error < 0.1
    length = estimate.observables["correlation_length"]
    assert abs(length.value - np.sqrt(0.4 / (1 - 0.8))) < 4 * length.error < 0.2


@pytest.mark.parametrize(
    "theory", [each for each in REFERENCE if not (each.has_vectors or (each.is_symmetric and not each.terms))], ids=str
)
def test_the_reference_points_by_both_samplers(theory):
    study = scorefield.run_study(theory, 5000, updates=700, seed=1)
    assert (study.reliable, study.diffusion.ess > 0.95) == (True, True)
    for estimate in (study.diffusion, study.hmc):
        assert max(map(abs, REFERENCE[theory].z_scores(estimate).values())) < 4


def test_an_imported_chain_that_stays_in_one_vacuum_gets_both(tmp_path):
    theory = TINY["broken"]
    fields = scorefield.read_configurations(scorefield.run_hmc(theory, 9000, chains=1, seed=1, out=tmp_path / "e.h5"))[
        "field"
    ]
    for name, part in (("free", fields), ("up", fields[fields.mean(1) > 0]), ("down", fields[fields.mean(1) < 0])):
        np.save(tmp_path / name, part)
        estimate = scorefield.estimate(scorefield.import_ensemble(tmp_path / f"{name}.npy", theory))
        exact.assert_agrees(estimate, answers(theory))
        assert ("vacua_reweighted" in estimate.diagnostics) == (name != "free")


def test_a_long_import_from_one_vacuum_passes_the_identities_and_can_be_reweighted():
    theory = Theory(shape=(4, 4), kappa=0.33, lambda_=0.05, external_field=0.46, terms={3: 0.1})
    both = scorefield.run_hmc(theory, 100_000, seed=1)
    record = ImportRecord(layout="(N, 4, 4)", chains=0, weighted=False, discarded=0, scale=1)
    upper = both.summary[both.summary["chain"].argsort(kind="stable")][::5]
    upper = upper[upper["magnetization"] > theory.mirror]
    upper["chain"] = -1
    imported = replace(both, header=both.header.model_copy(update={"sampler": record}), summary=upper)
    for kappa in (None, 0.337):
        ours, theirs = (scorefield.estimate(each, reweight_to=kappa, with_curves=False) for each in (both, imported))
        assert theirs.reliable, theirs.problems
        assert abs(z_score(ours.observables["magnetization"], theirs.observables["magnetization"])) < 4


def test_a_negligible_term_changes_nothing_and_a_distant_mirror_is_refused():
    plain = Theory(shape=(4,), kappa=0, lambda_=1)
    for tiny in (1e-20, 1e-29, 1e-60, 1e-300):
        further = plain.model_copy(update={"terms": {6: tiny}})
        assert further.uncoupled_free_energy() == pytest.approx(plain.uncoupled_free_energy(), abs=1e-10)
    with pytest.raises(InputError, match="mirror image"):
        Theory(shape=(4,), kappa=0.1, lambda_=1e-18, terms={3: 1e-9}).check_resolvable()


def test_an_import_that_misses_a_well_is_unreliable():
    theory = TINY["three wells"]
    ensemble = scorefield.run_hmc(theory, 8000, chains=1, seed=1)
    record = ImportRecord(layout="(N, 3)", chains=1, weighted=False, discarded=0, scale=1)
    caught = ensemble.summary[np.abs(ensemble.summary["magnetization"]) < 0.95]
    estimate = scorefield.estimate(
        replace(ensemble, header=ensemble.header.model_copy(update={"sampler": record}), summary=caught)
    )
    assert any("has a well near" in problem for problem in estimate.problems)


def test_an_import_in_another_field_is_caught(tmp_path):
    theory = CRITICAL.model_copy(update={"external_field": 0.1})
    fields = scorefield.read_configurations(scorefield.run_hmc(theory, 4000, chains=1, seed=1, out=tmp_path / "e.h5"))[
        "field"
    ]
    np.savez(tmp_path / "silent", cfgs=fields)
    np.savez(tmp_path / "stated", cfgs=fields, ext_field=0.1)
    assert scorefield.estimate(scorefield.import_ensemble(tmp_path / "stated.npz", theory)).reliable
    assert not scorefield.estimate(scorefield.import_ensemble(tmp_path / "silent.npz", CRITICAL)).reliable
    with pytest.raises(InputError, match=r"ext_field is 0\.1, and not 0"):
        scorefield.import_ensemble(tmp_path / "stated.npz", CRITICAL)


def test_a_scan_in_a_field_matches_quadrature():
    scan = scorefield.run_scan([3], (0.3, 0.5), 0.3, 5000, dimensions=1, external_field=0.1, terms={3: 0.25}, seed=1)
    assert scan.reliable
    for index in (0, 13, -1):
        expected = answers(scan.runs[0].theory.at_coupling(scan.kappa[index]))
        for name, values in scan.curves[0].observables.items():
            assert abs(values[index].value - expected[name]) < 4 * values[index].error
