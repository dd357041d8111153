"""Thermodynamic integration, against exact free energies."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.integrate import quad

import scorefield
from scorefield import Measured, Theory
from scorefield.analysis.quadrature import KRONROD, LOBATTO, NODES, Node, Panel, measure_node
from scorefield.samplers import integration
from scorefield.samplers.integration import Integration
from scorefield.specs.settings import FreeEnergySettings
from tests import exact
from tests.core.test_checkpoint import interrupted
from tests.theories import FREE, TINY


@pytest.mark.parametrize(("weights", "degree"), [(LOBATTO, 5), (KRONROD, 9)])
def test_each_rule_is_exact_to_its_degree(weights, degree):
    errors = [abs(weights @ NODES**power - (1 + (-1) ** power) / (power + 1)) for power in range(degree + 2)]
    assert max(errors[:-1]) < 1e-14 < errors[-1]


@given(st.floats(0, 0.3), st.floats(1e-4, 0.1))
@example(corner=0.299, width=1e-4)
@example(corner=0.275, width=1e-4)  # where the null rules see least of it
def test_the_quadratures_error_is_seen_where_the_integrand_turns_sharply(corner, width):
    def slope(kappa):
        return -width * np.logaddexp(0, (kappa - corner) / width)

    panels = Panel(low=0, high=0.3, samples=1).halves()
    for panel in panels:
        while not panel.complete:
            exactly = Measured(value=slope(panel.next_coupling), error=0)
            panel.nodes.append(Node(slope=exactly, samples=1, effective_samples=1, problems=[]))
    missed = (
        sum(panel.integral.value for panel in panels) - quad(slope, 0, 0.3, points=[corner], limit=500, epsabs=1e-13)[0]
    )
    assert abs(missed) <= sum(panel.quadrature_error for panel in panels) + 1e-13


@given(st.floats(0, 50))
def test_a_single_site(lambda_):
    half = quad(lambda x: np.exp(-(x**2) - lambda_ * (x**2 - 1) ** 2), 0, 9, points=[1])[0]
    assert Theory(shape=(2,), kappa=0, lambda_=lambda_).uncoupled_free_energy() == pytest.approx(
        -lambda_ - np.log(2 * half), abs=1e-8
    )


@pytest.mark.parametrize(
    ("theory", "answers"),
    [
        (FREE[1], exact.free_field),
        (TINY[0], exact.quadrature),
        (Theory(shape=(12,), kappa=0.55, lambda_=0.1), exact.transfer_matrix),
        (Theory(shape=(5,), kappa=0, lambda_=0.1), exact.transfer_matrix),
    ],
    ids=["free", "two wells", "chain", "no hopping"],
)
def test_against_exact_answers(theory, answers, device):
    estimate = scorefield.free_energy(theory, 5e-4, seed=1, device=device)
    exact.assert_agrees(estimate, {"free_energy_density": answers(theory)["free_energy_density"]})
    assert estimate.observables["free_energy_density"].error <= 5e-4


@pytest.mark.parametrize(("failures", "reliable"), [(1, True), (3, False)])
def test_a_node_that_fails_its_checks_is_run_again_and_then_reported(monkeypatch, failures, reliable):
    sizes = []

    def fail_at_first(ensemble, terms):
        sizes.append(len(ensemble))
        node = measure_node(ensemble, terms)
        return node.model_copy(update={"problems": ["drift"]}) if len(sizes) <= failures else node

    monkeypatch.setattr(integration, "measure_node", fail_at_first)
    estimate = scorefield.free_energy(TINY[1], 1, seed=1)
    assert (estimate.reliable, sizes[1] // sizes[0], len(sizes)) == (reliable, 4, 7 + min(failures, 2))


def test_integration_goes_on_exactly(tmp_path):
    chosen, cpu = FreeEnergySettings(theory=TINY[1], error=0.01, seed=1), torch.device("cpu")
    resumed, _ = interrupted(lambda: Integration(chosen, cpu), cpu, tmp_path / "checkpoint", every=150)
    assert resumed.finish().observables == scorefield.free_energy(**dict(chosen), device=cpu).observables
