"""Schedules, grids and solvers, against exact solutions."""

import math
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from scorefield import InputError
from scorefield.experiments.benchmark.metrics import distances
from scorefield.experiments.benchmark.targets import target
from scorefield.parts.generation import generate
from scorefield.parts.grids import grid_to_zero, noise_grid
from scorefield.parts.ode import ODE_SOLVERS, Equation
from scorefield.parts.schedules import SCHEDULES
from scorefield.parts.sde import SDE_SOLVERS
from scorefield.specs.parts import Grid, Scheme, Solver

GUESS = torch.tensor([0.5, 2.0], dtype=torch.float64)
"""The G that solvers are told of, which is not the data's."""
schedules, grids = st.sampled_from(list(SCHEDULES)), st.sampled_from(get_args(Grid))


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@given(schedules, st.floats(-9, 9))
def test_a_schedule_agrees_with_its_inverse_and_its_rate(name, log_sigma):
    schedule = SCHEDULES[name]
    time = schedule.time(double(log_sigma).exp()).requires_grad_()
    again = schedule.sigma(time).log()
    assert again.item() == pytest.approx(log_sigma, abs=1e-8)
    assert schedule.rate(time).item() == pytest.approx(torch.autograd.grad(again, time)[0].item(), rel=1e-8)


@given(st.floats(0.01, 0.99))
def test_the_schedules_are_the_published_ones(time):
    def signal(name):
        return 1 / (1 + SCHEDULES[name].sigma(double(time)).item() ** 2)

    def squared_cosine(at):
        return math.cos((at + 0.008) / 1.008 * math.pi / 2) ** 2

    assert signal("vp") == pytest.approx(math.exp(-0.1 * time - 19.9 * time**2 / 2))
    assert signal("cosine") == pytest.approx(squared_cosine(time) / squared_cosine(0))
    assert SCHEDULES["edm"].sigma(double(time)) == time


@given(schedules, grids, st.floats(1e-4, 0.5), st.floats(1, 1e6), st.integers(1, 512))
def test_a_grid_falls_from_the_largest_noise_to_the_smallest(schedule, grid, smallest, largest, steps):
    for make, end in ((noise_grid, smallest), (grid_to_zero, 0)):
        sigmas = make(Scheme(schedule=schedule, grid=grid), GUESS, smallest, largest, steps)
        assert sigmas == sorted(set(sigmas), reverse=True)
        assert (len(sigmas), sigmas[0], sigmas[-1]) == (steps + 1, largest, end)


@pytest.mark.parametrize("sigmas", [[1.0], [2.0, 1.0, 1.0], [3.0, 1.0, 2.0]])
def test_a_grid_with_a_repeated_or_reversed_point_is_refused(sigmas):
    with pytest.raises(InputError, match="repeated or out of order"):
        ODE_SOLVERS["rk4"](Equation(None, GUESS, SCHEDULES["ve"]), torch.ones(2), sigmas)
    with pytest.raises(InputError, match="repeated or out of order"):
        SDE_SOLVERS["euler"](Scheme(mode="sde"), None, GUESS, sigmas)


def test_every_solver_has_a_mode():
    assert ODE_SOLVERS.keys() | SDE_SOLVERS.keys() == set(get_args(Solver))


@pytest.mark.parametrize("ends", [(2.0, 0.5), (0.5, 2.0)], ids=["down", "up"])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", ODE_SOLVERS)
def test_an_ode_solver_has_its_order_in_the_point_and_its_density(name, schedule, ends):
    # dz/d ln σ = ±σz³ has the solution z₀/√(1 + 2z₀²|σ − σ₀|), whose slope in z₀ is (1 + 2z₀²|σ − σ₀|)^(−3/2).
    sign, start = math.copysign(1, ends[0] - ends[1]), double([0.3, 0.7])
    growth, solver = 1 + 2 * start**2 * abs(ends[0] - ends[1]), ODE_SOLVERS[name]

    def velocity(sigma, point):
        return sign * sigma * point**3, 3 * sign * sigma * point.square().sum()

    def errors(steps):
        sigmas = noise_grid(Scheme(grid="karras"), GUESS, min(ends), max(ends), steps)[:: int(sign)]
        end, log_determinant = solver(Equation(velocity, GUESS, SCHEDULES[schedule]), start, sigmas)
        return math.hypot(*(end - start / growth.sqrt()), log_determinant + 1.5 * growth.log().sum())

    steps = 128 if name == "rk4" else 512
    assert math.log2(errors(steps) / errors(2 * steps)) == pytest.approx(solver.order, abs=0.15)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("name", "eta"), [*((name, None) for name in SDE_SOLVERS), ("ddim", 0.5)])
