"""What an analysis gathers on its way to an estimate, and the checks that every ensemble must pass."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.observables import Mean, observables
from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Ensemble
from scorefield.physics.vacuum import domain_walls
from scorefield.specs.results import Diagnostics, Measured

if TYPE_CHECKING:
    from pyerrors import Obs

LARGEST_Z = 4.0
FEWEST_EFFECTIVE = 100
_FEWEST_WITH_WALLS = 30
_IDENTITIES = {"virial": "⟨φ·∇S⟩/V", "zero_mode_virial": "⟨φ₀ ∂S/∂φ₀⟩"}


@dataclass
class Findings:
    """Numbers, and each problem with its remedy."""

    effective_samples: float = 0.0
    values: dict[str, Measured] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def measure(self, ensemble: Ensemble, mean: Mean, independent: bool, remedy: str) -> None:
        """Estimate the observables, and test the identities that hold in any theory and need no reference."""
        summary = ensemble.summary
        with np.errstate(all="ignore"):
            derived = observables(summary, ensemble.header.theory.volume, mean)
        for name, observable in derived.items():
            if value := with_error(observable, independent):
                self.values[name] = value
        if missing := derived.keys() - self.values.keys():
            self.problems.append(f"No error can be given for {', '.join(sorted(missing))}: {remedy}.")

        for name, formula in _IDENTITIES.items():
            if value := with_error(mean(summary[name]), independent):
                self.diagnostics[f"{name}_z"] = z = (value.value - 1) / value.error
                if abs(z) > LARGEST_Z:
                    self.problems.append(
                        f"{formula} is {value} where it must be 1, so the ensemble is not yet the theory's: {remedy}."
                    )
        if self.effective_samples < FEWEST_EFFECTIVE:
            self.problems.append(
                f"There are {math.floor(self.effective_samples)} effective samples, and errors need "
                f"{FEWEST_EFFECTIVE}: {remedy}."
            )
        else:
            self._check_walls(ensemble)

    def _check_walls(self, ensemble: Ensemble) -> None:
        """On a long, thin lattice a sampler can miss the rare pairs of domain walls, and show no other sign of it.

        Half of those pairs halve |m|. If they would move its variance by two errors, the ensemble must have some.
        """
        size, weights = np.abs(ensemble.summary["magnetization"]), relative_weights(ensemble.summary["log_weight"])
        typical, variance = np.average(size, weights=weights), np.cov(size, aweights=weights)
        share = min(0.1, domain_walls(ensemble.header.theory) ** 2 / 4)
        if share * typical**2 / 2 < 2 * variance * math.sqrt(2 / self.effective_samples):
            return
        walled = weights[size < typical / 2]
        if walled.sum() ** 2 <= _FEWEST_WITH_WALLS * np.square(walled).sum():
            self.problems.append(
                f"About {share:.1g} of the configurations should have domain walls that halve |m|, and too few do: "
                "take many more samples by HMC, or use a shorter lattice or a smaller κ."
            )


def with_error(observable: "Obs", independent: bool) -> Measured | None:
    """The Γ-method's error, or None where the data give none. S = 0 tells pyerrors that draws are independent."""
    if not all(np.isfinite(deltas).all() for deltas in observable.deltas.values()):
        return None
    observable.gamma_method(S=0 if independent else 2)
    return Measured(value=observable.value, error=observable.dvalue) if observable.dvalue > 0 else None
