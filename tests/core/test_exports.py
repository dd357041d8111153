import gzip
import json
import math
import socket
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyerrors
import pytest

import scorefield
from scorefield import InputError, Theory
from tests.core.test_controls import with_record
from tests.theories import CRITICAL

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["chains", "draws"])
def ensemble(request, model, ensemble_file):
    return (
        scorefield.load_ensemble(ensemble_file) if request.param == "chains" else scorefield.sample(model, 2000, seed=1)
    )


def exported(ensemble, path, **options):
    scorefield.export_pyerrors(ensemble, path, **options)
    loaded = pyerrors.input.json.load_json(str(path), verbose=False, full_output=True)
    return {each.tag: each for each in loaded["obsdata"]}, loaded["description"]


@pytest.mark.parametrize("kappa", [None, 0.268])
def test_pyerrors_gets_our_values_and_errors(ensemble, kappa, tmp_path):
    found, description = exported(ensemble, tmp_path / "e.json.gz", reweight_to=kappa)
    ours = scorefield.estimate(ensemble, reweight_to=kappa)
    two_point = found.pop("two_point")
    assert list(found) == list(ours.observables)
    expected = [*ours.observables.values(), *ours.curves.two_point]
    for theirs, measured in zip([*found.values(), *(two_point[t] for t in range(3))], expected, strict=True):
        theirs.gamma_method(S=description["S"])
        assert (theirs.value, theirs.dvalue) == pytest.approx((measured.value, measured.error), rel=1e-9)
        theirs.gamma_method()
        assert theirs.dvalue == pytest.approx(measured.error, abs=3 * theirs.ddvalue)


def test_exports_keep_correlations_within_an_ensemble_and_have_none_between_two(ensemble_file, tmp_path):
    one, _ = exported(scorefield.load_ensemble(ensemble_file), tmp_path / "one.json.gz")
    other, _ = exported(scorefield.run_hmc(CRITICAL, 2001, seed=2), tmp_path / "other.json.gz")
    connected = one["susceptibility"] - 16 * one["abs_magnetization"] ** 2
    assert (connected - one["abs_susceptibility"]).is_zero(atol=1e-9)
    assert one["phi_squared"].e_names != other["phi_squared"].e_names
    assert socket.gethostname() not in json.loads(gzip.decompress((tmp_path / "one.json.gz").read_bytes()))["host"]


def error_of_difference(first, second, folder):
    """As pyerrors finds it from two exports, and as it would be if they were independent."""
    one, other = (exported(each, folder / f"{n}.json.gz")[0]["phi_squared"] for n, each in enumerate((first, second)))
    for each in (one, other, difference := one - other):
        each.gamma_method()
    return difference.dvalue, math.hypot(one.dvalue, other.dvalue)


def test_a_run_and_its_longer_twin_are_exported_as_correlated(model, tmp_path):
    shorter, longer = scorefield.sample(model, 3000, seed=1), scorefield.sample(model, 4000, seed=1, steps=48)
    found, if_independent = error_of_difference(shorter, longer, tmp_path)
    assert found < 0.9 * if_independent  # each has its own fit to the controls, so they share less than their draws
    found, if_independent = error_of_difference(
        *(with_record(each, has_controls=False) for each in (shorter, longer)), tmp_path / "plain"
    )
    assert found / if_independent == pytest.approx(math.sqrt((1 / 3 - 1 / 4) / (1 / 3 + 1 / 4)), rel=0.15)


def test_chains_and_their_first_part_are_exported_as_correlated(tmp_path):
    whole = scorefield.run_hmc(CRITICAL, 8000, chains=5, seed=1)
    found, if_independent = error_of_difference(replace(whole, summary=whole.summary[:6000]), whole, tmp_path)
    assert found / if_independent == pytest.approx(math.sqrt((1 / 3 - 1 / 4) / (1 / 3 + 1 / 4)), rel=0.2)


def test_an_ensemble_and_imports_of_it_are_exported_as_the_same_configurations(ensemble_file, tmp_path):
    np.save(tmp_path / "stream.npy", scorefield.read_configurations(ensemble_file))
    imported = scorefield.import_ensemble(tmp_path / "stream.npy", CRITICAL, discard=10)
    found, if_independent = error_of_difference(imported, scorefield.load_ensemble(ensemble_file), tmp_path)
    assert found / if_independent == pytest.approx(math.sqrt(10 / 200 / 2), rel=0.3)


def test_stored_draws_that_one_seed_gave_the_same_noise_share_a_name(tmp_path):
    stored = scorefield.load_ensemble(STORED / "draws-v4.h5")
    at_other_kappa = replace(stored, summary=stored.summary[::-1])
    one, other = (exported(each, tmp_path / f"{n}.json.gz")[0] for n, each in enumerate((stored, at_other_kappa)))
    assert next(iter(one.values())).mc_names == next(iter(other.values())).mc_names


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # an odd period has two equal slices, which give no mass
@pytest.mark.parametrize("extent", [12, 9])
def test_the_exported_correlator_gives_the_free_fields_mass(extent, tmp_path):
    theory = Theory(shape=(extent, 2), kappa=0.24, lambda_=0)
    correlator = exported(scorefield.run_hmc(theory, 10_000, seed=1), tmp_path / "e.json.gz")[0]["two_point"]
    correlator.gamma_method()
    masses, exact = correlator.m_eff("cosh"), math.acosh(1 / (2 * theory.kappa) - 1)
    masses.gamma_method()
    assert extent == correlator.T
    for time in (0, 1, 2, extent - 2):
        assert abs(masses[time].value - exact) < 4 * masses[time].dvalue < 0.15 * exact


def test_a_long_lattices_correlator_has_its_period_and_no_unmeasured_values(tmp_path):
    chains = scorefield.run_hmc(Theory(shape=(300,), kappa=0.3, lambda_=0), 40, chains=1, seed=1)
    correlator = exported(chains, tmp_path / "e.json.gz")[0]["unchecked_two_point"]
    assert [time for time in range(correlator.T) if correlator[time] is None] == list(range(129, 172))
    assert correlator[299].value == correlator[1].value


def test_unreliable_numbers_are_tagged_as_such_and_none_are_an_error(tmp_path):
    found, description = exported(scorefield.run_hmc(CRITICAL, 60, seed=1), tmp_path / "e.json.gz")
    assert all(tag.startswith("unchecked_") for tag in found)
    assert description["estimate"]["problems"]
    with pytest.raises(InputError, match="no observables to export"):
        scorefield.export_pyerrors(scorefield.run_hmc(CRITICAL, 4, seed=1), tmp_path / "few.json.gz")


def test_the_csv_holds_every_digit_of_every_measurement(ensemble, tmp_path):
    scorefield.export_csv(ensemble, tmp_path / "e.csv")
    table, summary = np.genfromtxt(tmp_path / "e.csv", delimiter=",", names=True), ensemble.summary
    assert np.array_equal(table["index"], np.arange(len(ensemble)))
    assert all(np.array_equal(table[name], summary[name]) for name in summary.dtype.names[:-3])
    assert np.array_equal(table["two_point_2"], summary["two_point"][:, 2])
    if ensemble.header.has_controls:
        weights = np.exp(table["log_weight"] - table["log_weight"].max()) * table["control_factor"]
        expected = scorefield.estimate(ensemble).observables["phi_squared"].value
        assert np.average(table["phi_squared"], weights=weights) == pytest.approx(expected, rel=1e-12)
