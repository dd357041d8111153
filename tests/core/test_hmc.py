import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import Theory
from scorefield.actions.registry import action_of
from scorefield.samplers.hmc.integrator import LEAPFROG, OMELYAN, PhasePoint
from scorefield.samplers.hmc.transition import Chains, Transition
from scorefield.samplers.hmc.warmup import _SLOW, Warmup, initial_transition
from tests import exact
from tests.theories import CPU, CRITICAL, FREE, TINY, normal, theories


def start_of(action):
    position = 0.5 * normal(2, *action.theory.shape)
    return PhasePoint(position, normal(2, *action.theory.shape, seed=1), action.mode_gradient(position))


@given(theories, st.sampled_from([LEAPFROG, OMELYAN]))
def test_integrators_are_reversible(theory, integrator):
    action = action_of(theory, CPU)
    start, mass = start_of(action), 1 + normal(*theory.shape, seed=2).square()
    end = integrator(action.mode_gradient, start, mass, 0.05, 10)
    back = integrator(action.mode_gradient, end._replace(momentum=-end.momentum), mass, 0.05, 10)
    assert not torch.allclose(end.position, start.position)
    torch.testing.assert_close((back.position, -back.momentum), (start.position, start.momentum))


@pytest.mark.parametrize("integrator", [LEAPFROG, OMELYAN])
def test_integrators_have_their_stated_order(integrator):
    action = action_of(FREE[1], CPU)
    start, frequency = start_of(action), (action.quadratic / 2).sqrt()
    solution = start.position * frequency.cos() + start.momentum / (2 * frequency) * frequency.sin()
    coarse, fine = (
        (integrator(action.mode_gradient, start, torch.tensor(2.0), 1 / steps, steps).position - solution).norm()
        for steps in (16, 32)
    )
    assert math.log2(coarse / fine) == pytest.approx(integrator.order, abs=0.02)


def test_chains_in_groups_are_independent_and_alike_with_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("scorefield.samplers.hmc.transition._SITES_PER_GROUP", 64)
    summaries = []
    for threads in (1, 3):
        monkeypatch.setattr("scorefield.runtime.batches_at_once", lambda _, threads=threads: threads)
        ensemble = scorefield.run_hmc(FREE[1], 4000, chains=13, seed=1, device="cpu")
        summaries.append(ensemble.summary)
    assert summaries[0].tobytes() == summaries[1].tobytes()
    assert len(np.unique(summaries[0]["magnetization"][-13:] ** 2)) == 13
    exact.assert_agrees(scorefield.estimate(ensemble), exact.free_field(FREE[1]))


def assert_free_variances(transition, theory, trajectories):
    """Start 4,000 chains at zero, and test every mode's variance at the end."""
    generator, jitter = torch.Generator(transition.mass.device).manual_seed(0), np.random.default_rng(0)
    chains = Chains.at(transition.action, torch.zeros(4000, *theory.shape, device=transition.mass.device))
    for _ in range(trajectories):
        chains, _ = transition(chains, jitter.random(), generator)
    fields = transition.action.lattice.transform(chains.modes).cpu().numpy()
    power = np.abs(np.fft.fftn(fields, axes=range(1, fields.ndim), norm="ortho")) ** 2
    z = (power.mean(0) - exact.free_variances(theory)) / power.std(0) * math.sqrt(len(power))
    assert np.abs(z).max() < 4


@pytest.mark.parametrize("theory", FREE, ids=str)
def test_every_free_mode_has_its_variance_under_any_mass(theory, device):
    action = action_of(theory, device)
    mass = action.quadratic.float() * (0.4 * normal(*theory.shape)).exp().float().to(device)
    assert_free_variances(Transition(action, LEAPFROG, mass, step_size=0.5, length=1.5), theory, 40)


def test_a_length_that_resonates_with_every_mode_still_mixes():
    resonant = replace(initial_transition(action_of(FREE[0], CPU), plain=False), length=2 * math.pi)
    assert_free_variances(resonant, FREE[0], 30)


