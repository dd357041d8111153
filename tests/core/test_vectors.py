"""O(N) models, against formulas, transfer matrices and independent simulations."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.special import comb, ive, roots_legendre
from scipy.stats import kstest, vonmises_fisher

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import InputError, Theory
from scorefield.actions.registry import action_of, learned_action
from scorefield.actions.spheres import draw_directions
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.flows import carry, carry_with_score
from scorefield.models.controls import NoiseControls
from scorefield.models.prior import TwoHumps, ZeroModePrior
from scorefield.parts.ode import ADAMS_MOULTON
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import noise_from
from tests import exact
from tests.core.test_flow import random_diffusion
from tests.core.test_kernels import assert_matches_the_reference
from tests.theories import CPU, normal, shapes

POINTS = [theory for theory in REFERENCE if theory.has_vectors]
vector_theories = st.builds(
    Theory,
    shape=shapes,
    kappa=st.floats(0, 0.6),
    lambda_=st.floats(0.05, 2),
    external_field=st.sampled_from([0, -0.3, 0.1]),
    terms=st.sampled_from([{}, {6: 0.02}]),
    components=st.integers(2, 8),
)


def noise(count):
    return noise_from(torch.Generator().manual_seed(1), count)


def ring(theory):
    """By the transfer matrix in the length of φ, with a block for each angular momentum."""
    (length,), count, order = theory.shape, theory.components, theory.components / 2 - 1
    places, weights = roots_legendre(200)
    radii, measure = (np.ones(1), np.ones(1)) if theory.is_constrained else (2 * (1 + places), 2 * weights)
    if not theory.is_constrained:
        measure = measure * radii ** (count - 1) * np.exp(-sum(c * radii**p for p, c in theory.site_terms.items()))

    def log_z(kappa):
        products, total = 2 * kappa * np.outer(radii, radii), 0
        for rank in range(30):
            kernel = (2 * np.pi) ** (order + 1) * ive(rank + order, products) * np.exp(products) / products**order
            values = np.linalg.eigvalsh(kernel * np.sqrt(np.outer(measure, measure)))
            total += (comb(rank + count - 1, rank) - comb(rank + count - 3, count - 1)) * (values**length).sum()
        return math.log(total)

    hopping = (log_z(theory.kappa + 1e-5) - log_z(theory.kappa - 1e-5)) / 4e-5 / length
    return -log_z(theory.kappa) / length, hopping


@given(vector_theories)
def test_every_form_of_the_action_is_the_formula(theory):
    fields, action = normal(3, *theory.field_shape).requires_grad_(), action_of(theory, CPU)
    squares, axes = fields.square().sum(-1), range(1, 1 + theory.dimensions)
    density = (1 - 2 * theory.lambda_) * squares + theory.lambda_ * squares**2 + theory.terms.get(6, 0) * squares**3
    density = density - 2 * theory.kappa * sum((fields * fields.roll(-1, axis)).sum(-1) for axis in axes)
    actions = (density - theory.external_field * fields[..., 0]).flatten(1).sum(1)
    (gradient,), fields = torch.autograd.grad(actions.sum(), fields), fields.detach()
    modes, measured = action.lattice.transform(fields), theory.measure(fields.numpy(), np)
    for found in (action(fields), action.of_modes(modes), torch.tensor(theory.volume * measured["action_density"])):
        torch.testing.assert_close(found, actions.detach())
    for found in (action.gradient(fields), action.lattice.transform(action.mode_gradient(modes))):
        torch.testing.assert_close(found, gradient)
    further = theory.at_coupling(theory.kappa + 0.1).measure(fields.numpy(), np)
    for name, slope in theory.slopes(measured).items():
        np.testing.assert_allclose(measured[name] + 0.1 * slope, further[name], atol=1e-9)


@pytest.mark.parametrize(
    ("lambda_", "components", "variable"), [(0.3, 3, "field"), (2, 2, "auxiliary"), (math.inf, 5, "auxiliary")]
)
def test_what_a_flow_learns_is_invariant_and_has_its_gradient(lambda_, components, variable):
    theory = Theory(shape=(3, 4), kappa=0.4, lambda_=lambda_, external_field=-0.3, components=components)
    action, modes = learned_action(theory, CPU, variable), normal(4, *theory.field_shape)
    rotation, step = torch.linalg.qr(normal(components, components, seed=1)).Q, 1e-4 * normal(*modes.shape, seed=2)
    torch.testing.assert_close(action.of_modes(modes @ rotation), action(action.lattice.transform(modes)))
    slopes = (action.mode_gradient(modes) * step).flatten(1).sum(1)
    torch.testing.assert_close((action.of_modes(modes + step) - action.of_modes(modes - step)) / 2, slopes)


@pytest.mark.parametrize(("components", "strength"), [(2, 0.5), (2, 30), (3, 2), (8, 6), (4, 1e4)])
def test_directions_follow_the_law_of_von_mises_and_fisher(components, strength):
    axis = torch.nn.functional.normalize(normal(components), dim=0)
    drawn = draw_directions((strength * axis).expand(100, 400, -1), noise(100), "").flatten(0, 1)
    theirs = vonmises_fisher(axis.numpy(), strength, seed=1).rvs(len(drawn))
    torch.testing.assert_close(drawn.norm(dim=1), torch.ones(len(drawn)).double())
    for direction in (axis.numpy(), np.eye(components)[0]):
        assert kstest(drawn.numpy() @ direction, theirs @ direction).pvalue > 1e-3


@pytest.mark.parametrize("components", [2, 3, 8])
def test_a_prior_becomes_its_ring_and_knows_its_determinant(components):
    (prior := ZeroModePrior(CPU, components)).become(TwoHumps(torch.tensor(3.0), torch.tensor(-0.5), components))
    moved, log_slopes = prior.move(start := normal(20_000, components))
    ring = 3 * torch.eye(components)[0] + math.exp(-0.5) * normal(20_000, components, seed=1)
    assert kstest(moved.norm(dim=1), ring.norm(dim=1)).pvalue > 1e-3
    jacobian = torch.func.jacrev(lambda each: prior.move(each[None])[0][0])(start[0])
    torch.testing.assert_close(jacobian.slogdet()[1], log_slopes[0])
    torch.testing.assert_close(prior.move(moved, backwards=True), (start, log_slopes))


@pytest.mark.parametrize("components", range(2, 9))
def test_the_network_turns_with_the_field_and_the_loop_follows_it(components):
    theory = Theory(shape=(3, 4), kappa=0.1, lambda_=0.1, components=components)
    sigmas, tableau = ADAMS_MOULTON.stages(SCHEDULES["vp"], np.linspace(1.5, 1, 4))
    velocity, modes = (
        random_diffusion(theory).legs[0].velocity(torch.tensor(sigmas).double()),
        normal(11, 3, 4, components),
    )
    first, point = velocity.stages[0], modes[None, :1]
    rotation = torch.linalg.qr(normal(components, components, seed=1)).Q
    torch.testing.assert_close(first(point @ rotation), first(point) @ rotation)
    jacobian = torch.func.jacrev(first)(point).reshape(theory.field_size, -1)
    torch.testing.assert_close(first.divergence(first.activations(point)).squeeze(), jacobian.trace())
    pulled = torch.func.grad(lambda each: (first(each) * modes[1]).sum() + first.with_divergence(each)[1].sum())(point)
    torch.testing.assert_close(first.pull_back(modes[None, 1:2], first.activations(point)), pulled)

    single = Coefficients(velocity.lattice, *(each.float() for each in velocity.tensors))
    for kernel, more in ((carry, []), (carry_with_score, [modes.flip(0).float()])):
        assert_matches_the_reference(kernel, kernel.back_ends[0][1], (single, tableau, modes.float(), *more))


@pytest.mark.parametrize("components", [2, 5])
def test_controls_have_the_mean_0_and_the_variance_1(components):
    theory = Theory(shape=(5, 6), kappa=0.5, lambda_=3, components=components)
    start = normal(20_000, *theory.field_shape)
    of_noise = NoiseControls(random_diffusion(theory))(start)
    of_sites = learned_action(theory, CPU, "auxiliary").to_theory(0.5 * start, noise(len(start)))[1]
    controls = torch.cat([of_noise[:, of_noise.any(0)], of_sites], 1)
    assert (controls.mean(0).abs() < 4 * controls.std(0) / len(start) ** 0.5).all()
    assert ((controls.std(0) - 0.85).abs() < 0.35).all()


@pytest.mark.parametrize("theory", POINTS, ids=str)
def test_draws_and_their_chain_agree_with_the_reference(theory):
    model = scorefield.train(theory, updates=300, seed=1)
    draws = scorefield.estimate(scorefield.sample(model, 2000, seed=1))
    assert draws.ess > 0.85
    assert draws.equivalent_samples > 2 * draws.samples
    for estimate in (draws, scorefield.estimate(scorefield.run_chain(model, 1500, seed=1))):
        assert estimate.reliable, estimate.problems
        assert max(map(abs, REFERENCE[theory].z_scores(estimate).values())) < 4


def test_integration_of_spins_agrees_with_the_reference():
    estimate = scorefield.free_energy(theory := POINTS[2], 2e-3, seed=1)
    assert estimate.reliable, estimate.problems
    assert abs(REFERENCE[theory].z_scores(estimate)["free_energy_density"]) < 4


@pytest.mark.parametrize("lambda_", [1.5, math.inf])
@pytest.mark.parametrize("components", [2, 3, 8])
def test_a_ring_has_the_answers_of_its_transfer_matrix(components, lambda_):
    theory = Theory(shape=(7,), kappa=0.9, lambda_=lambda_, components=components)
    free_energy, hopping = ring(theory)
    draws = scorefield.sample(scorefield.train(theory, updates=200, variable="auxiliary", seed=1), 4000, seed=1)
    exact.assert_agrees(found := scorefield.estimate(draws), {"free_energy_density": free_energy})
    assert found.observables["free_energy_density"].error < 2e-3
    for ensemble in (draws, scorefield.run_hmc(theory, 4000, seed=1)):
        weights, values = np.exp(ensemble.summary["log_weight"]), ensemble.summary["hopping"]
        error = values.std() / math.sqrt(scorefield.estimate(ensemble, with_curves=False).effective_samples)
        assert abs(np.average(values, weights=weights) - hopping) < 4 * error


def test_the_helicity_modulus_of_a_ring_is_the_curvature_of_its_free_energy():
    theory, ranks = Theory(shape=(6,), kappa=1.2, lambda_=math.inf, components=2), np.arange(-30, 31)
    answer = 6 * np.average(ranks**2, weights=ive(ranks, 2.4) ** 6)  # Z(θ) = Σ_n I_n(2κ)^L e^(inLθ)
    estimate = scorefield.estimate(scorefield.run_hmc(theory, until={"helicity_modulus": 0.05}, seed=1))
    exact.assert_agrees(estimate, {"helicity_modulus": answer})
    assert estimate.observables["helicity_modulus"].error <= 0.05


def test_the_helicity_modulus_has_an_error_for_windings_that_never_came():
    theory, ranks = Theory(shape=(8,), kappa=2.3, lambda_=math.inf, components=2), np.arange(-30, 31)
    answer, chains = 8 * np.average(ranks**2, weights=ive(ranks, 4.6) ** 8), scorefield.run_hmc(theory, 4000, seed=1)
    unwound = scorefield.Ensemble(chains.header, chains.summary[chains.summary["twist_current_squared"] < 1])
    found = scorefield.estimate(unwound).numbers["helicity_modulus"]
    assert abs(found.value - answer) < 3 * found.error < 0.05


@pytest.mark.parametrize("field", [0.5, -2])
def test_free_spins_in_a_field_follow_langevins_function(field):
    theory = Theory(shape=(3, 3), kappa=0, lambda_=math.inf, components=3, external_field=field)
    estimate = scorefield.estimate(scorefield.sample(scorefield.train(theory, updates=150, seed=1), 2000, seed=1))
    free_energy = -math.log(4 * math.pi * math.sinh(field) / field)
    exact.assert_agrees(
        estimate, {"magnetization": 1 / math.tanh(field) - 1 / field, "free_energy_density": free_energy}
    )
    assert estimate.ess > 0.9


@pytest.mark.parametrize("components", [2, 3, 8])
def test_a_gaussian_in_a_field_has_its_exact_answers(components):
    theory = Theory(shape=(3, 4), kappa=0.2, lambda_=0, external_field=-0.1, components=components)
    one, mean = exact.free_field(Theory(shape=(3, 4), kappa=0.2, lambda_=0)), -0.1 / (2 - 8 * 0.2)
    answers = {
        "magnetization": mean,
        "susceptibility": components * one["susceptibility"],
        "phi_squared": components * one["phi_squared"] + mean**2,
        "free_energy_density": components * one["free_energy_density"] + 0.1 * mean / 2,
    }
    study = scorefield.run_study(theory, 4000, updates=100, seed=1)
    for estimate in (study.diffusion, study.hmc, scorefield.free_energy(theory, 1e-3, seed=1)):
        exact.assert_agrees(estimate, {name: answers[name] for name in answers.keys() & estimate.numbers.keys()})
    assert study.diffusion.observables["free_energy_density"].error < 2e-4


def test_chains_turn_freely_deep_in_the_ordered_phase():
    theory = Theory(shape=(4, 4, 4), kappa=0.8, lambda_=1, components=3)
    summary = scorefield.run_hmc(theory, 2000, seed=1).summary
    assert kstest(summary["magnetization"] / summary["abs_magnetization"], "uniform", (-1, 2)).pvalue > 1e-3


def test_draws_that_miss_the_windings_of_a_ring_are_refused():
    chains = scorefield.run_hmc(Theory(shape=(32,), kappa=4, lambda_=math.inf, components=2), 20_000, seed=1)
    assert scorefield.estimate(chains).reliable
    unwound = scorefield.Ensemble(chains.header, chains.summary[chains.summary["abs_magnetization"] > 0.45])
    assert any("windings" in problem for problem in scorefield.estimate(unwound).problems)


def test_files_hold_vectors_and_imports_read_them_as_people_save_them(tmp_path):
    theory, file = Theory(shape=(6, 6), kappa=0.4, lambda_=math.inf, components=2), tmp_path / "theirs.npy"
    own = scorefield.estimate(scorefield.run_hmc(theory, 1000, chains=1, seed=1, out=tmp_path / "e.h5"))
    assert scorefield.estimate(scorefield.import_ensemble(tmp_path / "e.h5")).observables == own.observables
    assert own.curves.histogram.edges[0] == 0
    fields = scorefield.read_configurations(tmp_path / "e.h5")["field"]
    for array in (fields, np.moveaxis(fields, -1, 1), fields.reshape(1000, -1), fields.T, fields.astype(">f8")):
        np.save(file, array)
        found = scorefield.estimate(scorefield.import_ensemble(file, theory)).observables
        for name in ("abs_magnetization", "helicity_modulus", "action_density"):
            assert found[name].value == pytest.approx(own.observables[name].value, rel=1e-5)
    assert "must be 1" in scorefield.estimate(scorefield.import_ensemble(file, theory.at_coupling(0.45))).problems[0]
    for array, cause in ((np.arctan2(*fields.T).T, "an angle as"), (2 * fields, "length 2")):
        np.save(file, array)
        with pytest.raises(InputError, match=cause):
            scorefield.import_ensemble(file, theory)


def test_a_scan_has_curves_of_the_helicity_modulus(tmp_path):
    scan = scorefield.run_scan(
        [4], (0.5, 0.52), math.inf, 2000, components=2, method="both", updates=200, seed=1, out=tmp_path
    )
    assert scan.reliable, scan.problems
    assert all(0.5 < each.value < 0.9 for curve in scan.curves for each in curve.observables["helicity_modulus"])
    assert "helicity_modulus_error" in (tmp_path / "scan.csv").read_text()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"components": 9}, "less than or equal to 8"),
        ({"terms": {3: 0.1}}, "power 3"),
        ({"shape": (1024, 1024)}, "limit"),
    ],
)
def test_impossible_theories_are_refused(more, cause):
    with pytest.raises(ValidationError, match=cause):
        Theory(**{"shape": (4, 4), "kappa": 0.2, "lambda_": 1, "components": 2} | more)


def test_one_component_is_written_as_none():
    assert "components" not in Theory(shape=(4,), kappa=0.2, lambda_=1, components=1).model_dump()
