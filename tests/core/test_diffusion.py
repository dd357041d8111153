"""Training and weighted draws, against known answers."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, NumericalError, Theory
from scorefield.models import score, step_control
from scorefield.models.flow import Flow
from scorefield.models.learning_rate import RateSchedule
from scorefield.samplers.draws import noise_for
from scorefield.specs.parts import Scheme
from tests import exact
from tests.theories import CRITICAL, FREE, TINY


def draw(model, samples, seed):
    batches = []
    ensemble = scorefield.sample(model, samples, seed=seed, on_batch=batches.append)
    return np.concatenate([batch.fields for batch in batches]), ensemble


@pytest.mark.parametrize("theory", FREE, ids=str)
def test_free_fields_stop_at_the_target_and_give_ln_z(theory, device):
    model = scorefield.train(theory, seed=1, device=device)
    assert model.training.stopped_by == "target"
    estimate = scorefield.estimate(scorefield.sample(model, seed=1))
    exact.assert_agrees(estimate, exact.free_field(theory))
    assert estimate.observables["free_energy_density"].error < 1e-4


@pytest.mark.parametrize("theory", TINY, ids=str)
def test_tiny_lattices_against_quadrature(theory, device):
    model = scorefield.train(theory, updates=300, seed=1, device=device)
    estimate = scorefield.estimate(scorefield.sample(model, 20_000, seed=1))
    exact.assert_agrees(estimate, exact.quadrature(theory))
    assert estimate.ess > 0.9


def test_a_short_training_beats_the_paper_at_the_transition(model):
    estimate = scorefield.estimate(scorefield.sample(model, 20_000, seed=1))
    assert estimate.reliable
    assert estimate.ess > REFERENCE[CRITICAL].paper_ess
    assert estimate.ess == pytest.approx(model.training.ess, abs=0.005)
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(estimate).values())) < 4


def test_reweighting_corrects_an_under_trained_model():
    ensemble = scorefield.sample(scorefield.train(CRITICAL, updates=4, seed=1), 20_000, seed=1)
    estimate, raw = scorefield.estimate(ensemble), ensemble.summary["action_density"]
    assert abs(raw.mean() - REFERENCE[CRITICAL].observables["action_density"].value) > 10 * raw.std() / len(raw) ** 0.5
    assert estimate.reliable
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(estimate).values())) < 4


def test_draws_with_their_domain_walls_are_right_and_draws_that_miss_them_are_refused():
    theory = Theory(shape=(64,), kappa=0.8, lambda_=0.1)
    draws = scorefield.sample(scorefield.train(theory, updates=2400, seed=1), 3000, seed=1)
    exact.assert_agrees(scorefield.estimate(draws), exact.transfer_matrix(theory))
    sizes = np.abs(draws.summary["magnetization"])
    estimate = scorefield.estimate(scorefield.Ensemble(draws.header, draws.summary[sizes > 0.75 * sizes.mean()]))
    assert any("domain walls" in problem for problem in estimate.problems), estimate.problems


def test_the_chosen_steps_keep_the_bias_under_a_quarter_of_the_error(model):
    samples = 20_000
    ensemble = scorefield.sample(model, samples, seed=1)
    record, log_weights = ensemble.header.sampler, torch.from_numpy(ensemble.summary["log_weight"].copy())
    _, finer = Flow(model.diffusion, 4 * record.steps).weigh(
        noise_for(model.fingerprint, 1, 0, samples, "flow", (4, 4))
    )
    bias = abs(log_weights.logsumexp(0) - finer.logsumexp(0))
    assert bias < record.log_weight_bias
    assert bias < math.sqrt((1 / scorefield.estimate(ensemble).ess - 1) / samples) / 4


def test_more_samples_get_more_steps(model):
    few, many = (model.step_control.choose(Scheme(), samples) for samples in (100, 10_000_000))
    assert few.count < many.count


def test_reaching_the_cap_on_steps_is_a_named_problem(model, monkeypatch):
    monkeypatch.setattr(step_control, "STEP_COUNTS", (2,))
    estimate = scorefield.estimate(scorefield.sample(model, 5000, seed=1))
    assert not estimate.reliable
    assert "has not converged in 2 steps" in estimate.problems[0]


def test_log_density_recovers_the_weights_of_the_draws(model):
    fields, ensemble = draw(model, 10_000, seed=1)
    log_weights = -exact.action(CRITICAL, fields.astype(float)) - model.log_density(fields)
    assert np.sqrt(np.mean((log_weights - ensemble.summary["log_weight"]) ** 2)) < 2 * 0.25 / math.sqrt(10_000)
    assert model.log_density(fields[0]) == pytest.approx(model.log_density(fields[:5])[0], abs=1e-4)
    with pytest.raises(InputError, match=r"lattice \(4, 4\)"):
        model.log_density(np.zeros((3, 16)))


@given(st.integers(0, 3000), st.integers(1, 2000))
def test_a_draws_noise_depends_only_on_its_index(start, count):
    some, whole = (noise_for("a model", 7, *ends, "flow", (4, 4)) for ends in ((start, start + count), (0, 5000)))
    assert torch.equal(some, whole[start:][:count])


def test_the_batch_size_changes_draws_only_by_rounding(model, monkeypatch):
    fields, ensemble = draw(model, 300, seed=3)
    monkeypatch.setitem(score._SITES_PER_BATCH["spectral"], "cpu", 7 * CRITICAL.volume)
    other_fields, other = draw(model, 300, seed=3)
    np.testing.assert_allclose(other_fields, fields, atol=1e-4)
    np.testing.assert_allclose(other.summary["log_weight"], ensemble.summary["log_weight"], atol=1e-4)


def test_threads_share_the_batches_and_change_no_draw(model):
    fields, ensemble = draw(model, 5000, seed=3)
    torch.set_num_threads(2)
    try:
        other_fields, other = draw(model, 5000, seed=3)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    np.testing.assert_allclose(other_fields, fields, atol=1e-6)
    np.testing.assert_allclose(other.summary["log_weight"], ensemble.summary["log_weight"], atol=1e-6)


@pytest.mark.parametrize("score_updates", [2, 10**6], ids=["polished", "unpolished"])
def test_the_recorded_seed_and_updates_repeat_a_timed_training(device, score_updates):
    state = torch.get_rng_state()
    timed = scorefield.train(CRITICAL, max_seconds=1.5, score_updates=score_updates, device=device, seed=5)
    again = scorefield.train(
        CRITICAL,
        updates=timed.training.updates,
        **timed.training.recipe.model_dump(),
        device=device,
        seed=timed.training.seed,
    )
    assert timed.training.stopped_by == "max_seconds"
    torch.testing.assert_close(again.diffusion.state_dict(), timed.diffusion.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_training_works_inside_no_grad():
    with torch.no_grad():
        assert scorefield.train(CRITICAL, updates=2, seed=1).training.updates == 2


def rates(updates=None, max_seconds=None, ess=0.5, most=None):
    plan, seen = RateSchedule(lambda _: 0.004, updates, max_seconds, most or 2400, is_bounded=bool(most)), []
    while not plan.done:
        seen.append(plan.learning_rate)
        plan.count_update(ess, 2 * len(seen) * 0.01)
    return seen, plan.stopped_by


@pytest.mark.parametrize(
    ("settings", "updates", "stopped_by"),
    [
        ({}, 2400, "cap"),
        ({"ess": 1}, 200, "target"),
        ({"max_seconds": 10, "ess": 1}, 900, "max_seconds"),
        ({"max_seconds": 10, "most": 600}, 600, "cap"),
    ],
)
def test_every_ending_is_annealed_as_a_fixed_length_would_be(settings, updates, stopped_by):
    seen, ending = rates(**settings)
    assert (len(seen), ending) == (updates, stopped_by)
    assert seen == rates(updates)[0]
    assert seen[-1] <= max(seen) / 100


def test_a_diverged_training_is_an_error_and_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(RateSchedule, "learning_rate", 1e12)
    with pytest.raises(NumericalError, match="diverged"):
        scorefield.train(CRITICAL, updates=60, score_updates=60, seed=1, out=tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_model_gives_the_same_draws_on_both_devices(model_file):
    on_cpu, on_gpu = (draw(scorefield.load_model(model_file, device), 500, seed=1)[0] for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


def test_draws_that_would_not_fit_the_memory_are_refused(model, monkeypatch):
    monkeypatch.setattr("scorefield.memory.available_bytes", lambda _: 10**7)
    with pytest.raises(scorefield.InputError, match=r"drawing on 16 sites .* OMP_NUM_THREADS"):
        scorefield.sample(model, 100, seed=1)
