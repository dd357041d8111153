"""Training by way of smaller lattices, and for a range of κ."""

import math
import time
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.models import ladder
from scorefield.models.ladder import Ladder, rungs, time_shares
from scorefield.models.polishing import Polishing
from scorefield.runs.kinds import KINDS
from scorefield.specs.scan import ScanSettings
from scorefield.specs.settings import TrainSettings
from tests import exact
from tests.core.test_checkpoint import interrupted
from tests.theories import CPU, CRITICAL

ENDS = (0.25, 0.28)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    file = tmp_path_factory.mktemp("range") / "model.safetensors"
    scorefield.train(CRITICAL, kappa=ENDS, updates=700, seed=1, device="cpu", out=file)
    return scorefield.load_model(file, "cpu")


@given(st.lists(st.integers(2, 300), min_size=1, max_size=4).map(tuple))
def test_rungs_grow_from_a_small_lattice_by_about_two(shape):
    shapes = [*rungs(shape), shape]
    assert [math.prod(each) <= 512 and max(each) <= 64 for each in shapes] == [True] + [False] * len(shapes[1:])
    assert all(1 <= high / low < 3 for pair in pairwise(shapes) for low, high in zip(*pair, strict=True))
    assert rungs(shape, smallest=math.prod(shapes[0])) == shapes[1:-1]


def test_a_ladder_is_far_ahead_of_the_same_updates_alone():
    theory, reports = Theory(shape=(24, 24), kappa=0.2705, lambda_=0.022), []
    climbed = scorefield.train(theory, updates=120, ladder_updates=400, seed=1, on_progress=reports.append)
    alone = scorefield.train(theory, updates=120, ladder_updates=0, seed=1)
    assert (climbed.training.updates, climbed.training.init, reports[-1].completed) == (120, None, 520)
    ahead, behind = (scorefield.estimate(scorefield.sample(each, 2000, seed=1)).ess for each in (climbed, alone))
    assert 1 - ahead < (1 - behind) / 2  # the factor is 2.6 to 6.6, by the seed


def test_a_ladder_goes_on_exactly_and_its_record_repeats_it(monkeypatch, tmp_path):
    monkeypatch.setattr(ladder, "_MOST_SITES_AT_FIRST", 16)
    monkeypatch.setattr(ladder, "_FEWEST_UPDATES", 1)
    chosen = TrainSettings(
        theory=Theory(shape=(16, 6), kappa=0.26, lambda_=0.022), kappa=(0.25, 0.26), updates=21, seed=1
    )
    resumed = interrupted(lambda: Ladder(chosen, CPU), CPU, tmp_path / "checkpoint", every=7)[0].finish()
    assert resumed.training.recipe.ladder_updates == (42, 21)
    again = scorefield.train(chosen.theory, kappa=chosen.kappa, updates=21, seed=1, **dict(resumed.training.recipe))
    torch.testing.assert_close(again.diffusion.state_dict(), resumed.diffusion.state_dict(), rtol=0, atol=0)


@given(st.floats(1, 1e6), st.integers(2, 8), st.floats(1.5, 16))
def test_the_last_lattice_always_has_time_to_settle_and_has_most_of_it_where_that_is_ample(seconds, count, growth):
    shares = time_shares(costs := [0.01 * growth**rung for rung in range(count)], seconds)
    assert (sum(shares), min(shares) > 0) == (pytest.approx(1), True)
    assert shares[-1] >= min(0.7, 50 * costs[-1] / seconds)
    assert shares[-1] > 0.5 or seconds < 1000 * costs[-1]


@pytest.mark.parametrize("slowness", [1, 5])
def test_a_timed_ladder_keeps_its_time_on_a_slow_machine_and_its_record_repeats_it(slowness, monkeypatch, tmp_path):
    """The clock moves only in an update of polishing, by what that is said to cost."""
    now, update = [0.0], Polishing.update

    def timed_update(polishing):
        now[0] += slowness * 0.001 * polishing._lattice.volume
        update(polishing)

    monkeypatch.setattr(Polishing, "update", timed_update)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(ladder, "update_seconds", lambda shape, _: 0.001 * math.prod(shape))
    monkeypatch.setattr(ladder, "_MOST_SITES_AT_FIRST", 16)
    monkeypatch.setattr(ladder, "_FEWEST_UPDATES", 1)
    chosen = TrainSettings(theory=Theory(shape=(16, 6), kappa=0.26, lambda_=0.022), max_seconds=6 * slowness, seed=1)
    timed = interrupted(lambda: Ladder(chosen, CPU), CPU, tmp_path / "checkpoint", every=50)[0].finish()
    assert 0.8 < timed.training.seconds / chosen.max_seconds <= 1
    again = scorefield.train(chosen.theory, updates=timed.training.updates, seed=1, **dict(timed.training.recipe))
    torch.testing.assert_close(again.diffusion.state_dict(), timed.diffusion.state_dict(), rtol=0, atol=0)


