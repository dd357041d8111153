"""Calls with `out` that are stopped again and again, against those that never are."""

import itertools
import json

import numpy as np
import pytest

import scorefield
from scorefield import InputError, Theory
from scorefield.files.model_file import read_model
from tests.theories import CRITICAL

TILTED = Theory(shape=(4, 4), kappa=0.27, lambda_=0.6, external_field=0.05)


@pytest.fixture(autouse=True)
def _checkpoint_and_report_at_every_step(monkeypatch):
    monkeypatch.setattr("scorefield.runs.driver._SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    monkeypatch.setattr("scorefield.runs.driver.Watcher.seconds_between_reports", 0)


def stop_after(steps):
    count = itertools.count(1)

    def on_progress(_):
        if next(count) == steps:
            raise KeyboardInterrupt

    return on_progress


def stop_past(configurations):
    def on_progress(progress):
        if progress.stage == "hmc" and progress.completed > configurations:
            raise KeyboardInterrupt

    return on_progress


def with_stops(call, steps):
    """Give the result, and how often the call was stopped on the way."""
    for stops in range(100):
        try:
            return call(resume=True, on_progress=stop_after(steps)), stops
        except KeyboardInterrupt:
            pass
    raise AssertionError("the call makes no progress")


def content(path):
    """All that a file holds but its times."""
    if path.suffix == ".h5":
        return scorefield.read_configurations(path).tobytes(), scorefield.load_ensemble(path).summary.tobytes()
    if path.suffix == ".safetensors":
        return {name: array.tobytes() for name, array in read_model(path)[1].items()}
    if path.suffix == ".json":
        return json.loads(
            path.read_text(), object_hook=lambda found: {k: v for k, v in found.items() if "seconds" not in k}
        )
    return path.read_bytes()


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and content(path) for path in folder.rglob("*")}


