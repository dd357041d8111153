"""Categorical diffusion, against enumeration."""

import itertools
import math
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from scorefield import InputError
from scorefield.categorical import CategoricalDiffusion, fit
from scorefield.categorical.schedules import log_signal, training_times
from scorefield.parts.learning import perceptron
from scorefield.specs.categorical import CategoricalSettings, TokenSchedule

PROBABILITIES = torch.tensor([0.05, 0.15, 0.30, 0.50], dtype=torch.float64)
TOKENS = torch.arange(4)[:, None]
SCHEDULES = get_args(TokenSchedule)
WEAK = {"rates": (1e-4, 0.1), "allow_prior_mismatch": True}


def exact(**choices):
    return CategoricalDiffusion(lambda encoded, _: PROBABILITIES.log().expand_as(encoded), classes=4, **choices)


def signal(model, time):
    return log_signal(model.settings, torch.tensor(time, dtype=torch.float64)).exp()


def kernel(kept):
    return kept * torch.eye(4, dtype=torch.float64) + (1 - kept) / 4


def generated_law(model, steps, start):
    for step in range(steps, 0, -1):
        start = start @ model.step_back(TOKENS, step / steps, (step - 1) / steps)[:, 0]
    return start


def bias(model, steps):
    return float((generated_law(model, steps, torch.full_like(PROBABILITIES, 0.25)) - PROBABILITIES).abs().sum() / 2)


@given(st.sampled_from(SCHEDULES), st.floats(0.001, 0.5), st.floats(0.001, 0.5))
def test_the_posterior_and_the_reverse_step_are_bayess_rule(schedule, earlier, gap):
    model = exact(schedule=schedule)
    then, now = signal(model, earlier), signal(model, earlier + gap)
    assert 1 > then > now
    joint = PROBABILITIES[:, None, None] * kernel(then)[:, :, None] * kernel(now / then)  # x₀, x_s, x_t
    given_noised = joint / joint.sum((0, 1))
    torch.testing.assert_close(model.step_back(TOKENS, earlier + gap, earlier)[:, 0], given_noised.sum(0).T)
    times = torch.full((4,), earlier + gap, dtype=torch.float64)
    torch.testing.assert_close(model.log_posterior(TOKENS, times)[:, 0].exp(), given_noised.sum(1).T)


@pytest.mark.parametrize("steps", [1, 32, 128])
@pytest.mark.parametrize("schedule", ["linear", "sigmoid"])
def test_weak_noise_biases_even_the_exact_posterior_and_the_default_rates_do_not(schedule, steps):
    weak, default = exact(schedule=schedule, **WEAK), exact(schedule=schedule)
    edges = log_signal(default.settings, torch.linspace(0, 1, steps + 1, dtype=torch.float64))
    assert float(edges.diff().exp().prod()) == pytest.approx(4.32e-5, rel=1e-3)
    assert default.terminal_signal == pytest.approx(math.exp(-10.05))
    assert bias(default, steps) < default.terminal_signal**2
    assert bias(weak, steps) > 0.24
    torch.testing.assert_close(generated_law(weak, steps, PROBABILITIES @ kernel(weak.terminal_signal)), PROBABILITIES)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_draws_follow_the_exact_posterior(schedule, device):
    model = CategoricalDiffusion(
        lambda encoded, _: PROBABILITIES.log().to(encoded).expand_as(encoded), classes=4, schedule=schedule
    )
    tokens = model.sample(2000, (2, 3), torch.Generator(device).manual_seed(1), steps=8).cpu()
    errors = (PROBABILITIES * (1 - PROBABILITIES) / tokens.numel()).sqrt()
    assert tokens.shape == (2000, 2, 3)
    assert ((tokens.flatten().bincount() / tokens.numel() - PROBABILITIES).abs() < 4 * errors).all()


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_importance_times_lean_toward_high_rates_and_keep_the_mean(schedule):
    settings = CategoricalSettings(classes=4, schedule=schedule, times="importance")
    time, weight = training_times(settings, 200_000, torch.Generator().manual_seed(1))
    assert 0 <= time.min() < 0.6 < time.mean() < time.max() <= 1
    assert [float((weight * time**power).mean()) for power in range(3)] == pytest.approx([1, 1 / 2, 1 / 3], abs=0.005)


def test_what_makes_no_sense_is_refused():
    with pytest.raises(InputError, match=r"95\.1% of the signal left.*allow_prior_mismatch"):
        exact(rates=WEAK["rates"])
    with pytest.raises(ValidationError, match="would ignore rates"):
        exact(schedule="cosine", rates=(0.1, 20))
    for tokens in (TOKENS + 1, TOKENS - 1, TOKENS.float(), TOKENS[:0]):
        with pytest.raises(InputError, match="integers from 0 to 3"):
            exact().loss(tokens, torch.Generator())


def ising_energy(tokens):
    spins = 2 * tokens - 1
    return -(spins * (spins.roll(1, -1) + spins.roll(1, -2))).sum((-1, -2))


class OtherSites(torch.nn.Module):
    """One perceptron for every site of a periodic 3×3 lattice, which sees the other eight."""

    def __init__(self):
        super().__init__()
        self.layers = perceptron(8, 32, 2, 0.1, torch.Generator().manual_seed(1), gain=2)

    def forward(self, encoded, _):
        shifts = list(itertools.product(range(3), repeat=2))[1:]
        return self.layers(torch.stack([encoded[..., 0].roll(shift, (1, 2)) for shift in shifts], -1))


@pytest.mark.parametrize("coupling", [0.25, 0.44])
def test_a_learned_model_has_the_energy_distribution_of_an_ising_lattice(coupling, device):
    states = torch.tensor(list(itertools.product((0, 1), repeat=9)), device=device).view(-1, 3, 3)
    boltzmann, generator = (
        (-coupling * ising_energy(states).double()).softmax(0),
        torch.Generator(device).manual_seed(1),
    )
    data = states[torch.multinomial(boltzmann, 200_000, replacement=True, generator=generator)]
    model = CategoricalDiffusion(OtherSites().to(device), classes=2, schedule="cosine")
    fit(model.network, model.loss, data, generator, updates=2000, batch_size=256, learning_rate=0.02, anneal=True)

    energies = ising_energy(model.sample(4000, (3, 3), generator))
    for level in ising_energy(states).unique():
        probability = boltzmann[ising_energy(states) == level].sum()
        error = (probability * (1 - probability) / len(energies)).sqrt()
        assert abs((energies == level).double().mean() - probability) < 4 * error, level
