import gzip
import json
import socket

import numpy as np
import pyerrors
import pytest

import scorefield
from scorefield import InputError
from tests.theories import CRITICAL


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
        assert theirs.dvalue == pytest.approx(measured.error, rel=0.07)


def test_exports_keep_correlations_within_an_ensemble_and_have_none_between_two(ensemble_file, tmp_path):
    one, _ = exported(scorefield.load_ensemble(ensemble_file), tmp_path / "one.json.gz")
    other, _ = exported(scorefield.run_hmc(CRITICAL, 2001, seed=2), tmp_path / "other.json.gz")
    connected = one["susceptibility"] - 16 * one["abs_magnetization"] ** 2
    assert (connected - one["abs_susceptibility"]).is_zero(atol=1e-9)
    assert one["phi_squared"].e_names != other["phi_squared"].e_names
    assert socket.gethostname() not in json.loads(gzip.decompress((tmp_path / "one.json.gz").read_bytes()))["host"]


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
    assert all(np.array_equal(table[name], summary[name]) for name in summary.dtype.names[:-1])
    assert np.array_equal(table["two_point_2"], summary["two_point"][:, 2])
