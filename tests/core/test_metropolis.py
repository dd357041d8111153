import numpy as np
import pytest

import scorefield
from benchmarks.reference import REFERENCE
from scorefield import Theory
from scorefield.models.flow import Flow
from scorefield.runs import starts
from scorefield.specs.settings import ChainSettings
from tests import exact
from tests.core.test_checkpoint import assert_same_ensemble, interrupted
from tests.theories import CPU, CRITICAL, TINY, normal

STRONG = Theory(shape=(16, 16), kappa=0.3307, lambda_=0.5)


def test_the_chain_is_right_at_strong_coupling_where_reweighting_is_refused(device):
    weak = scorefield.train(STRONG, updates=150, polish=False, seed=1, device=device)
    assert not scorefield.estimate(scorefield.sample(weak, 4000, seed=1)).reliable
    ensemble = scorefield.run_chain(weak, 6000, seed=1)
    result = scorefield.estimate(ensemble)
    assert (result.reliable, result.method) == (True, "metropolis")
    assert max(map(abs, REFERENCE[STRONG].z_scores(result).values())) < 4
    assert 0.05 < result.diagnostics["proposal_acceptance"] < 0.5
    assert not ensemble.summary["log_weight"].any()


@pytest.mark.parametrize("hmc", [False, True])
def test_the_chain_matches_quadrature_and_its_proposals_alone_do_not(hmc, device):
    poor = scorefield.train(TINY[0], updates=2, fit_prior=False, seed=1, device=device)
    result = scorefield.estimate(scorefield.run_chain(poor, 40_000, hmc=hmc, seed=1))
    exact.assert_agrees(result, answers := exact.quadrature(TINY[0]))
    assert (result.diagnostics["trajectories"] > 0) == hmc
    proposed = scorefield.sample(poor, 10_000, seed=1).summary["action_density"].mean()
    assert abs(proposed - answers["action_density"]) > 10 * result.observables["action_density"].error


def test_forward_and_backward_densities_agree_to_their_bound_on_fresh_draws(model):
    steps = model.step_control.choose_reversible(100_000)
    flow = Flow(model.diffusion, steps.count)
    fields, forward = flow.draw(noise := normal(2000, *CRITICAL.shape).float())
    squares = (flow.log_density(fields) - forward).square()
    # The prior's density has a small step at each node, which the way back can cross.
    is_clear = (noise[:, 0, :1].abs() - model.diffusion.prior.nodes).abs().amin(1) > 5e-5
    assert steps.converged
    assert float(squares[is_clear].mean().sqrt()) == pytest.approx(steps.bias, rel=0.3)
    assert max(steps.bias, squares.mean().sqrt()) <= 0.25 / np.sqrt(100_000)


def test_too_few_steps_are_a_problem(model):
    result = scorefield.estimate(scorefield.run_chain(model, 2000, steps=3, seed=1))
    assert any("forward and backward" in problem for problem in result.problems)


@pytest.mark.parametrize("hmc", [False, True])
def test_a_chain_goes_on_exactly_and_is_stored(model, hmc, tmp_path):
    chosen, fields = ChainSettings(samples=150, hmc=hmc, steps=8, seed=1), []
    whole = scorefield.run_chain(
        model, **dict(chosen), out=tmp_path / "e.h5", on_batch=lambda batch: fields.append(batch.fields)
    )
    assert_same_ensemble(
        *interrupted(lambda: starts.chain(chosen, starts.Inputs(CPU, model)), CPU, tmp_path / "checkpoint", 13),
        whole,
        fields,
    )
    assert scorefield.estimate(scorefield.import_ensemble(whole.path)) == scorefield.estimate(whole)
