"""Training keeps its best model, goes back when it diverges, and keeps what a warm start knew."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from scorefield import Theory
from scorefield.models import training as training_module
from scorefield.models.polishing import Polishing
from scorefield.models.selection import divergence_estimate
from scorefield.models.training import Training
from scorefield.runs.checkpoint import encode_checkpoint, read_checkpoint
from scorefield.specs.settings import TrainSettings
from tests.theories import CPU, CRITICAL, normal

STRONG = Theory.from_mass((6, 6), -4, 6.975)


def ess(model):
    return scorefield.estimate(scorefield.sample(model, 4000, seed=1), with_curves=False).ess


@pytest.fixture(scope="module")
def strong():
    return scorefield.train(STRONG, updates=300, score_updates=100, seed=1, device="cpu")


@given(st.floats(0.01, 1), st.floats(-1000, 1000))
def test_the_divergence_of_log_normal_weights_is_half_their_variance(width, shift):
    log_weights = shift + width * normal(20_000).numpy()
    log_weights[:100] -= 50  # draws of no weight
    assert divergence_estimate(log_weights) == pytest.approx(width**2 / 2, rel=0.06)


@pytest.mark.parametrize("steps", [4, 60])
def test_polishing_takes_the_steps_that_its_force_needs(strong, steps):
    """With too few, the force's error drives the training, and in the end makes it diverge."""
    diffusion, noise = copy.deepcopy(strong.diffusion), normal(32, 6, 6).float()
    polishing = Polishing(diffusion, TrainSettings(theory=STRONG, variable="field"), torch.Generator())
    polishing.steps = steps
    for _ in range(12):
        polishing.adapt_steps(noise)
    exact, *forces = (polishing.follow(noise, n).force for n in (200, polishing.steps, polishing.steps // 2))
    chosen, halved = (((force - exact).square().sum(1) / exact.square().sum(1)).median() for force in forces)
    assert chosen < 0.011 < halved


def test_polishing_takes_no_more_steps_in_its_second_half_than_its_time_allows_for(strong):
    settings = TrainSettings(theory=STRONG, variable="field", updates=1000)
    polishing = Polishing(copy.deepcopy(strong.diffusion), settings, torch.Generator())
    polishing.update()
    polishing._flow.levels[-1].weights.data *= 20  # which makes the flow stiff
    steps = [polishing.steps]
    for polishing.rate_schedule.completed in (199, 200):
        polishing.adapt_steps(normal(32, 6, 6).float())
        steps.append(polishing.steps)
    assert steps[0] < steps[1] == steps[2] == steps[0] * polishing.slowdown


def spoiled(settings, at, factor, file=None):
    """A training whose learning weights are multiplied by `factor` after so many updates."""
    training = Training(settings, CPU)
    while not training.done:
        training.advance()
        if training.progress.completed == at:
            for parameter in training._fit._parameters:
                parameter.data.mul_(factor)
        if file and training.progress.completed % 35 == 0:
            file.write_bytes(encode_checkpoint(training.state()))
            (training := Training(settings, CPU)).restore(read_checkpoint(file, CPU))
    return training


@pytest.mark.parametrize(("at", "factor"), [(55, math.nan), (125, math.nan), (125, 3)])
def test_a_training_that_diverges_goes_back_and_ends_well(monkeypatch, at, factor):
    monkeypatch.setattr(training_module, "_UPDATES_BETWEEN_JUDGEMENTS", 40)
    training = spoiled(TrainSettings(theory=CRITICAL, updates=200, score_updates=100, seed=1), at, factor)
    assert training._matching.rate_schedule.setbacks if at < 100 else training._fit.rate_schedule.setbacks
    model = training.finish()
    assert (model.training.updates, bool(model.diffusion.flow)) == (200, True)
    assert ess(model) > 0.98


def test_score_matching_at_a_ruinous_rate_is_undone():
    model = scorefield.train(CRITICAL, updates=200, score_updates=50, learning_rate=1, seed=1, device="cpu")
    assert ess(model) > 0.9


def test_going_back_survives_a_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr(training_module, "_UPDATES_BETWEEN_JUDGEMENTS", 20)
    settings = TrainSettings(theory=CRITICAL, updates=80, score_updates=40, seed=1)
    whole, resumed = (spoiled(settings, 72, math.nan, file).finish() for file in (None, tmp_path / "checkpoint"))
    assert whole.fingerprint == resumed.fingerprint


@pytest.mark.parametrize("factor", [math.nan, 3])
def test_a_training_that_is_spoiled_at_its_end_gives_an_earlier_model(factor):
    model = spoiled(TrainSettings(theory=CRITICAL, updates=110, score_updates=100, seed=1), 110, factor).finish()
    shorter = scorefield.train(CRITICAL, updates=100, polish=False, seed=1, device="cpu")
    assert not model.diffusion.flow
    assert min(ess(model), model.training.ess) > ess(shorter) - 0.01


def test_a_polishing_too_short_to_help_does_no_harm():
    shorter, longer = (scorefield.train(CRITICAL, updates=n, score_updates=200, seed=1) for n in (200, 202))
    assert 1 - ess(longer) < 1.2 * (1 - ess(shorter))


@pytest.mark.parametrize("length", [{"updates": 1}, {"updates": 60}, {"updates": 20, "score_updates": 100}])
def test_a_warm_start_keeps_what_the_model_knew(strong, length, device):
    warm = scorefield.train(STRONG, init=strong, **length, seed=2, device=device)
    assert 1 - ess(warm) < 1.2 * (1 - ess(strong)) < 0.1


def test_a_short_warm_start_polishes_and_its_record_repeats_it(strong):
    larger = STRONG.model_copy(update={"shape": (8, 8)})
    warm = scorefield.train(larger, init=strong, updates=40, seed=2, device="cpu")
    assert ess(warm) > 0.9
    again = scorefield.train(larger, init=strong, updates=40, seed=2, device="cpu", **dict(warm.training.recipe))
    assert (warm.training.recipe.score_updates, again.fingerprint) == (12, warm.fingerprint)


def test_a_timed_warm_start_polishes_and_its_record_repeats_it(strong):
    nearby = STRONG.model_copy(update={"kappa": STRONG.kappa + 0.002})
    timed = scorefield.train(nearby, init=strong, max_seconds=1, seed=2, device="cpu").training
    again = scorefield.train(nearby, init=strong, updates=timed.updates, seed=2, device="cpu", **dict(timed.recipe))
    assert (again.training.ess, bool(again.diffusion.flow)) == (timed.ess, True)


def test_a_warm_start_from_a_distant_theory_leaves_its_polished_flow_behind(strong):
    distant = Theory(shape=(6, 6), kappa=0.2705, lambda_=0.022)
    assert ess(scorefield.train(distant, init=strong, updates=240, seed=2, device="cpu")) > 0.95
