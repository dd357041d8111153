"""The auxiliary field, against quadrature, enumeration and Kaufman's free energy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import Polynomial
from scipy.special import logsumexp
from scipy.stats import kstest

import scorefield
from benchmarks.ising import enumeration, kaufman, states_and_actions
from scorefield import InputError, Theory
from scorefield.actions.registry import best_variable, learned_action
from scorefield.actions.sites import SPIN, Cells, SiteLaw
from scorefield.runtime import noise_from
from scorefield.samplers.draws import noise_for
from tests import exact
from tests.theories import CPU, CRITICAL, ising, normal, shapes, tilted_theories

WELLS = Theory(shape=(3,), kappa=0.3, lambda_=5, external_field=0.1)
SPINS = ising((3, 4), 0.2, external_field=0.05)
ENERGIES = {
    "single": [0, 0.3, 1, 0, 0.1],
    "double": [0, 0, -8, 0, 5],
    "narrow": [0, -0.2, -2e4, 0, 1e4],
    "triple": [0, 0, 9, 0.3, -6, 0, 1],
}
RUNS = [("flow", 8), ("path", 8), ("path", 16)]
strong_theories = tilted_theories | st.builds(ising, shapes, st.floats(0, 0.5), st.sampled_from([0, 0.3]))


def seeded(count):
    return noise_from(torch.Generator().manual_seed(0), count)


def law_of(energy, reach=12):
    return SiteLaw(energy, Cells.covering(energy, reach, 10_000), reach, CPU)


@pytest.fixture(scope="module")
def spins():
    return scorefield.train(SPINS, updates=300, seed=1, device="cpu")


@pytest.mark.parametrize("name", ENERGIES)
@pytest.mark.parametrize("field", [-7.3, 0.013, 1.7])
def test_a_site_has_its_exact_law(name, field):
    law, (values, step) = law_of(energy := Polynomial(ENERGIES[name])), np.linspace(-6, 6, 400_001, retstep=True)
    exponents, fields = field * values - energy(values), torch.full((200, 200), field, dtype=torch.float64)
    shares = np.exp(exponents - logsumexp(exponents))
    assert float(law.derivative(fields[0, 0], 0)) == pytest.approx(logsumexp(exponents) + math.log(step), abs=1e-7)
    assert float(law.derivative(fields[0, 0], 1)) == pytest.approx(shares @ values, abs=1e-5)
    drawn = law.draw(fields, seeded(200)).flatten().numpy()
    assert kstest(drawn, lambda points: np.interp(points, values, shares.cumsum() - shares / 2)).pvalue > 1e-3


def test_spins_are_drawn_by_the_tanh_of_their_field_between_the_nodes_too():
    law, fields = SiteLaw(Polynomial([0]), SPIN, 20, CPU), torch.full((1000, 1000), 0.349, dtype=torch.float64)
    drawn = law.draw(fields, seeded(1000))
    assert drawn.unique().tolist() == [-1, 1]
    assert abs(float(drawn.mean()) - math.tanh(0.349)) < 4e-3


def test_a_draws_sites_do_not_depend_on_its_batch():
    law, fields = law_of(Polynomial(ENERGIES["double"])), normal(40, 300)
    whole, part = (
        law.draw(fields[start:], lambda *asked, start=start: noise_for("model", 1, start, 40, *asked))
        for start in (0, 33)
    )
    assert torch.equal(whole[33:], part)


@given(strong_theories)
@settings(max_examples=12)
def test_the_action_is_even_and_has_its_gradient(theory):
    action = learned_action(theory, CPU, "auxiliary")
    modes = normal(2, *theory.shape) * action.gaussian_variances.sqrt()
    direction, fields = 1e-4 * modes.flip(0), action.lattice.transform(modes)
    torch.testing.assert_close(action(-fields), action.of_modes(modes))
    expected = (action.of_modes(modes + direction) - action.of_modes(modes - direction)) / 2
    found = (action.gradient(fields) * action.lattice.transform(direction)).flatten(1).sum(1)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "theory", [ising((2,), 0.3, 0.2), ising((2,), 0), WELLS.model_copy(update={"shape": (2,)})], ids=str
)
def test_it_has_the_theorys_partition_function(theory):
    action, (points, step) = learned_action(theory, CPU, "auxiliary"), np.linspace(-9, 9, 601, retstep=True)
    widths = action.gaussian_variances.sqrt()
    actions = action.of_modes(torch.cartesian_prod(*[torch.from_numpy(points)] * 2) * widths)
    log_z = float((-actions).logsumexp(0) + (step * widths).log().sum())
    expected = enumeration(theory) if theory.is_discrete else exact.quadrature(theory, reach=2.4, points=200)
    assert -log_z / 2 == pytest.approx(expected["free_energy_density"], abs=1e-6)


@pytest.mark.parametrize("theory", [WELLS, SPINS], ids=str)
def test_the_controls_of_the_sites_have_the_mean_0(theory):
    controls = learned_action(theory, CPU, "auxiliary").to_theory(0.3 * normal(40_000, *theory.shape), seeded(40_000))[
        1
    ]
    assert (controls.mean(0).abs() <= 4 * controls.std(0) / 200).all()
    assert controls.std(0).max() < 1.1


def test_the_variable_follows_the_coupling():
    lambdas = (0, 1e-300, 0.022, 0.1, 0.3, 5, 1e5, math.inf)
    chosen = [best_variable(Theory(shape=(32, 32), kappa=0.2, lambda_=each)) for each in lambdas]
    assert chosen == ["field"] * 4 + ["auxiliary"] * 4
    assert [best_variable(Theory(shape=(4, 4), kappa=0.2, lambda_=each)) for each in (1, 2)] == ["field", "auxiliary"]
    assert best_variable(Theory(shape=(32, 32), kappa=300, lambda_=1)) == "field"
    assert scorefield.train(WELLS, updates=2, polish=False).training.recipe.variable == "field"


def test_variables_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="no flow ends at spins"):
        scorefield.train(SPINS, variable="field")
    with pytest.raises(InputError, match="too wide for its tables: use HMC"):
        scorefield.train(ising((4, 4), 1e5))


def test_deep_wells_match_quadrature_by_flow_path_and_chain(device):
    model, expected = scorefield.train(WELLS, updates=300, seed=1, device=device), exact.quadrature(WELLS, 2.4, 80)
    draws = scorefield.estimate(scorefield.sample(model, 20_000, seed=1))
    others = scorefield.sample(model, weights="path", seed=1), scorefield.run_chain(model, 4000, seed=1)
    for estimate in (draws, *map(scorefield.estimate, others)):
        exact.assert_agrees(estimate, expected)
    assert draws.ess > 0.98


@pytest.mark.parametrize("hmc", [True, False])
def test_a_chain_of_spins_matches_enumeration(spins, hmc):
    exact.assert_agrees(scorefield.estimate(scorefield.run_chain(spins, 6000, hmc=hmc, seed=1)), enumeration(SPINS))


def test_drawn_spins_match_enumeration_from_their_file(spins, tmp_path):
    spins.save(tmp_path / "model.safetensors")
    ensemble = scorefield.sample(tmp_path / "model.safetensors", 20_000, seed=1, out=tmp_path / "draws.h5")
    exact.assert_agrees(estimate := scorefield.estimate(tmp_path / "draws.h5"), enumeration(SPINS))
    assert np.unique(scorefield.read_configurations(ensemble)["field"]).tolist() == [-1, 1]
    assert estimate.equivalent_samples > 2 * len(ensemble)


def test_the_density_of_spins_is_near_the_theorys(spins):
    states, actions = states_and_actions(SPINS)
    likely = np.argsort(actions)[:200]
    log_density, log_theory = spins.log_density(states[likely]), -actions[likely] - logsumexp(-actions)
    assert np.average(np.abs(log_density - log_theory), weights=np.exp(log_theory)) < 0.1
    with pytest.raises(InputError, match="are ±1"):
        spins.log_density(np.zeros(SPINS.shape))


def test_spins_of_any_type_have_one_weight(spins):
    states = states_and_actions(SPINS)[0][:9]
    np.testing.assert_array_equal(spins.log_weights(states.astype(np.int8)), spins.log_weights(states.astype("f4")))


def test_flows_and_paths_of_one_seed_draw_their_sites_independently():
    model = scorefield.train(ising((4, 4), 0.01), updates=2, seed=1)
    runs = [scorefield.sample(model, 2000, seed=1, steps=steps, weights=by) for by, steps in RUNS]
    correlations = np.corrcoef([each.summary["magnetization"] for each in runs])
    assert np.abs(correlations - np.eye(len(runs))).max() < 4 / math.sqrt(2000)


def test_a_study_of_the_critical_ising_model_has_kaufmans_free_energy():
    study = scorefield.run_study(theory := ising((8, 8), 0.22), 4000, updates=500, seed=1)
    assert study.reliable
    assert study.diffusion.ess > 0.95
    assert study.ess_from_hmc == pytest.approx(study.diffusion.ess, abs=0.02)
    for name, value in kaufman(theory).items():
        assert abs(study.diffusion.observables[name].value - value) < 4 * study.diffusion.observables[name].error
    assert study.diffusion.observables["free_energy_density"].error < 1e-4


def test_one_model_serves_spins_across_a_range():
    model = scorefield.train(theory := ising((3, 3), 0.2), kappa=(0.1, 0.3), updates=450, seed=1)
    for kappa in (0.1, 0.237):
        found = scorefield.estimate(scorefield.sample(model, kappa=kappa, seed=1))
        exact.assert_agrees(found, enumeration(theory.at_coupling(kappa)))


def test_a_model_of_another_variable_is_no_start_and_does_no_harm(model):
    theory = CRITICAL.model_copy(update={"lambda_": 5.0})
    warm, cold = (scorefield.train(theory, updates=12, seed=1, **start) for start in ({"init": model}, {}))
    assert warm.fingerprint == cold.fingerprint
