"""Reweighting in the theory's coupling g. The action is linear in it: S(g + δ) = S(g) + δ ∂S/∂g."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from scorefield.analysis.averages import image_shares
from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Ensemble
from scorefield.errors import validating

LEAST_OVERLAP = 0.6


class Reweighting:
    """How well one ensemble serves at other values of g. Mirror images count, as they may gain weight there."""

    def __init__(self, ensemble: Ensemble) -> None:
        theory, summary = ensemble.header.theory, ensemble.summary
        self._own, self._weights = theory.coupling_value, relative_weights(summary["log_weight"])
        of_columns = theory.slopes(summary)
        slopes = theory.volume * of_columns["action_density"]
        if np.any(of_cost := of_columns.get("reflection_cost", 0)):
            shares = image_shares(ensemble)
            self._weights = np.concatenate([self._weights * (1 - shares), self._weights * shares])
            slopes = np.concatenate([slopes, slopes + theory.volume * of_cost])
        self._centred = np.where(self._weights > 0, slopes - np.average(slopes, weights=self._weights), 0)

    def overlap(self, value: float) -> float:
        """⟨r⟩²/⟨r²⟩ for the factors r on the weights: the share of the effective samples that is left at that g."""
        factors = relative_weights((self._own - value) * self._centred)
        weighted = self._weights * factors
        return float(weighted.sum() ** 2 / (self._weights.sum() * np.sum(weighted * factors)))

    def supported_range(self) -> tuple[float, float]:
        """The g on either side where the overlap reaches its limit. That is about 0.7/std(∂S/∂g) away."""
        own, spread = self._own, math.sqrt(np.average(self._centred**2, weights=self._weights))

        def limit(furthest: float) -> float:
            if self.overlap(furthest) >= LEAST_OVERLAP:
                return furthest
            return float(brentq(lambda value: self.overlap(value) - LEAST_OVERLAP, own, furthest))

        return (limit(max(0, own - 2 / spread)), limit(own + 2 / spread)) if spread else (own, own)


def reweighted(ensemble: Ensemble, value: float | None) -> Ensemble:
    """The ensemble with the weights and measurements of that g, if one is given. Each row depends on itself alone."""
    if value is None:
        return ensemble
    own, summary = ensemble.header.theory, ensemble.summary.copy()
    with validating("there is no theory to reweight to"):
        theory = own.at_coupling(value)
    if theory.is_computable:
        theory.check_resolvable()
    change, slopes = theory.coupling_value - own.coupling_value, own.slopes(ensemble.summary)
    summary["log_weight"] -= change * theory.volume * slopes["action_density"]
    for name, slope in slopes.items():
        summary[name] += change * slope
    return replace(ensemble, header=ensemble.header.model_copy(update={"theory": theory}), summary=summary)
