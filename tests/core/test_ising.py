"""λ = ∞, against sums over all configurations and Kaufman's formula."""

import json
import math

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import scorefield
from benchmarks.ising import enumeration, kaufman, states_and_actions
from scorefield import Theory
from scorefield.actions.registry import action_of
from scorefield.analysis.checks import LARGEST_Z, Checks
from scorefield.analysis.identities import check_identities
from scorefield.ensemble import INDEPENDENT, Ensemble, summarise
from scorefield.samplers.hmc.sampler import Hmc
from scorefield.specs.records import EnsembleHeader, ProposalRecord
from scorefield.specs.settings import HmcSettings
from scorefield.theories.text import TheoryText
from tests.exact import assert_agrees
from tests.theories import CPU, ising

SMALL = [ising((7,), 0.4, -0.1), ising((4, 4), 0.22), ising((3, 5), 0.15, 0.2), ising((2, 2, 3), 0.12)]


def test_infinity_is_a_string_in_json_and_a_symbol_in_text():
    theory = ising((4, 4), 0.22, 0.1)
    written = '{"shape":[4,4],"kappa":0.22,"lambda":"inf","external_field":0.1}'
    assert theory.model_dump_json() == written == json.dumps(theory.model_dump(), separators=(",", ":"))
    assert TheoryText(theory=written).parse() == theory
    assert TheoryText(shape="4x4", kappa=0.22, external_field=0.1, **{"lambda": "inf"}).parse().matches(theory)
    assert str(theory) == "4×4, κ = 0.22, λ = ∞, h = 0.1"
    finite = Theory(shape=(4, 4), kappa=0.22, lambda_=1e300, external_field=0.1)
    assert theory.is_discrete
    assert not finite.is_discrete
    assert not finite.matches(theory)


@pytest.mark.parametrize("theory", [*SMALL, ising((2,), 0.3, 0.5), ising((2, 3), 0)], ids=str)
def test_the_action_the_identities_and_the_control_variates_are_exact(theory):
    spins, actions = states_and_actions(theory)
    summary, action = summarise(theory, spins), action_of(theory, CPU)
    modes, weights = action.lattice.transform(torch.from_numpy(spins)), np.exp(-actions)
    for found in (theory.volume * summary["action_density"], action(torch.from_numpy(spins)), action.of_modes(modes)):
        np.testing.assert_allclose(found, actions, atol=1e-12)
    assert np.array_equal(action.fields_of(modes.float()), spins)
    assert [np.average(summary[name], weights=weights) for name in theory.identities] == pytest.approx([1, 1])
    assert np.abs(np.average(action.control_variates(modes), 0, weights)).max() < 1e-12


@pytest.mark.parametrize("theory", [ising((3, 5), 0.1), ising((2, 4), 0.3), ising((4, 4), 0.22)], ids=str)
def test_kaufmans_formula_is_the_sum_over_all_configurations(theory):
    found = kaufman(theory)
    assert found == pytest.approx({name: enumeration(theory)[name] for name in found}, rel=1e-8)


@pytest.mark.parametrize("theory", [*SMALL, ising((4, 4), 0.45)], ids=str)
def test_chains_hold_exact_spins_and_agree_with_enumeration(theory, device, tmp_path):
    ensemble = scorefield.run_hmc(theory, seed=1, device=device, out=tmp_path / "chains.h5")
    assert np.unique(scorefield.read_configurations(ensemble)["field"]).tolist() == [-1, 1]
    result = scorefield.estimate(tmp_path / "chains.h5")
    assert_agrees(result, enumeration(theory))
    assert "phi_squared" not in result.numbers


def test_reweighting_and_the_histogram_agree_with_enumeration():
    ensemble = scorefield.run_hmc(ising((3, 5), 0.15, 0.05), seed=1, device="cpu")
    result = scorefield.estimate(ensemble, reweight_to=0.17)
    assert_agrees(result, enumeration(result.theory))
    (spins, actions), histogram = states_and_actions(result.theory), result.curves.histogram
    exact, _ = np.histogram(spins.mean((1, 2)), histogram.edges, weights=np.exp(-actions), density=True)
    assert len(exact) == 16
    assert all(abs(each.value - true) < 4 * each.error for each, true in zip(histogram.reweighted, exact, strict=True))


def test_critical_chains_reach_an_error_and_agree_with_kaufman():
    theory = ising((16, 12), 0.22)
    result = scorefield.estimate(scorefield.run_hmc(theory, until={"action_density": 2e-3}, seed=1, device="cpu"))
    assert_agrees(result, kaufman(theory))
    assert result.observables["action_density"].error <= 2e-3


def test_chains_go_on_from_a_checkpoint_as_if_never_stopped():
    first, second = (Hmc(HmcSettings(theory=SMALL[2], samples=800, seed=1), CPU) for _ in range(2))
    for _ in range(30):
        first.step()
    second.restore(first.state())
    for _ in range(100):
        assert first.step() == second.step()
    assert first.warm_up_steps is None
    assert torch.equal(first.modes, second.modes)


@pytest.mark.parametrize(("kappa", "cause"), [(0.65, "have a spin against the others"), (3, "no spin has turned")])
def test_spins_that_hardly_ever_turn_are_refused_for_that_alone(kappa, cause):
    result = scorefield.estimate(scorefield.run_hmc(ising((4, 4), kappa), seed=1, device="cpu"))
    assert [cause in problem for problem in result.problems] == [True]
    assert result.diagnostics["warmup_trajectories"] < 500


@pytest.mark.parametrize("theory", [ising((4, 4), 0.5), ising((16,), 1.0)], ids=str)
def test_the_identities_raise_no_false_alarm_where_turns_are_rare(theory):
    spins, actions = states_and_actions(theory)
    summary, random = summarise(theory, spins), np.random.default_rng(1)
    summary["chain"] = INDEPENDENT
    header = EnsembleHeader(theory=theory, seed=1, sampler=ProposalRecord(method="exact", seconds=0))
    for rows in random.choice(len(spins), (100, 500), p=np.exp(-actions) / np.exp(-actions).sum()):
        check_identities(checks := Checks("", effective_samples=len(rows)), Ensemble(header, summary[rows]))
        assert max(map(abs, checks.diagnostics.values()), default=0) < LARGEST_Z


@pytest.mark.parametrize(
    ("theory", "answers", "error"),
    [(ising((6, 4), 0.15), kaufman, 2e-3), (ising((3, 3), 0.3, -2), enumeration, 2e-3)],
    ids=["disordered", "frozen"],
)
def test_integration_gives_the_exact_free_energy(theory, answers, error):
    result = scorefield.free_energy(theory, error=error, seed=1, device="cpu")
    assert_agrees(result, {"free_energy_density": answers(theory)["free_energy_density"]})
    assert result.observables["free_energy_density"].error <= error


def test_a_scan_from_no_coupling_follows_enumeration():
    scan = scorefield.run_scan((3,), (0, 0.2), math.inf, samples=2000, seed=1, device="cpu")
    assert scan.reliable, scan.problems
    assert json.loads(scan.model_dump_json())["settings"]["lambda"] == "inf"
    for kappa, found in zip(scan.kappa, scan.curves[0].observables["susceptibility"], strict=True):
        assert abs(found.value - enumeration(ising((3, 3), kappa))["susceptibility"]) < 4 * found.error


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"plain": True}, "no trajectory moves spins"), ({"until": {"phi_squared": 0.1}}, "phi_squared is a constant")],
)
def test_what_spins_do_not_have_is_refused(options, cause):
    with pytest.raises(ValidationError, match=cause):
        HmcSettings(theory=SMALL[0], **options)
