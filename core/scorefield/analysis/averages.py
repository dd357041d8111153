"""From a value for each configuration to its expectation and error, for chains and weighted draws alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from scorefield.analysis.chains import chain_indices, mean_of
from scorefield.analysis.controls import Controls
from scorefield.analysis.weights import error_allowance, relative_weights
from scorefield.ensemble import INDEPENDENT, Ensemble, Floats, Records
from scorefield.specs.records import DrawRecord
from scorefield.specs.results import Measured
from scorefield.theories.base import Columns, LatticeTheory

if TYPE_CHECKING:
    from pyerrors import Obs

_NO_COST = 1e-9
"""If no reflection changes S by more, images would give ⟨m⟩ with no error but rounding."""
_UNSEEN_DRAWS = 1.0
"""What the tail beyond the last draw may add to a sum over N draws, in units of the scatter of one."""


def image_shares(ensemble: Ensemble) -> Floats:
    """The share of each configuration's mirror image in the probability of the two, 1/(1 + e^ΔS)."""
    shares: Floats = np.exp(-np.logaddexp(0, ensemble.header.theory.volume * ensemble.summary["reflection_cost"]))
    return shares


@dataclass(frozen=True)
class Averages:
    """⟨O⟩ = Σ wO / Σ w, with the linearised fluctuations of that ratio. In a chain all w are equal."""

    theory: LatticeTheory
    summary: Records
    weights: Floats
    """The weights, scaled to a mean of 1."""
    replicas: list[NDArray[np.intp]]
    independent: bool
    images: dict[str, Floats]
    """The measurements of the configurations' mirror images. There are none if S is even around its mirror."""
    image_shares: Floats | float
    controls: Controls | None
    kept: float
    """The share of an error without controls that stays whatever they explain."""

    @classmethod
    def of(cls, ensemble: Ensemble, controls: Controls | None = None) -> Self:
        """With `controls`, an error keeps the integrator's bias, and what a few draws that never came could change."""
        theory, summary = ensemble.header.theory, ensemble.summary
        weights, chain = relative_weights(summary["log_weight"]), summary["chain"]
        is_even = theory.is_symmetric or theory.volume * np.abs(summary["reflection_cost"]).max() < _NO_COST
        images, shares = ({}, 0.0) if is_even else (theory.reflected(summary), image_shares(ensemble))
        bias = record.observable_bias if isinstance(record := ensemble.header.sampler, DrawRecord) else 0
        kept = min(1, math.hypot(_UNSEEN_DRAWS / math.sqrt(len(chain)), bias * math.sqrt(len(chain))))
        replicas, independent = chain_indices(chain), chain[0] == INDEPENDENT
        return cls(theory, summary, weights / weights.mean(), replicas, independent, images, shares, controls, kept)

    @property
    def unweighted(self) -> Self:
        return replace(self, weights=np.ones_like(self.weights), controls=None)

    @property
    def window_factor(self) -> int:
        """The S of the Γ-method, where 0 tells pyerrors that draws are independent."""
        return 0 if self.independent else 2

    @cached_property
    def allowance(self) -> float:
        return error_allowance(self.weights)

    def with_images(self, quantity: Callable[[Columns], Floats]) -> Floats:
        """A function of the measurements, averaged over each configuration and its mirror image by their e^(−S).

        That leaves its mean as it is. But a vacuum that is too rare to be sampled can still dominate the
        susceptibility, and this way every configuration measures it.
        """
        values = quantity(self.summary)
        return (1 - self.image_shares) * values + self.image_shares * quantity(self.images) if self.images else values

    def expectation(self, quantity: Callable[[Columns], Floats]) -> "Obs":
        return self(self.with_images(quantity))

    def __call__(self, values: Floats) -> "Obs":
        """The weighted mean of one value for each configuration."""
        value = np.mean(self._counts * values) / self.mean_weight
        series = value + self.fluctuations(self.weights * (values - value))
        return mean_of([series[rows] for rows in self.replicas])

    @cached_property
    def mean_weight(self) -> float:
        """The mean of the `weights`, which is 1 but for the controls."""
        return float(self._counts.mean())

    def fluctuations(self, deviations: Floats) -> Floats:
        """Each configuration's share in the error of a weighted mean, from `weights` times its distance from that."""
        unexplained = self.controls.fluctuations(deviations, self.kept) if self.controls else deviations
        return self.allowance / self.mean_weight * unexplained

    def worth(self, found: dict[str, Measured]) -> float:
        """The fewest independent configurations of the theory that give an order parameter its `found` error."""

        def as_if_unweighted(quantity: Callable[[Columns], Floats]) -> "Obs":
            value = np.mean(self.weights * (values := quantity(self.summary)))
            return mean_of([value + (deviations := np.sqrt(self.weights) * (values - value)) - deviations.mean()])

        ideal = self.theory.order_parameters(as_if_unweighted)
        ratios = [self.measured(each).error / found[name].error for name, each in ideal.items() if name in found]
        return len(self.weights) * min(ratios, default=0) ** 2

    def measured(self, observable: "Obs") -> Measured:
        """The value with the Γ-method's error, which is 0 where the data give none."""
        if not all(np.isfinite(deltas).all() for deltas in observable.deltas.values()):
            return Measured(value=0, error=0)
        if self.independent:  # the Γ-method's result at S = 0, without its transforms
            (deltas,) = observable.deltas.values()
            return Measured(
                value=observable.value, error=math.sqrt(deltas @ deltas / (len(deltas) * (len(deltas) - 1)))
            )
        observable.gamma_method(S=self.window_factor)
        return Measured(value=observable.value, error=observable.dvalue)

    @cached_property
    def _counts(self) -> Floats:
        return self.weights * self.controls.factors if self.controls else self.weights
