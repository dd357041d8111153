"""The network, the flow and the prior, untrained: the density must be exact whatever the weights."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from scorefield import Theory
from scorefield.actions.registry import learned_action
from scorefield.kernels.flows import carry
from scorefield.kernels.tableau import ONE_SLOPE
from scorefield.models.flow import Flow
from scorefield.models.prior import ZeroModePrior
from scorefield.models.score import Diffusion
from scorefield.models.target import blend
from scorefield.specs.parts import Scheme
from scorefield.specs.records import Architecture, LevelSizes
from tests.theories import CPU, normal, theories


def random_diffusion(theory, channels=6, polished=False, variable="field"):
    """In float64, and far from the small weights that it starts with."""
    levels = LevelSizes(channels=channels, units=8, times=3) if polished else None
    architecture = Architecture(channels=channels, sigma_min=0.05, sigma_max=10, levels=levels, variable=variable)
    diffusion = Diffusion(
        learned_action(theory, CPU, variable), architecture, torch.Generator().manual_seed(0)
    ).double()
    diffusion.requires_grad_(False)
    for number, parameter in enumerate(diffusion.parameters()):
        parameter += 0.02 * normal(*parameter.shape, seed=number)
    points = normal(500)
    diffusion.prior.refit(points, points.abs().sin())
    return diffusion


@given(theories, st.floats(-3, 2))
@settings(max_examples=15)
def test_the_divergence_matches_autograd(theory, log_sigma):
    coefficients = random_diffusion(theory).network(torch.tensor([log_sigma], dtype=torch.float64))
    factor = normal(1, len(coefficients.lattice.shell_sizes), seed=3)
    coefficients, modes = coefficients.scaled(factor), normal(1, 1, *theory.shape)
    jacobian = torch.autograd.functional.jacobian(coefficients, modes, vectorize=True)
    value, divergence = carry(coefficients, ONE_SLOPE, modes[0])
    torch.testing.assert_close(value, coefficients(modes)[0])
    torch.testing.assert_close(divergence.squeeze(), jacobian.reshape(theory.volume, -1).trace())


@pytest.mark.parametrize("polished", [False, True], ids=["score", "levels"])
def test_a_compiled_flow_gives_the_draws_and_densities_of_torchs(polished):
    diffusion = random_diffusion(Theory(shape=(12, 16), kappa=0.25, lambda_=0.1), polished=polished)
    noise = normal(300, 12, 16)
    expected = Flow(diffusion, 16).draw(noise)
    assert diffusion.float().flow_batch_size > diffusion.batch_size
    found = Flow(diffusion, 16).draw(noise.float())
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize(
    "symmetry",
    [torch.neg, lambda f: f.roll(1, -1), lambda f: f.flip(-2), lambda f: f.mT],
    ids=["sign", "translation", "reflection", "transposition"],
)
def test_the_density_has_the_symmetries_of_the_theory(symmetry):
    flow, fields = Flow(random_diffusion(Theory(shape=(5, 5), kappa=0.2, lambda_=0.1)), 4), normal(3, 5, 5)
    torch.testing.assert_close(flow.log_density(symmetry(fields)), flow.log_density(fields))


@pytest.mark.parametrize(
    ("shape", "polished"),
    [*((shape, False) for shape in [(5,), (2, 3), (2, 2, 3), (2, 2, 2, 2)]), ((19,), True), ((2, 9, 3), True)],
)
@pytest.mark.parametrize(
    "scheme", [Scheme(), Scheme(solver="rk4", schedule="vp", grid="karras")], ids=["default", "vp"]
)
def test_the_density_is_that_of_the_map_forwards_and_backwards(shape, polished, scheme):
    diffusion = random_diffusion(Theory(shape=shape, kappa=0.1, lambda_=0.1), polished=polished)
    flow, volume = Flow(diffusion, 32 if polished else 192, scheme), math.prod(shape)
    noise, nudges = normal(1, *shape, seed=5), 1e-6 * torch.eye(volume, dtype=torch.float64).reshape(-1, *shape)
    fields, log_density = flow.draw(noise)
    jacobian = (flow.draw(noise + nudges)[0] - flow.draw(noise - nudges)[0]).reshape(volume, volume) / 2e-6
    expected = torch.distributions.Normal(0, 1).log_prob(noise).sum() - jacobian.slogdet().logabsdet
    assert log_density.item() == pytest.approx(expected.item(), abs=1e-5)
    assert flow.log_density(fields).item() == pytest.approx(expected.item(), abs=1e-5)


def test_the_prior_learns_the_tilt_of_the_weights():
    prior, points = ZeroModePrior(CPU), 1.6 * normal(4000)
    prior.refit(points, points.square() / 2 * (1 - 1 / 0.7**2))  # the weights of N(0, 0.7²) against N(0, 1)
    probe = torch.linspace(-3, 3, 13, dtype=torch.float64)
    torch.testing.assert_close(prior(probe)[0], 0.7 * probe, atol=0.02, rtol=0)


@given(st.integers(0, 1000), st.floats(0, 100))
def test_the_prior_is_invertible_after_any_fit(seed, roughness):
    prior, probe = ZeroModePrior(CPU), 4 * normal(100)
    prior.refit(normal(64, seed=seed), roughness * normal(64, seed=seed + 1))
    zero_modes, log_slope = prior(probe)
    torch.testing.assert_close(prior.inverse(zero_modes), (probe, log_slope))


@given(st.floats(0.01, 100), st.floats(0.01, 100))
def test_the_target_is_the_exact_score_of_a_gaussian(variance, sigma):
    field, noise, sigma = math.sqrt(variance) * normal(9), normal(9, seed=1), torch.tensor(sigma, dtype=torch.float64)
    target = blend(-field / variance, -noise / sigma, sigma, 1 / variance)
    torch.testing.assert_close(target, -(field + sigma * noise) / (variance + sigma**2))