CALLS = {
    "hmc.h5": lambda _, **more: scorefield.run_hmc(TILTED, 300, **more),
    "sample.h5": lambda model, **more: scorefield.sample(model, 8192 * 35, steps=4, **more),
    "chain.h5": lambda model, **more: scorefield.run_chain(model, 100, steps=4, **more),
    "model.safetensors": lambda _, **more: scorefield.train(TILTED, updates=70, score_updates=40, **more),
    "study": lambda _, **more: scorefield.run_study(CRITICAL, 200, updates=50, **more),
    "scan": lambda _, **more: scorefield.run_scan(
        [2], (0.26, 0.27), 0.022, 100, method="both", updates=9, points=2, **more
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_that_is_stopped_and_resumed_gives_the_same_bits(name, model_file, tmp_path):
    CALLS[name](model_file, seed=1, out=tmp_path / "whole" / name)
    _, stops = with_stops(lambda **more: CALLS[name](model_file, seed=1, out=tmp_path / "broken" / name, **more), 30)
    assert stops
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_an_integration_is_resumed_too(tmp_path, monkeypatch):
    monkeypatch.setattr("scorefield.runs.driver._SECONDS_BETWEEN_CHECKPOINTS", (0.05, 0.05))
    theory = Theory(shape=(2, 2), kappa=0.1, lambda_=0.1)
    whole = scorefield.free_energy(theory, 0.01, seed=1)
    resumed, stops = with_stops(
        lambda **more: scorefield.free_energy(theory, 0.01, seed=1, out=tmp_path / "f.json", **more), 1200
    )
    assert (resumed.observables, stops > 0) == (whole.observables, True)
    assert (
        scorefield.free_energy(theory, 0.01, out=tmp_path / "f.json", resume=True, on_progress=stop_after(1)) == resumed
    )


def test_a_drawn_seed_is_kept_between_steps_and_after_the_end(tmp_path, monkeypatch):
    def stop_after_training(progress):
        if progress.stage == "sampling":
            raise KeyboardInterrupt

    monkeypatch.setattr("scorefield.runs.driver._SECONDS_BETWEEN_CHECKPOINTS", (1e9, 1e9))
    with pytest.raises(KeyboardInterrupt):
        scorefield.run_study(CRITICAL, 200, updates=5, out=tmp_path, resume=True, on_progress=stop_after_training)
    seed = scorefield.load_model(tmp_path / "model.safetensors").training.seed
    study, stages = scorefield.run_study(CRITICAL, 200, updates=5, out=tmp_path, resume=True), []
    again = scorefield.run_study(
        CRITICAL, 200, updates=5, out=tmp_path, resume=True, on_progress=lambda each: stages.append(each.stage)
    )
    assert (study.hmc.seed, again.z, stages) == (seed, study.z, ["analysis"])


def test_every_batch_is_shown_once_however_much_was_done_before(tmp_path):
    def fields_shown(**more):
        batches = []
        scorefield.run_hmc(CRITICAL, 400, seed=1, out=tmp_path / "e.h5", resume=True, on_batch=batches.append, **more)
        return np.concatenate([batch.fields for batch in batches])

    with pytest.raises(KeyboardInterrupt):
        fields_shown(on_progress=stop_past(200))
    resumed = fields_shown()
    assert np.array_equal(resumed, scorefield.read_configurations(tmp_path / "e.h5")["field"])
    assert np.array_equal(resumed, fields_shown())


def test_other_settings_never_go_on_from_a_checkpoint_nor_destroy_it(tmp_path):
    def run(samples, **more):
        return scorefield.run_hmc(CRITICAL, samples, seed=1, out=tmp_path / "e.h5", **more)

    with pytest.raises(KeyboardInterrupt):
        run(100, on_progress=stop_after(20))
    with pytest.raises(InputError, match="other settings"):
        run(101, resume=True)
    assert len(run(102)) == 102
    with pytest.raises(InputError, match="not made by this command"):
        run(100, resume=True)
    reports = []
    assert len(run(100, resume=True, overwrite=True, on_progress=reports.append)) == 100
    assert reports[0].completed == 20
    assert [path.name for path in tmp_path.iterdir()] == ["e.h5"]


def test_damaged_configurations_in_a_checkpoint_are_noticed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        scorefield.run_hmc(CRITICAL, 400, seed=1, out=tmp_path / "e.h5", on_progress=stop_past(8))
    (segment,) = tmp_path.rglob("0.segment")
    segment.write_bytes(bytes(4) + segment.read_bytes()[4:])
    with pytest.raises(InputError, match=r"delete .*damaged"):
        scorefield.run_hmc(CRITICAL, 400, seed=1, out=tmp_path / "e.h5", resume=True)


def test_a_missing_segment_is_named_and_overwriting_starts_afresh(tmp_path):
    def run(**more):
        return scorefield.run_hmc(CRITICAL, 400, seed=1, out=tmp_path / "e.h5", **more)

    with pytest.raises(KeyboardInterrupt):
        run(on_progress=stop_past(20))
    next(tmp_path.rglob("4.segment")).unlink()
    with pytest.raises(InputError, match="damaged"):
        run(resume=True)
    assert len(run(overwrite=True)) == 400


def test_a_seed_that_was_given_is_taken_over_only_on_request(tmp_path):
    for name, resume in (("a.h5", True), ("b.h5", False)):
        with pytest.raises(KeyboardInterrupt):
            scorefield.run_hmc(CRITICAL, 20, seed=1, out=tmp_path / name, on_progress=stop_after(5))
        assert (scorefield.run_hmc(CRITICAL, 20, out=tmp_path / name, resume=resume).header.seed == 1) == resume


def test_the_draws_of_a_model_that_is_gone_do_not_go_on(tmp_path):
    def stop_in_sampling(progress):
        if progress.stage == "sampling" and progress.completed > 8192:
            raise KeyboardInterrupt

    def study(on_progress):
        return scorefield.run_study(
            CRITICAL, 20_000, updates=5, seed=1, out=tmp_path, resume=True, on_progress=on_progress
        )

    with pytest.raises(KeyboardInterrupt):
        study(stop_in_sampling)
    (tmp_path / "model.safetensors").unlink()
    reports = []
    with pytest.raises(KeyboardInterrupt):
        study(lambda progress: reports.append(progress) or stop_in_sampling(progress))
    assert next(each.completed for each in reports if each.stage == "sampling") == 8192


def test_a_users_own_files_among_the_checkpoints_are_left_alone(tmp_path):
    theirs = [tmp_path / "e.h5.checkpoint" / name for name in ("seed", "site/staging/a", "old/checkpoint.safetensors")]
    for file in theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("42")
    assert scorefield.run_hmc(CRITICAL, 10, out=tmp_path / "e.h5", overwrite=True, resume=True).header.seed != 42
    assert [file.read_text() for file in theirs] == ["42"] * 3


def test_two_calls_cannot_share_an_output(tmp_path):
    def run_another(_):
        scorefield.run_hmc(CRITICAL, 10, out=tmp_path / "e.h5")

    with pytest.raises(InputError, match="another process"):
        scorefield.run_hmc(CRITICAL, 10, out=tmp_path / "e.h5", on_progress=run_another)


def test_a_scan_is_given_more_sizes(tmp_path, monkeypatch):
    def scan(sizes, out, lambda_=0.022, **more):
        return scorefield.run_scan(sizes, (0.26, 0.27), lambda_, 500, points=2, out=tmp_path / out, **more)

    monkeypatch.setattr("scorefield.runs.driver._SECONDS_BETWEEN_CHECKPOINTS", (1, 30))
    seed = scan([2], "grown").settings.seed
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("grown/*.h5")}
    with pytest.raises(InputError, match=r"lambda = 0\.022, and cannot go on with 0\.03"):
        scan([3], "grown", 0.03, resume=True)
    assert scan([3], "grown", resume=True) == scan([2, 3], "whole", seed=seed)
    assert contents(tmp_path / "grown") == contents(tmp_path / "whole")
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_resuming_needs_an_output():
    with pytest.raises(InputError, match="give `out` too"):
        scorefield.run_hmc(CRITICAL, resume=True)