def test_an_sde_solver_has_its_weak_order(name, eta, schedule):
    """On Gaussian data each step is linear, so one row follows the mean and one each source of noise, exactly."""
    centre, variance, scheme = (
        double([1.0, -2.0]),
        double([1.5, 0.4]),
        Scheme(mode="sde", solver=name, schedule=schedule, eta=eta),
    )

    def errors(steps):
        rows = torch.eye(steps + 2, dtype=torch.float64)[..., None]
        sigmas = noise_grid(Scheme(grid="karras"), GUESS, 0.5, 2.0, steps)
        solver = SDE_SOLVERS[name](
            scheme, lambda sigma, x: (rows[0] * centre - x) / (variance + sigma**2), GUESS, sigmas
        )
        point = rows[0] * centre + rows[1] * (solver.prior_variance - GUESS + variance).sqrt()
        for index in range(steps):
            step = solver.step(index, point)
            point = step.mean + rows[index + 2] * step.variance.sqrt()
        return torch.cat([point[0] - centre, point[1:].square().sum(0) - variance - 0.25]).norm()

    assert math.log2(errors(128) / errors(256)) == pytest.approx(SDE_SOLVERS[name].order, abs=0.15)


@pytest.mark.parametrize(
    ("mode", "name"), [*(("ode", name) for name in ODE_SOLVERS), *(("sde", name) for name in SDE_SOLVERS)]
)
def test_every_solver_draws_the_mixture_from_its_exact_score(mode, name, device):
    mixture, generator = target("mixture", device), torch.Generator(device).manual_seed(1)
    noise = {"variances": mixture.variance, "sigma_min": 0.01, "sigma_max": 40}
    points = generate(
        mixture.score, (2000, 2), generator, scheme=Scheme(mode=mode, solver=name, grid="log"), steps=256, **noise
    )
    offsets = (points.abs() - 2).flatten()
    assert abs(offsets.mean()) < 4 * 0.5 / math.sqrt(4000)
    assert abs(offsets.std() - 0.5) < 4 * 0.5 / math.sqrt(8000)
    assert points.mean(0).abs().max() < 4 * math.sqrt(4.25 / 2000)


def test_an_end_far_from_the_prior_is_refused_unless_it_is_allowed():
    mixture, generator = target("mixture", torch.device("cpu")), torch.Generator().manual_seed(1)
    short = {"scheme": Scheme(), "variances": mixture.variance, "sigma_min": 0.01, "sigma_max": 0.5, "steps": 32}
    with pytest.raises(InputError, match=r"94\.4% of the signal left.*allow_prior_mismatch"):
        generate(mixture.score, (8, 2), generator, **short)
    figures = distances(generate(mixture.score, (2000, 2), generator, **short, allow_prior_mismatch=True), mixture, 1)
    assert figures["sliced_wasserstein"] > 2 * figures["sliced_wasserstein_floor"]


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ({"mode": "sde", "solver": "rk4"}, "rk4 solves the ODE"),
        ({"mode": "ode", "solver": "ancestral"}, "ancestral solves the SDE"),
        ({"mode": "sde", "solver": "ddim", "eta": 0}, "eta = 0 solves the ODE"),
        ({"mode": "ode", "solver": "ddim", "eta": 0.5}, "eta = 0.5 solves the SDE"),
        ({"solver": "heun", "eta": 0}, "choose the solver ddim"),
    ],
)
def test_a_scheme_that_makes_no_sense_is_refused(choices, reason):
    with pytest.raises(ValidationError, match=reason):
        Scheme(**choices)
