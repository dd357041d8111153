"""What an analysis gathers on its way to an estimate, and the checks that every ensemble must pass."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.observables import Mean, observables
from scorefield.ensemble import Ensemble
from scorefield.specs.results import Diagnostics, Measured

if TYPE_CHECKING:
    from pyerrors import Obs

LARGEST_Z = 4.0
FEWEST_EFFECTIVE = 100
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


def with_error(observable: "Obs", independent: bool) -> Measured | None:
    """The Γ-method's error, or None where the data give none. S = 0 tells pyerrors that draws are independent."""
    if not all(np.isfinite(deltas).all() for deltas in observable.deltas.values()):
        return None
    observable.gamma_method(S=0 if independent else 2)
    return Measured(value=observable.value, error=observable.dvalue) if observable.dvalue > 0 else None
