"""From a value for each configuration to its expectation and error, for chains and weighted draws alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from scorefield.analysis.chains import chain_indices, mean_of
from scorefield.analysis.weights import error_allowance, relative_weights
from scorefield.ensemble import INDEPENDENT, Floats, Records
from scorefield.specs.results import Measured

if TYPE_CHECKING:
    from pyerrors import Obs


@dataclass(frozen=True)
class Averages:
    """⟨O⟩ = Σ wO / Σ w, with the linearised fluctuations of that ratio. In a chain all w are equal."""

    weights: Floats
    """With a mean of 1."""
    replicas: list[NDArray[np.intp]]
    independent: bool

    @classmethod
    def of(cls, summary: Records) -> Self:
        weights = relative_weights(summary["log_weight"])
        return cls(weights / weights.mean(), chain_indices(summary["chain"]), bool(summary["chain"][0] == INDEPENDENT))

    @property
    def unweighted(self) -> Self:
        return replace(self, weights=np.ones_like(self.weights))

    @property
    def window_factor(self) -> int:
        """The S of the Γ-method, where 0 tells pyerrors that draws are independent."""
        return 0 if self.independent else 2

    @cached_property
    def allowance(self) -> float:
        return error_allowance(self.weights)

    def __call__(self, values: Floats) -> "Obs":
        value = np.mean(self.weights * values)
        series = value + self.allowance * self.weights * (values - value)
        return mean_of([series[rows] for rows in self.replicas])

    def measured(self, observable: "Obs") -> Measured:
        """With the Γ-method's error, which is 0 where the data give none."""
        if not all(np.isfinite(deltas).all() for deltas in observable.deltas.values()):
            return Measured(value=0, error=0)
        observable.gamma_method(S=self.window_factor)
        return Measured(value=observable.value, error=observable.dvalue)