def test_a_trajectory_that_ends_in_nan_is_a_rejected_divergence():
    action, generator = action_of(CRITICAL, CPU), torch.Generator().manual_seed(0)
    chains = Chains.at(action, action.initial_modes(8, generator))
    transition = replace(initial_transition(action, plain=True), step_size=50.0, length=1000.0)
    following, outcome = transition(chains, 0.5, generator)
    assert outcome.divergent.all()
    assert not outcome.acceptance.any()
    assert torch.equal(following.modes.abs(), chains.modes.abs())

    warmup = Warmup(transition, accelerate=False)
    warmup.observe(following, outcome)
    assert 0 < warmup.transition.step_size < 25


def test_warm_up_recovers_from_a_start_far_from_equilibrium():
    action, generator = action_of(CRITICAL, CPU), torch.Generator().manual_seed(0)
    chains, jitter = Chains.at(action, 30 * normal(64, 4, 4).float()), np.random.default_rng(0)
    transition = replace(initial_transition(action, plain=False), step_size=0.01)
    _, outcome = transition(Chains(chains.modes, chains.gradient, chains.action + 1e6), 0.5, generator)
    assert not outcome.divergent.any()  # a drop in energy, however large
    assert (outcome.acceptance == 1).all()

    warmup = Warmup(initial_transition(action, plain=False), accelerate=True)
    while not warmup.done:
        chains, outcome = warmup.transition(chains, jitter.random(), generator)
        warmup.observe(chains, outcome)
    expected = 16 * REFERENCE[CRITICAL].observables["action_density"].value
    assert (warmup.converged, warmup.transition.slack) == (True, 0)
    assert abs(chains.action.mean() - expected) < 4 * chains.action.std() / 8


@pytest.mark.parametrize("theory", FREE, ids=str)
def test_free_fields(theory, device):
    exact.assert_agrees(
        scorefield.estimate(scorefield.run_hmc(theory, seed=1, device=device)), exact.free_field(theory)
    )


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("theory", TINY, ids=str)
def test_tiny_lattices_against_quadrature(theory, plain):
    ensemble = scorefield.run_hmc(theory, 20_000, plain=plain, seed=1)
    exact.assert_agrees(scorefield.estimate(ensemble), exact.quadrature(theory))


@pytest.mark.parametrize("theory", [theory for theory in REFERENCE if theory.volume <= 512], ids=str)
def test_reference_points(theory):
    estimate = scorefield.estimate(scorefield.run_hmc(theory, seed=1))
    assert estimate.reliable
    assert max(map(abs, REFERENCE[theory].z_scores(estimate).values())) < 4


def test_the_broken_phase_shows_both_signs_equally():
    theory = Theory(shape=(16,), kappa=1.2, lambda_=0.1)
    ensemble = scorefield.run_hmc(theory, 4000, seed=1)
    magnetization = ensemble.summary["magnetization"]
    assert np.abs(magnetization).min() > 2  # no trajectory has come near the barrier
    assert abs(np.sign(magnetization).mean()) < 4 / math.sqrt(4000)
    exact.assert_agrees(scorefield.estimate(ensemble), exact.transfer_matrix(theory))


def test_a_chain_of_domain_walls_against_the_transfer_matrix():
    theory = Theory(shape=(150,), kappa=0.65, lambda_=0.1)
    exact.assert_agrees(scorefield.estimate(scorefield.run_hmc(theory, 4000, seed=1)), exact.transfer_matrix(theory))


def test_chains_start_with_and_without_walls_only_where_walls_belong():
    def sizes(theory):
        action = action_of(theory, CPU)
        modes = action.initial_modes(8, torch.Generator().manual_seed(0))
        return action.lattice.zero_mode(modes).abs() / math.sqrt(theory.volume)

    thin = sizes(Theory(shape=(300,), kappa=0.85, lambda_=0.1))
    assert thin[::2].max() < 0.3 < 1 < thin[1::2].min()
    assert sizes(Theory(shape=(16, 16), kappa=0.3, lambda_=0.022)).min() > 1


