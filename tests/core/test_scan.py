import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Measured, Scan, Theory
from scorefield.analysis.estimates import z_score
from scorefield.analysis.of_scans import ScanAnalysis, find_crossings
from scorefield.specs.scan import Curve, ScanSettings

GRID = np.linspace(0, 1, 41)


def curve(size, values, error):
    measured = [None if math.isnan(value) else Measured(value=value, error=error) for value in values]
    return Curve(method="hmc", size=size, observables={"binder_cumulant": measured})


def test_a_scan_matches_the_reference_between_its_runs_and_keeps_its_files(tmp_path):
    scan = scorefield.run_scan((8, 4), (0.249, 0.289), 0.022, 4000, seed=1, out=tmp_path)
    assert scan.reliable
    for each in scan.curves:
        for kappa in (0.25, 0.28):
            reference = REFERENCE[Theory(shape=(each.size,) * 2, kappa=kappa, lambda_=0.022)].observables
            for name, values in each.observables.items():
                assert abs(z_score(values[scan.kappa.index(kappa)], reference[name])) < 4, (each.size, kappa, name)
    (crossing,) = scan.crossings
    assert (crossing.sizes, 0.25 < crossing.kappa.value < 0.2705) == ((4, 8), True)  # as the reference's order changes

    assert Scan.model_validate_json((tmp_path / "scan.json").read_text()) == scan
    assert (tmp_path / "scan.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.glob("hmc-L*.h5"))) == len(scan.runs)
    last = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))[-1]
    assert float(last["binder_cumulant_error"]) == scan.curves[-1].observables["binder_cumulant"][-1].error
    with pytest.raises(InputError, match="already exists"):
        scorefield.run_scan((8, 4), (0.249, 0.289), 0.022, 4000, out=tmp_path)


def test_runs_too_far_apart_leave_a_gap_and_no_crossing_in_it():
    scan = scorefield.run_scan((4, 8), (0.24, 0.29), 0.022, 2000, points=2, seed=1)
    assert (scan.reliable, scan.crossings, scan.curves[1].observables["susceptibility"][25]) == (False, [], None)
    assert "give more points" in scan.problems[0]


def test_a_curve_has_a_value_only_where_a_reweighted_estimate_is_reliable():
    settings = ScanSettings(sizes=(4,), kappa=(0.25, 0.29), lambda_=0.022, samples=800, points=3, seed=1)
    analysis, run = ScanAnalysis(settings), settings.runs[1]
    analysis.add(run, ensemble := scorefield.run_hmc(run.theory, 800, seed=1))
    estimates = [scorefield.estimate(ensemble, reweight_to=kappa, with_curves=False) for kappa in settings.grid]
    assert any(len(each.problems) == 1 and "too uneven" in each.problems[0] for each in estimates)
    assert any(each.reliable for each in estimates)
    for value, expected in zip(analysis.finish().curves[0].observables["susceptibility"], estimates, strict=True):
        assert (value and str(value)) == (str(expected.observables["susceptibility"]) if expected.reliable else None)


def test_failed_runs_are_left_out_and_named(tmp_path):
    scan = scorefield.run_scan((4,), (0.26, 0.27), 0.022, 40, seed=1, out=tmp_path)
    assert not any(scan.curves[0].observables["binder_cumulant"])
    assert "At κ = 0.26: Chains of" in scan.problems[0]


def test_samplers_that_disagree_make_a_scan_unreliable():
    settings = ScanSettings(sizes=(4,), kappa=(0.27, 0.271), lambda_=0.022, method="both", seed=1)
    analysis = ScanAnalysis(settings)
    for run in settings.runs:
        theory = run.theory.model_copy(update={"lambda_": 0.022 if run.method == "hmc" else 0.03})
        analysis.add(run, scorefield.run_hmc(theory, 4000, seed=run.seed))
    assert "disagree on abs_magnetization at L = 4" in analysis.finish().problems[0]


@given(st.floats(0.3, 0.7), st.floats(1e-4, 0.02))
def test_the_crossing_of_two_lines_and_its_errors(where, error):
    (found,) = find_crossings(GRID, curve(4, 0.5 + (GRID - where), error), curve(8, 0.5 + 3 * (GRID - where), error))
    assert (found.kappa.value, found.kappa.error) == pytest.approx((where, error / math.sqrt(2)))
    assert (found.binder_cumulant.value, found.binder_cumulant.error) == pytest.approx((0.5, error * math.sqrt(10) / 2))


def test_noise_is_no_crossing():
    wiggle = 0.02 * np.sin(20 * GRID)
    assert not list(find_crossings(GRID, curve(4, wiggle, 0.01), curve(8, 0 * GRID, 0.01)))


def test_every_run_has_its_own_seed_whichever_samplers_are_asked_for():
    both, hmc = (
        ScanSettings(sizes=(8, 16), kappa=(0.26, 0.28), lambda_=0.022, method=each, seed=1) for each in ("both", "hmc")
    )
    assert len({run.seed for run in both.runs}) == len(both.runs) == 2 * len(hmc.runs)
    assert both.runs[: len(hmc.runs)] == hmc.runs


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kappa": (0.28, 0.26)}, "from a lower value"),
        ({"sizes": (8, 8)}, "must all differ"),
        ({"sizes": (8, 2000)}, "limit of 1,048,576 sites"),
        ({"sizes": (8, 512)}, "narrow it"),
        ({"lambda": 0}, "exists only for"),
        ({"updates": 5}, "trains nothing"),
    ],
)
def test_impossible_scans_are_refused(change, cause):
    with pytest.raises(ValidationError, match=cause):
        ScanSettings.model_validate({"sizes": (8, 16), "kappa": (0.26, 0.28), "lambda": 0.022} | change)
