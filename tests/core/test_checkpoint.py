"""A run that is rebuilt from its checkpoint, again and again, against one that was never interrupted."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import scorefield
from scorefield.files.unfinished import Unfinished
from scorefield.models.ladder import Ladder
from scorefield.models.training import Training
from scorefield.runs import starts
from scorefield.runs.checkpoint import Checkpoint, encode_checkpoint, read_checkpoint
from scorefield.specs.settings import HmcSettings, SampleSettings, TrainSettings
from tests.theories import CRITICAL

TIMES = {"seconds", "warmup_seconds"}


def interrupted(build, device, file, every):
    """Run to the end, starting afresh from a checkpoint after every few steps. Gives the last run and all batches."""
    run, batches = build(), []
    while not run.done:
        batches += [run.advance() for _ in range(every) if not run.done]
        file.write_bytes(encode_checkpoint(run.state()))
        run = build()
        run.restore(read_checkpoint(file, device))
    return run, [batch for batch in batches if batch]


def assert_same_ensemble(run, batches, whole, fields):
    assert np.array_equal(np.concatenate([batch.fields for batch in batches]), np.concatenate(fields))
    known_early = [name for name in whole.summary.dtype.names if name != "control_factor"]
    assert np.array_equal(np.concatenate([batch.summary for batch in batches])[known_early], whole.summary[known_early])
    assert run.finish().sampler.model_dump(exclude=TIMES) == whole.header.sampler.model_dump(exclude=TIMES)


@pytest.mark.parametrize(
    "recipe", [{"updates": 160, "score_updates": 124}, {"updates": 30, "preset": "paper", "batch_size": 16}]
)
def test_training_goes_on_exactly(recipe, device, tmp_path):
    chosen = TrainSettings(theory=CRITICAL, **recipe, seed=1)
    resumed = interrupted(lambda: Ladder(chosen, device), device, tmp_path / "checkpoint", every=25)[0].finish()
    whole = scorefield.train(CRITICAL, **recipe, seed=1, device=device)
    torch.testing.assert_close(resumed.diffusion.state_dict(), whole.diffusion.state_dict(), rtol=0, atol=0)
    assert resumed.training.model_dump(exclude=TIMES) == whole.training.model_dump(exclude=TIMES)


def test_a_timed_training_keeps_its_length_and_its_spent_time(tmp_path):
    chosen, cpu = TrainSettings(theory=CRITICAL, max_seconds=1, seed=1), torch.device("cpu")
    assert Training(chosen, cpu).progress.completed == 0  # a worker asks before the first update
    resumed = interrupted(lambda: Training(chosen, cpu), cpu, tmp_path / "checkpoint", every=7)[0].finish()
    repeated = scorefield.train(CRITICAL, updates=resumed.training.updates, **dict(resumed.training.recipe), seed=1)
    assert (resumed.training.stopped_by, resumed.training.ess) == ("max_seconds", repeated.training.ess)


@settings(max_examples=6)
@given(
    shape=st.lists(st.integers(2, 5), min_size=1, max_size=3),
    lambda_=st.sampled_from([0.022, 0.6]),
    plain=st.booleans(),
    every=st.integers(9, 40),
)
def test_hmc_goes_on_exactly(tmp_path_factory, shape, lambda_, plain, every):
    theory, cpu, fields = scorefield.Theory(shape=shape, kappa=0.1, lambda_=lambda_), torch.device("cpu"), []
    chosen = HmcSettings(theory=theory, samples=201, plain=plain, seed=every)
    whole = scorefield.run_hmc(**dict(chosen), device=cpu, on_batch=lambda batch: fields.append(batch.fields))
    file = tmp_path_factory.mktemp("hmc") / "checkpoint"
    assert_same_ensemble(*interrupted(lambda: starts.hmc(chosen, starts.Inputs(cpu)), cpu, file, every), whole, fields)


def test_sampling_goes_on_exactly(model, tmp_path):
    chosen, fields = SampleSettings(samples=5000, seed=1), []
    whole = scorefield.sample(model, 5000, seed=1, on_batch=lambda batch: fields.append(batch.fields))
    resumed = interrupted(
        lambda: starts.draws(chosen, starts.Inputs(model.device, model)),
        torch.device("cpu"),
        tmp_path / "checkpoint",
        every=1,
    )
    assert_same_ensemble(*resumed, whole, fields)


def test_work_with_an_earlier_releases_checkpoint_starts_again_without_its_configurations(tmp_path):
    (staging := tmp_path / "staging").mkdir()
    workspace, cpu = Unfinished(tmp_path, CRITICAL), torch.device("cpu")
    workspace.checkpoint.write_bytes(encode_checkpoint({}).replace(b'"format_version":"6"', b'"format_version":"3"'))
    workspace.segment(50).write_bytes(b"of another run")
    checkpoint = Checkpoint(workspace, staging, "start again")
    checkpoint.restore(run := starts.hmc(HmcSettings(theory=CRITICAL), starts.Inputs(cpu)), cpu)
    assert (checkpoint.configurations, run.progress.completed, workspace.segment(50).exists()) == (0, 0, False)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    content, file = encode_checkpoint({"count": 1234, "values": torch.ones(3)}), tmp_path / "checkpoint"
    for damaged in (content[:-1], content[:-1] + b"\0", content.replace(b"1234", b"1235")):
        file.write_bytes(damaged)
        with pytest.raises(scorefield.InputError, match="damaged"):
            read_checkpoint(file, torch.device("cpu"))


@pytest.mark.gpu
def test_training_moves_between_devices(tmp_path):
    chosen, file = TrainSettings(theory=CRITICAL, updates=300, score_updates=150, seed=1), tmp_path / "checkpoint"
    for device in map(torch.device, ("cuda", "cpu", "cuda")):
        training = Training(chosen, device)
        if file.exists():
            training.restore(read_checkpoint(file, device))
        for _ in range(100):
            training.advance()
        file.write_bytes(encode_checkpoint(training.state()))
    assert training.finish().training.ess > 0.98


def test_hmc_with_cluster_updates_goes_on_exactly(tmp_path):
    cpu, fields = torch.device("cpu"), []
    chosen = HmcSettings(theory=scorefield.Theory(shape=(40,), kappa=0.8, lambda_=0.1), samples=201, seed=1)
    whole = scorefield.run_hmc(**dict(chosen), device=cpu, on_batch=lambda batch: fields.append(batch.fields))
    assert whole.header.sampler.clusters
    assert_same_ensemble(
        *interrupted(lambda: starts.hmc(chosen, starts.Inputs(cpu)), cpu, tmp_path / "checkpoint", 30), whole, fields
    )
