"""The forward noise, the preconditioned posterior, its loss, and the reverse step.

Tokens are integers (N, *shape) from 0 to K − 1. Noise gives q(x_t | x₀) = ᾱ·[x_t = x₀] + (1 − ᾱ)/K to each one.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from scorefield.categorical.schedules import log_signal, training_times
from scorefield.errors import InputError
from scorefield.parts.generation import check_terminal_signal
from scorefield.parts.learning import perceptron
from scorefield.specs.categorical import CategoricalSettings

Network = Callable[[Tensor, Tensor], Tensor]
"""Encoded tokens (N, *shape, K) and their noise feature (N,) → logits (N, *shape, K)."""
_LARGEST_LOG_ODDS = 12.0
_LEAST_DOUBT = 0.05
"""Caps the loss's weight, where replaced tokens are so rare that its gradient is mostly noise."""


class TokenPerceptron(nn.Module):
    """A network for small arrays, which sees all of their tokens at once."""

    def __init__(self, shape: tuple[int, ...], classes: int, width: int, generator: torch.Generator) -> None:
        """`generator` is on the CPU."""
        super().__init__()
        size = math.prod(shape) * classes
        self.layers = perceptron(size + 1, width, size, 0.1, generator, gain=math.sqrt(6))

    def forward(self, encoded: Tensor, noise: Tensor) -> Tensor:
        logits: Tensor = self.layers(torch.cat([encoded.flatten(1), noise[:, None]], 1))
        return logits.view(encoded.shape)


class CategoricalDiffusion:
    """A network and the noise that it undoes. `choices` are the fields of `CategoricalSettings`.

    The preconditioning is the counterpart of EDM's. The input is the likelihood q(x_t | x₀), centred and scaled to unit
    variance at t = 0, and the noise feature is ¼ ln((1 − ᾱ)/ᾱ). The skip is that likelihood's logarithm, so the network
    learns only what the rest of the array says of each token: that is of order one at any noise.
    """

    def __init__(self, network: Network, **choices: Any) -> None:
        self.network, self.settings = network, CategoricalSettings(**choices)
        check_terminal_signal(self.terminal_signal, "raise the rates", self.settings.allow_prior_mismatch)

    @property
    def terminal_signal(self) -> float:
        """ᾱ(1)."""
        return float(log_signal(self.settings, torch.ones((), dtype=torch.float64)).exp())

    def add_noise(self, tokens: Tensor, time: Tensor, generator: torch.Generator) -> Tensor:
        """x_t for times (N,)."""
        return _draw(self._spread(self._encode(tokens), log_signal(self.settings, time)), generator)

    def log_posterior(self, noised: Tensor, time: Tensor) -> Tensor:
        """ln p(x₀ | x_t) of each token, (N, *shape, K), for times (N,)."""
        certain, signal = self._encode(noised), log_signal(self.settings, time)
        return (self._logits(certain, signal) + self._spread(certain, signal).log()).log_softmax(-1)

    def loss(self, tokens: Tensor, generator: torch.Generator) -> Tensor:
        """The cross-entropy of that posterior, as a mean over tokens and over uniform t.

        Its weight 1/(1 − ᾱ²) evens out how much there is to learn at each noise, as EDM's 1/c_out² does.
        """
        time, weight = training_times(self.settings, len(tokens), generator)
        weight = weight / (-(2 * log_signal(self.settings, time)).expm1()).clamp(min=_LEAST_DOUBT)
        log_posterior = self.log_posterior(self.add_noise(tokens, time, generator), time)
        return -(weight * log_posterior.gather(-1, tokens.long()[..., None]).reshape(len(tokens), -1).mean(1)).mean()

    def step_back(self, noised: Tensor, time: float, earlier: float) -> Tensor:
        """The probabilities (N, *shape, K) of each token at an earlier time s, Σ_{x₀} q(x_s | x_t, x₀) p(x₀ | x_t).

        By Bayes's rule that is q(x_t | x_s) times the network's distribution, noised to s. Time 0 is the data.
        """
        certain = self._encode(noised)
        now, then = log_signal(self.settings, certain.new_tensor([[time], [earlier]])).expand(2, len(noised))
        then = then if earlier else torch.zeros_like(then)
        joint = self._spread(certain, now - then) * self._spread(self._logits(certain, now).softmax(-1), then)
        return joint / joint.sum(-1, keepdim=True)

    @torch.no_grad()
    def reverse(self, noised: Tensor, steps: int, generator: torch.Generator) -> Tensor:
        """Take tokens from t = 1 to 0. A step moves each on its own, so their correlations are right to O(1/steps)."""
        if steps < 1:
            raise InputError(f"steps must be at least 1, and not {steps}")
        for time, earlier in pairwise(step / steps for step in range(steps, -1, -1)):
            noised = _draw(self.step_back(noised, time, earlier), generator)
        return noised

    def sample(self, count: int, shape: tuple[int, ...], generator: torch.Generator, steps: int = 256) -> Tensor:
        """Tokens (count, *shape) on the generator's device, from uniform ones."""
        uniform = torch.randint(self.settings.classes, (count, *shape), generator=generator, device=generator.device)
        return self.reverse(uniform, steps, generator)

    def _encode(self, tokens: Tensor) -> Tensor:
        classes = self.settings.classes
        if tokens.is_floating_point() or not tokens.numel() or tokens.min() < 0 or tokens.max() >= classes:
            raise InputError(f"tokens must be one or more integers from 0 to {classes - 1}")
        return one_hot(tokens.long(), classes).double()

    def _spread(self, probabilities: Tensor, log_signal: Tensor) -> Tensor:
        """Pass distributions (N, *shape, K) through noise (N,). It is symmetric, so this gives a likelihood too."""
        log_signal = log_signal.reshape(-1, *[1] * (probabilities.ndim - 1))
        return log_signal.exp() * probabilities - log_signal.expm1() / self.settings.classes

    def _logits(self, certain: Tensor, log_signal: Tensor) -> Tensor:
        classes = self.settings.classes
        log_odds = (-log_signal).expm1().log().clamp(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        evidence = (classes * self._spread(certain, log_signal) - 1) / math.sqrt(classes - 1)
        return self.network(evidence.float(), log_odds.float() / 4).double()


def _draw(probabilities: Tensor, generator: torch.Generator) -> Tensor:
    uniform = torch.rand(probabilities.shape[:-1], generator=generator, device=generator.device, dtype=torch.float64)
    return (probabilities.cumsum(-1)[..., :-1] <= uniform[..., None]).sum(-1)
