"""What people who research samplers use: a model with gradients, and a Proposal of their own."""

import copy

import numpy as np
import pytest
import torch

import scorefield
from scorefield import CustomTheory, InputError, NumericalError, Theory
from tests import exact
from tests.core.test_custom import open_with_a_source
from tests.theories import normal

FREE = Theory(shape=(4,), kappa=0.1, lambda_=0)


class White(scorefield.Proposal):
    width = 0.8

    def sample(self, count, generator):
        fields = self.width * torch.randn((count, *self.theory.field_shape), generator=generator)
        return fields, White.log_density(self, fields)

    def log_density(self, fields):
        return torch.distributions.Normal(0, self.width).log_prob(fields).flatten(1).sum(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Theory(shape=(6, 4), kappa=0.27, lambda_=0.022),
        lambda: Theory(shape=(5,), kappa=0.4, lambda_=0.1, external_field=0.1),
        lambda: Theory(shape=(5,), kappa=0.4, lambda_=0.1, external_field=0.1, components=3),
        lambda: CustomTheory((3, 3), open_with_a_source),
    ],
)
def test_a_module_has_the_models_density_and_its_gradients(make):
    model = scorefield.train(theory := make(), updates=60, variable="field", seed=1)
    module, before = copy.deepcopy(model.as_module()), model.fingerprint
    fields, log_q = module.rsample(6, torch.Generator().manual_seed(1))
    np.testing.assert_allclose(log_q.detach(), model.log_density(fields.detach().numpy()), atol=5e-3)

    given, step = fields.detach().requires_grad_(), 0.01 * normal(*fields.shape).float()
    (slopes,) = torch.autograd.grad(module.log_prob(given).sum(), given)
    differences = (module.log_prob(given + step) - module.log_prob(given - step)) / 2
    torch.testing.assert_close((slopes * step).flatten(1).sum(1).double(), differences, atol=2e-3, rtol=0.02)

    def divergence():
        fields, log_q = module.rsample(6, torch.Generator().manual_seed(1))
        return (log_q + theory.action(fields.double(), torch)).mean()

    (first := divergence()).backward()
    size = sum(each.grad.square().sum() for each in module.parameters() if each.grad is not None)
    torch.optim.SGD(module.parameters(), float(1e-3 / size)).step()
    assert float((first - divergence()).detach()) == pytest.approx(1e-3, rel=0.1)
    assert scorefield.Model(model.header, model.diffusion).fingerprint == before


def test_a_model_with_no_exact_density_is_no_module():
    model = scorefield.train(Theory(shape=(4,), kappa=0.2, lambda_=5), updates=6, seed=1)
    with pytest.raises(InputError, match="variable='field'"):
        model.as_module()


def test_a_proposal_is_reweighted_chained_and_compared(tmp_path):
    answers, found = exact.free_field(FREE), scorefield.compare_with_hmc(White(FREE), 5000, seed=1)
    assert found.reliable, found.problems
    assert found.ess_from_hmc == pytest.approx(found.draws.ess, abs=0.05)
    exact.assert_agrees(found.draws, answers)
    exact.assert_agrees(scorefield.estimate(scorefield.run_chain(White(FREE), 3000, hmc=False, seed=1)), answers)
    scorefield.sample(White(FREE), until={"phi_squared": 0.005}, seed=1, out=tmp_path / "e.h5")
    assert scorefield.estimate(tmp_path / "e.h5").observables["phi_squared"].error <= 0.005


def test_a_proposal_that_misses_a_vacuum_fails_the_comparison():
    class Positive(White):
        def sample(self, count, generator):
            fields, log_q = super().sample(count, generator)
            return fields * fields.sum(1, keepdim=True).sign(), log_q + np.log(2)

        def log_density(self, fields):
            return torch.where(fields.sum(1) > 0, super().log_density(fields) + np.log(2), -torch.inf)

    found = scorefield.compare_with_hmc(Positive(FREE), 3000, seed=1)
    assert (found.reliable, found.ess_from_hmc) == (False, 0)


@pytest.mark.parametrize("components", [1, 2])
def test_a_proposal_that_has_collapsed_is_refused_without_hmc(components):
    class Collapsed(White):
        def sample(self, count, generator):
            fields, log_q = super().sample(count, generator)
            signs = fields.reshape(count, 4, -1)[..., -1].sum(1).sign()
            return (fields.movedim(0, -1) * signs).movedim(-1, 0), log_q + np.log(2)

    theory = FREE.model_copy(update={"components": components})
    assert scorefield.estimate(scorefield.sample(White(theory), 3000, seed=1)).reliable
    assert "favour one side" in scorefield.estimate(scorefield.sample(Collapsed(theory), 3000, seed=1)).problems[0]


def test_draws_of_a_proposal_that_has_changed_are_not_resumed(tmp_path):
    scorefield.sample(proposal := White(FREE), 100, seed=1, out=tmp_path / "e.h5")
    scorefield.sample(proposal, 100, seed=1, out=tmp_path / "e.h5", resume=True)
    proposal.width = 1
    with pytest.raises(InputError, match="not made by this command"):
        scorefield.sample(proposal, 100, seed=1, out=tmp_path / "e.h5", resume=True)


@pytest.mark.parametrize(
    ("methods", "error", "cause"),
    [
        ({"sample": lambda _, count, __: torch.zeros(count, 4)}, InputError, "as a pair"),
        ({"sample": lambda _, count, __: (torch.zeros(count, 2, 2), torch.zeros(count))}, InputError, "shape"),
        ({"sample": lambda _, count, __: (torch.randn(count, 4), torch.zeros(count) / 0)}, NumericalError, "finite"),
        ({"sample": lambda own, count, _: White.sample(own, count, torch.Generator())}, InputError, "repeats"),
        ({"log_density": scorefield.Proposal.log_density}, InputError, "a log_density"),
        ({"log_density": lambda _, fields: -fields.square().sum(1)}, InputError, "differ in ln q"),
    ],
)
def test_a_faulty_proposal_gets_its_cause_named(methods, error, cause):
    with pytest.raises(error, match=cause):
        scorefield.run_chain(type("Faulty", (White,), methods)(FREE), 100, seed=1)
