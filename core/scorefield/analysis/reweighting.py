"""Reweighting in κ. The action is linear in it: S(κ + δ) = S(κ) − 2δ V h, with h = Σ_{x,μ} φ_x φ_{x+μ}/V."""

import math

import numpy as np
from scipy.optimize import brentq

from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Ensemble, Floats
from scorefield.errors import validating
from scorefield.physics.vacuum import check_resolvable
from scorefield.specs.theory import Theory

LEAST_OVERLAP = 0.6


class Reweighting:
    """How well one ensemble serves at other κ."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._theory = ensemble.header.theory
        self._weights = relative_weights(ensemble.summary["log_weight"])
        slopes = 2 * self._theory.volume * ensemble.summary["hopping"]
        self._centred = np.where(self._weights > 0, slopes - np.average(slopes, weights=self._weights), 0)

    def factors(self, kappa: float) -> Floats:
        """The r by which each weight changes, up to a common factor."""
        return relative_weights((kappa - self._theory.kappa) * self._centred)

    def overlap(self, kappa: float) -> float:
        """⟨r⟩²/⟨r²⟩, the share of the effective samples that is left. It falls steadily with the distance in κ."""
        factors = self.factors(kappa)
        weighted = self._weights * factors
        return float(weighted.sum() ** 2 / (self._weights.sum() * np.sum(weighted * factors)))

    def supported_range(self) -> tuple[float, float]:
        """The κ on either side where the overlap reaches its limit. For Gaussian h that is 0.7/std(2Vh) away."""
        own, spread = self._theory.kappa, math.sqrt(np.average(self._centred**2, weights=self._weights))

        def limit(furthest: float) -> float:
            if self.overlap(furthest) >= LEAST_OVERLAP:
                return furthest
            return float(brentq(lambda kappa: self.overlap(kappa) - LEAST_OVERLAP, own, furthest))

        return (limit(max(0, own - 2 / spread)), limit(own + 2 / spread)) if spread else (own, own)


def reweighted(ensemble: Ensemble, kappa: float | None) -> Ensemble:
    """With the weights, the action and the virials of that κ, if one is given."""
    if kappa is None:
        return ensemble
    own, summary = ensemble.header.theory, ensemble.summary.copy()
    with validating("there is no theory to reweight to"):
        theory = Theory(shape=own.shape, kappa=kappa, lambda_=own.lambda_)
    check_resolvable(theory)
    change = theory.kappa - own.kappa
    summary["log_weight"] += 2 * change * theory.volume * summary["hopping"]
    summary["action_density"] -= 2 * change * summary["hopping"]
    summary["virial"] -= 4 * change * summary["hopping"]
    summary["zero_mode_virial"] -= 4 * change * theory.dimensions * theory.volume * summary["magnetization"] ** 2
    return Ensemble(ensemble.header.model_copy(update={"theory": theory}), summary, ensemble.path)
