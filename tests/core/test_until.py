"""Sampling until an error is reached."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError
from scorefield.runs import starts
from scorefield.runs.driver import Watcher, collect, drive
from scorefield.runs.until import review
from scorefield.specs.settings import SampleSettings
from tests.theories import CPU, CRITICAL


@pytest.fixture(params=["draws", "chains"])
def make(request, model):
    """A call, and goals that take it some ten thousand configurations."""
    if request.param == "draws":
        goals = {"binder_cumulant": 6e-5, "free_energy_density": 1e-3}
        return lambda **more: scorefield.sample(model, until=goals, seed=1, **more), goals
    goals = {"susceptibility": 0.2}
    return lambda **more: scorefield.run_hmc(CRITICAL, until=goals, seed=1, **more), goals


def test_a_run_reaches_its_errors_with_little_to_spare_and_is_right(make, tmp_path):
    (call, goals), batches = make, []
    ensemble = call(out=tmp_path / "e.h5", on_batch=batches.append)
    found = scorefield.estimate(scorefield.import_ensemble(tmp_path / "e.h5"))
    assert (found.reliable, found.diagnostics["error_reached"], found.samples) == (True, True, sum(map(len, batches)))
    assert 0.8 < max(found.observables[name].error / goal for name, goal in goals.items()) <= 1
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(found).values())) < 4
    assert len(set(np.unique(ensemble.summary["chain"], return_counts=True)[1])) == 1


def test_a_run_that_is_stopped_again_and_again_ends_the_same(make, monkeypatch, tmp_path):
    whole, reports = make[0](), []
    monkeypatch.setattr(Watcher, "seconds_between_reports", 0)
    monkeypatch.setattr(Watcher, "is_eager", True)

    def stop_now_and_then(progress):
        reports.append(progress)
        if len(reports) in (1, 2, 4, 6, 9) or len(reports) % 450 == 0:
            raise TimeoutError

    resumed = None
    while resumed is None:
        with suppress(TimeoutError):
            resumed = make[0](out=tmp_path / "e.h5", resume=True, on_progress=stop_now_and_then)
    assert np.array_equal(resumed.summary, whole.summary)


def test_a_loose_goal_still_gets_enough_to_pass_the_checks():
    found = scorefield.estimate(scorefield.run_hmc(CRITICAL, until={"binder_cumulant": 1}, chains=40, seed=1))
    assert (found.reliable, found.samples < 20_000) == (True, True)


def test_a_study_trains_longer_for_a_smaller_error():
    rough, fine = (scorefield.run_study(CRITICAL, until={"binder_cumulant": each}, seed=1) for each in (1e-3, 2e-5))
    assert (rough.reliable, fine.reliable, fine.hmc.samples) == (True, True, 10_000)
    assert fine.diffusion.observables["binder_cumulant"].error <= 2e-5
    assert fine.training.updates > 1.3 * rough.training.updates


def test_an_error_past_the_limit_is_refused_at_once(model):
    for call, first in ((scorefield.sample, model), (scorefield.run_hmc, CRITICAL), (scorefield.run_study, CRITICAL)):
        with pytest.raises(InputError, match="ask for a larger error"):
            call(first, until={"binder_cumulant": 1e-9}, seed=1)


def test_a_run_that_has_no_room_or_too_much_bias_ends_and_says_so(model):
    settings = SampleSettings(until={"binder_cumulant": 5e-5}, seed=1)
    run = starts.draws(settings, starts.Inputs(CPU, model))
    run.advance()
    while not run.samples:
        run.advance()
    run._most = run.samples
    ensemble = collect(run, drive(run, Watcher()))
    assert (len(ensemble), ensemble.header.sampler.error_reached) == (run._most, False)

    record = ensemble.header.sampler.model_copy(update={"observable_bias": 0.01})
    biased = review(replace(ensemble, header=ensemble.header.model_copy(update={"sampler": record})), settings.until)
    assert (biased.needed, biased.is_reached) == (0, False)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"until": {"binder": 1e-3}}, "binder_cumulant"),
        ({"until": {"binder_cumulant": 0}}, "greater than 0"),
        ({"until": {"binder_cumulant": 1e-3}, "samples": 500}, "give one of them"),
        ({"until": {"free_energy_density": 1e-3}}, "HMC does not give the free energy"),
    ],
)
def test_impossible_goals_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        scorefield.run_hmc(CRITICAL, **given)
