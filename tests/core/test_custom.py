"""Actions that users write, against formulas and the built-in theory."""

import gc
import math

import numpy as np
import pytest
import torch

import scorefield
from benchmarks.calibration import SINE_GORDON
from benchmarks.reference import REFERENCE
from scorefield import CustomTheory, InputError, Theory
from scorefield.actions.custom.action import _gaussians_of
from tests import exact


def phi4(kappa, lambda_, field=0.0):
    def action(phi):
        hopping = sum(phi.roll(1, axis) for axis in range(1, phi.ndim))
        density = -2 * kappa * phi * hopping + (1 - 2 * lambda_) * phi**2 + lambda_ * phi**4 - field * phi
        return density.flatten(1).sum(1)

    return action


def anisotropic(phi):
    return ((phi.roll(1, 1) - phi) ** 2 + 0.1 * (phi.roll(2, 2) - phi) ** 2 + 0.2 * phi**2).sum((1, 2))


def frustrated(phi):
    return (phi**2 + 0.5 * phi * (phi.roll(1, 1) + phi.roll(1, 2) + phi.roll((1, 1), (1, 2)))).sum((1, 2))


def open_with_a_source(phi):
    links = sum(phi.diff(dim=axis).square().sum((1, 2)) for axis in (1, 2))
    return links + 0.1 * (phi - 2).square().sum((1, 2)) - phi[:, 0].sum(1)


def gaussian_answers(action, shape):
    volume, zero = math.prod(shape), torch.zeros(math.prod(shape), dtype=torch.float64)

    def flat(values):
        return action(values.view(1, *shape))[0]

    covariance = torch.func.hessian(flat)(zero).inverse()
    mean = -covariance @ torch.func.grad(flat)(zero)
    return {
        "magnetization": float(mean.mean()),
        "susceptibility": float(covariance.sum() / volume),
        "action_density": float(flat(mean) / volume + 0.5),
        "phi_squared": float((covariance.diag() + mean**2).mean()),
        "free_energy_density": float(flat(mean) - (2 * math.pi * covariance).logdet() / 2) / volume,
    }


@pytest.mark.parametrize(
    "built_in",
    [
        Theory(shape=(8, 8), kappa=0.2705, lambda_=0.022),
        Theory(shape=(16, 16), kappa=0.28, lambda_=0.022),
        Theory(shape=(16, 16), kappa=0.2705, lambda_=0.022, external_field=0.002),
    ],
    ids=str,
)
def test_phi4_gives_the_built_in_results(built_in):
    theory = CustomTheory(built_in.shape, phi4(built_in.kappa, built_in.lambda_, built_in.external_field))
    study = scorefield.run_study(theory, 3000, updates=300, seed=1)
    assert study.reliable, study.problems
    assert study.diffusion.ess > 0.95
    for estimate in (study.diffusion, study.hmc):
        assert max(map(abs, REFERENCE[built_in].z_scores(estimate).values())) < 4


@pytest.mark.parametrize("action", [anisotropic, frustrated, open_with_a_source])
def test_a_gaussian_has_its_exact_answers_by_every_sampler(action):
    theory, answers = CustomTheory((5, 6), action), gaussian_answers(action, (5, 6))
    model = scorefield.train(theory, updates=200, seed=1)
    draws = scorefield.estimate(scorefield.sample(model, 3000, seed=1))
    assert draws.ess > 0.97
    chains = scorefield.run_hmc(theory, 3000, seed=1), scorefield.run_chain(model, 1000, seed=1)
    for estimate in (draws, *map(scorefield.estimate, chains)):
        exact.assert_agrees(estimate, answers)


def test_integration_gives_the_free_energy_of_a_gaussian():
    answer = gaussian_answers(open_with_a_source, (2, 3))["free_energy_density"]
    estimate = scorefield.free_energy(CustomTheory((2, 3), open_with_a_source), 1e-2, seed=1)
    exact.assert_agrees(estimate, {"free_energy_density": answer})


def test_the_samplers_agree_on_sine_gordon(tmp_path):
    study = scorefield.run_study(SINE_GORDON, 4000, updates=300, seed=1, out=tmp_path)
    assert study.reliable, study.problems
    assert scorefield.run_study(SINE_GORDON, 4000, updates=300, seed=1, out=tmp_path, resume=True).z == study.z


@pytest.mark.parametrize(
    ("action", "found"),
    [
        (phi4(0.2, 0.1), (True, True, (0, 1))),
        (phi4(0.2, 0.1, 1e-6), (False, True, (0, 1))),
        (anisotropic, (True, True, (0,))),
        (open_with_a_source, (False, False, (0,))),
    ],
)
def test_only_true_symmetries_are_used(action, found):
    theory = CustomTheory((5, 5), action)
    assert (theory.is_symmetric, theory.is_homogeneous, theory.measured_axes) == found


