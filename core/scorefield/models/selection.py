"""Judging the models that a training passes through, and keeping the best.

What a fit reports of itself cannot be trusted for this: it comes from the draws that it learns from, at the few steps
that it learns with. So a model is judged on draws that no update sees, with as many steps as its flow needs.
"""

import math

import numpy as np
from scipy.special import logsumexp

from scorefield.ensemble import Floats
from scorefield.errors import NumericalError
from scorefield.models.probes import fresh_log_weights
from scorefield.models.score import Diffusion
from scorefield.runtime import State, seeded_generator
from scorefield.specs.records import Architecture

_SITES = {"flow": 2**18, "path": 2**12}
_FEWEST_DRAWS, _MOST_DRAWS = 64, 1024
_PATH_STEPS = 64
_POINTS_OF_A_RANGE = 3
_LIGHTEST_SHARE = 0.02
_POOR = 1.0
"""A first model with a larger divergence is held against the untrained one, in case training has only done harm."""


def divergence_estimate(log_weights: Floats) -> float:
    """KL(q ‖ p) = ln⟨w⟩ − ⟨ln w⟩, which is about (1 − ESS)/2 for a good model, and still tells poor ones apart.

    A few draws of tiny weight cost nothing but themselves, so the lightest 2% count as the next heavier one.
    """
    raised = np.maximum(log_weights, np.quantile(log_weights, _LIGHTEST_SHARE))
    return float(logsumexp(raised - raised.mean()) - math.log(len(raised)))


class Selection:
    """Every model is judged on the same noise, so that little of the difference between two is chance.

    Attributes:
        best: A copy of the best model so far.
        least: Its `divergence_estimate`.
    """

    def __init__(self, model: Diffusion, seed: int) -> None:
        self._action, self._seed = model.action, seed
        self.draws = min(max(_FEWEST_DRAWS, _SITES[model.default_weights] // model.action.lattice.size), _MOST_DRAWS)
        self.best: Diffusion | None = None
        self.least = math.inf
        self._untrained = self._copy(model)

    def offer(self, model: Diffusion) -> tuple[bool, float]:
        """Whether the model is the new best, and its divergence, which is infinite if its weights are not finite."""
        generator = seeded_generator(self._seed, "selection", self._action.lattice.device)
        try:
            models = model.across(_POINTS_OF_A_RANGE)
            found = (fresh_log_weights(each, self.draws, generator, _PATH_STEPS) for each in models)
            divergence = sum(map(divergence_estimate, found)) / len(models)
        except NumericalError:
            divergence = math.inf
        if divergence > _POOR and not self.best and model is not self._untrained:
            self.offer(self._untrained)
        if is_best := divergence < self.least:
            self.least = divergence
            self.best = self._copy(model)
        return is_best, divergence

    def state(self) -> State:
        return {
            "least": self.least,
            "best": self.best and [self.best.architecture.model_dump(), self.best.state_dict()],
        }

    def restore(self, state: State) -> None:
        self.least = state["least"]
        if state["best"]:
            architecture, weights = state["best"]
            self.best = Diffusion.from_weights(self._action, Architecture(**architecture), weights)

    def _copy(self, model: Diffusion) -> Diffusion:
        return Diffusion.from_weights(self._action, model.architecture, model.state_dict())