@pytest.mark.parametrize("shape", [(4, 4), (3, 5), (2, 2, 3)])
@pytest.mark.parametrize("kappa", [0.1, 0.3])
def test_sites_behind_high_barriers_follow_the_ising_model(shape, kappa, device):
    theory = Theory(shape=shape, kappa=kappa, lambda_=10_000)
    estimate = scorefield.estimate(scorefield.run_hmc(theory, 200_000, seed=1, device=device))
    exact.assert_agrees(estimate, exact.ising_limit(theory))


WALLED = Theory(shape=(300,), kappa=0.85, lambda_=0.1)


def test_chains_whose_domain_walls_cannot_move_are_refused(monkeypatch):
    monkeypatch.setitem(_SLOW, "cpu", math.inf)
    estimate = scorefield.estimate(scorefield.run_hmc(WALLED, 2000, thinning=1, seed=1, device="cpu"))
    assert any("disagree" in problem for problem in estimate.problems)


def test_cluster_updates_move_those_walls():
    estimate = scorefield.estimate(scorefield.run_hmc(WALLED, 4000, seed=1, device="cpu"))
    exact.assert_agrees(estimate, exact.transfer_matrix(WALLED))


@pytest.mark.parametrize("samples", [1, 7, 1003])
def test_the_count_of_samples_is_exact_and_a_seed_repeats_them(samples):
    first, again, other = (scorefield.run_hmc(CRITICAL, samples, seed=seed).summary for seed in (1, 1, 2))
    assert len(first) == samples
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("shape", [(2, 2), (3,), (2, 3)])
@pytest.mark.parametrize("field", [0, 0.2])
@pytest.mark.parametrize("move", ["clusters", "sites"])
def test_reflections_give_the_signs_their_exact_law(shape, field, move, device):
    """Clusters reach it from all signs alike. Single sites would take long to, and must keep it."""
    action = action_of(Theory(shape=shape, kappa=0.15, lambda_=0.6, external_field=field), device)
    sizes, generator = (0.3 + normal(*shape).abs()).float().to(device), torch.Generator(device).manual_seed(1)
    states = sizes * torch.cartesian_prod(*[torch.tensor([-1, 1], device=device)] * sizes.numel()).view(-1, *shape)
    law = (-action(states)).softmax(0)
    fields = start = states[torch.multinomial(law, 20_000, True, generator=generator)]
    if move == "clusters":
        fields = sizes.expand_as(start)
    for _ in range(20):
        fields = (action.cluster_move if move == "clusters" else action.moves[0])(fields, generator)
    assert torch.equal(fields.abs(), sizes.expand_as(fields))
    assert not torch.equal(fields, start)
    for state, expected in zip(states, law.tolist(), strict=True):
        count = int((fields == state).flatten(1).all(1).sum())
        assert stats.binomtest(count, len(fields), expected).pvalue > 1e-3 / len(states)


def test_slow_chains_get_cluster_updates_and_stay_right():
    theory = Theory(shape=(32, 32), kappa=0.2705, lambda_=0.022)
    estimate = scorefield.estimate(scorefield.run_hmc(theory, 4000, seed=1, device="cpu"))
    assert (estimate.reliable, estimate.diagnostics["clusters"]) == (True, True)
    assert max(map(abs, REFERENCE[theory].z_scores(estimate).values())) < 4


def test_rounding_in_lambda_does_not_change_the_algorithm():
    for lambda_ in (0.5, math.nextafter(0.5, 0), float(np.float32(0.5) - np.finfo("f4").eps)):
        assert action_of(Theory(shape=(4,), kappa=0.3, lambda_=lambda_), CPU).moves