def test_chains_that_cannot_leave_their_wells_are_refused():
    estimate = scorefield.estimate(
        scorefield.run_hmc(CustomTheory((4, 4), phi4(0.1, 50)), 400, chains=4, thinning=1, seed=1)
    )
    assert not estimate.reliable


def test_chains_weigh_wells_that_are_no_mirror_images():
    built_in = Theory(shape=(3,), kappa=0.5, lambda_=0, external_field=0.05, terms={2: 4, 4: -2, 6: 0.25})
    theory = CustomTheory((3,), lambda phi: built_in.action(phi, torch))
    assert len(theory.rival_wells()) == 3
    exact.assert_agrees(scorefield.estimate(scorefield.run_hmc(theory, 8000, seed=1)), exact.transfer_matrix(built_in))


def squares(phi):
    return phi.square().sum((1, 2))


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda phi: phi.square().sum(), r"one real number for each field.* shape \(\)"),
        (lambda phi: phi.square().sum(1), r"one real number for each field.* shape \(11, 4\)"),
        (lambda phi: squares(phi.float()), "float32"),
        (lambda phi: squares(phi) - phi.exp().sum((1, 2)), "no lower bound"),
        (lambda phi: squares(phi).tolist(), "gives list"),
        (lambda phi: squares(phi) + phi.log().sum((1, 2)), "NaN"),
        (lambda phi: squares(phi.detach()), "no gradient"),
        (lambda phi: torch.tensor(np.square(phi.numpy()).sum((1, 2))), "For a gradient it must use torch"),
        (lambda phi: squares(phi) + squares(phi.detach()), "part of the action has no gradient"),
        (lambda phi: squares(phi - phi.roll(1, 0)), "other fields of its batch"),
        (lambda phi: squares(phi @ torch.eye(4)), r"\.to\(fields\)"),
        (lambda phi: squares(phi) - 1e-6 * squares(phi**2), "no lower bound"),
        (lambda phi: squares(phi) + 0.01 * phi.pow(3).sum((1, 2)), "no lower bound"),
        (phi4(0.251, 0), "no lower bound.* uniform"),
        (phi4(-0.251, 0), "no lower bound.* alternates"),
        (lambda phi: squares(phi) - 1.01 * phi[:, 1, 2] ** 2, "no lower bound"),
        (
            lambda phi: squares(phi - phi.roll(1, 1)) + squares(phi - phi.roll(1, 2)) - phi.cos().sum((1, 2)),
            "no finite Z",
        ),
    ],
)
def test_a_function_that_is_no_action_gets_its_cause_named(action, cause):
    with pytest.raises(InputError, match=cause):
        CustomTheory((4, 4), action)


def test_an_action_may_overflow_far_from_its_fields():
    for term in (lambda phi: -phi.cosh().log(), lambda phi: (2 * phi).cosh()):
        assert not CustomTheory((4, 4), lambda phi, term=term: squares(phi) + term(phi).sum((1, 2))).rival_wells()


def test_actions_of_large_fields_are_told_apart():
    first, second = (
        CustomTheory((4, 4), lambda phi, c=c: phi4(0.1, 0)(phi / 1e3) + c * squares((phi / 1e3) ** 2))
        for c in (0.1, 0.15)
    )
    assert first != second


def test_an_action_that_has_changed_is_refused():
    mass = [1]
    theory = CustomTheory((4, 4), lambda phi: mass[0] * squares(phi))
    mass[0] = 2
    with pytest.raises(InputError, match="has changed"):
        scorefield.run_hmc(theory, 100)


def test_files_hold_no_code_and_know_their_action(tmp_path):
    model, draws = tmp_path / "m.safetensors", tmp_path / "e.h5"
    scorefield.train(CustomTheory((4, 4), phi4(0.21, 0.1)), updates=20, seed=1, out=model)
    _gaussians_of.cache_clear()
    gc.collect()
    other = CustomTheory((4, 4), phi4(0.2100001, 0.1))
    with pytest.raises(InputError, match="no CustomTheory in this process"):
        scorefield.sample(model)
    with pytest.raises(InputError, match="another action"):
        scorefield.load_model(model, theory=other)

    same = CustomTheory((4, 4), phi4(0.21, 0.1))
    assert scorefield.load_model(model, theory=same).theory == same
    expected = scorefield.estimate(scorefield.sample(model, 500, seed=1, out=draws)).numbers
    del same
    _gaussians_of.cache_clear()
    gc.collect()
    assert not scorefield.load_ensemble(draws).header.theory.is_computable
    assert scorefield.estimate(draws).numbers == expected
    with pytest.raises(InputError, match="another action"):
        scorefield.load_ensemble(draws, theory=other)