def test_updates_for_each_rung_are_read_from_text_and_must_fit_the_ladder():
    theory = Theory(shape=(64, 64), kappa=0.26, lambda_=0.022)
    assert Ladder(TrainSettings(theory=theory, ladder_updates="300, 20"), CPU).state()["updates"] == [300, 20]
    with pytest.raises(scorefield.InputError, match="each of the rungs: 16×16, 32×32"):
        scorefield.train(theory, ladder_updates=[3, 2, 1])


@pytest.mark.parametrize("kappa", [0.25, 0.2705, 0.28])
def test_one_model_is_right_across_its_range(wide, kappa):
    found = scorefield.estimate(scorefield.sample(wide, kappa=kappa, seed=1))
    assert (found.reliable, found.theory.kappa, found.ess > 0.99, wide.training.ess > 0.98) == (True, kappa, True, True)
    assert max(map(abs, REFERENCE[found.theory].z_scores(found).values())) < 4


def test_a_range_in_a_field_matches_quadrature(device):
    theory = Theory(shape=(2, 2), kappa=0.2, lambda_=0.3, external_field=0.05)
    model = scorefield.train(theory, kappa=(0.1, 0.3), updates=450, seed=1, device=device)
    for kappa in (0.1, 0.237):
        found = scorefield.estimate(scorefield.sample(model, kappa=kappa, seed=1))
        exact.assert_agrees(found, exact.quadrature(theory.at_coupling(kappa)))


def test_at_one_kappa_it_is_an_ordinary_model(wide, tmp_path):
    wide.at(0.26).save(tmp_path / "one.safetensors")
    one, other = (
        scorefield.sample(tmp_path / "one.safetensors", 300, seed=1),
        scorefield.sample(wide, 300, kappa=0.26, seed=1),
    )
    assert (one.summary == other.summary).all()
    assert scorefield.run_chain(wide, 40, kappa=0.26, seed=1).header.theory.kappa == 0.26
    assert scorefield.train(CRITICAL, init=wide, updates=6, seed=1).training.ess > 0.9


def test_a_kappa_that_a_model_does_not_serve_is_refused(wide, model):
    for call in (
        lambda: scorefield.sample(wide),
        lambda: scorefield.sample(wide, kappa=0.29),
        lambda: wide.log_density([[0] * 4] * 4),
    ):
        with pytest.raises(InputError, match=r"serves κ from 0\.25 to 0\.28"):
            call()
    with pytest.raises(InputError, match=r"serves κ = 0\.2705 alone"):
        scorefield.sample(model, kappa=0.27)
    assert model.at(0.2705) is model


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kappa": (0.28, 0.25)}, "from a lower value"),
        ({"kappa": (0.25,)}, "kappa"),
        ({"kappa": ENDS, "network": "unet"}, "learned in polishing"),
        ({"kappa": ENDS, "updates": 2}, "leave none"),
        ({"theory": {"shape": [4, 4], "kappa": [0.1, 0.3], "lambda": 0}}, "exists only for"),
    ],
)
def test_impossible_ranges_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        TrainSettings.model_validate({"theory": CRITICAL} | given)


def test_a_scan_trains_once_for_each_size_from_a_smaller_one_that_was_listed_before():
    settings = ScanSettings(sizes=(8, 16, 4, 12), kappa=(0.26, 0.262), lambda_=0.022, method="diffusion", seed=1)
    trainings = [step for step in KINDS["scan"].steps(settings) if not step.samples]
    sizes = [(step.theory.shape[0], step.init and step.init.theory.shape[0]) for step in trainings]
    assert sizes == [(4, None), (8, None), (12, 8), (16, 8)]
    assert {step.settings.kappa for step in trainings} == {settings.kappa}
