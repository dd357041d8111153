"""Other people's chains that are sound, but short, slow or stuck in one well."""

import numpy as np
import pytest
from scipy.stats import skew

from scorefield import estimate
from scorefield.analysis.checks import Checks
from scorefield.analysis.identities import check_identities
from scorefield.ensemble import INDEPENDENT
from scorefield.specs.records import ImportRecord
from tests.core.test_analysis import autoregressive, ensemble_of

IMPORTED = ImportRecord(layout="(N, 4)", chains=1, weighted=False, discarded=0, scale=1)


def zero_mode_z(values):
    check_identities(checks := Checks(""), ensemble_of(values, IMPORTED, chain=0))
    return checks.diagnostics["zero_mode_virial_z"]


def test_the_zero_modes_z_is_standard_normal_on_short_chains():
    z = np.array([zero_mode_z(chain) for chain in autoregressive(600, 1500, 0.8).T])
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.1)
    assert abs(skew(z)) < 0.25  # value/error has about −0.8
    assert np.abs(z).max() < 4


@pytest.mark.parametrize("width", [0.8, 1.25])
def test_the_zero_modes_z_still_finds_a_wrong_width(width):
    assert all(abs(zero_mode_z(width * chain)) > 4 for chain in autoregressive(5000, 10, 0.8).T)


def in_wells(signs, chain=0):
    """m is ±2 with a width of 0.2, and both identities hold."""
    noise = np.random.default_rng(0).normal(size=len(signs))
    made = ensemble_of(noise, IMPORTED, chain=chain)
    made.summary["magnetization"] = signs * (2 + 0.2 * noise)
    return made


@pytest.mark.parametrize(
    "ensemble",
    [
        in_wells(np.ones(4000)),
        in_wells(np.repeat([1, -1, 1, -1], [1500, 700, 1200, 600])),
        in_wells(np.tile([1, 1, -1], 1400), chain=np.tile([0, 1, 2], 1400)),
        in_wells(-np.ones(4000), chain=INDEPENDENT),
    ],
    ids=["never tunnels", "seldom tunnels", "each chain in its own well", "collapsed flow"],
)
def test_an_ensemble_that_favours_one_well_gives_the_symmetric_answer(ensemble):
    found, magnetization = estimate(ensemble), ensemble.summary["magnetization"]
    assert found.diagnostics["signs_randomised"]
    assert abs(found.observables["magnetization"].value) < 4 * found.observables["magnetization"].error < 0.15
    assert found.observables["abs_magnetization"].value == pytest.approx(np.abs(magnetization).mean())
    left, right = np.reshape([each.value for each in found.curves.histogram.reweighted], (2, -1)).sum(1)
    assert left / right == pytest.approx(1, abs=0.13)


def test_an_ensemble_that_changes_sign_freely_keeps_its_own_magnetization():
    ensemble = in_wells(np.sign(autoregressive(4000, 1, 0.9, seed=1)[:, 0]))
    found = estimate(ensemble)
    assert "signs_randomised" not in found.diagnostics
    assert found.observables["magnetization"].value == pytest.approx(ensemble.summary["magnetization"].mean())
