"""What an analysis gathers on its way to an estimate, and the checks that every ensemble must pass."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.observables import observables
from scorefield.ensemble import Ensemble
from scorefield.physics.vacuum import domain_walls
from scorefield.specs.results import Diagnostics, Measured

LARGEST_Z = 4.0
FEWEST_EFFECTIVE = 100
_FEWEST_WITH_WALLS = 30


@dataclass
class Findings:
    """Numbers, and each problem with its remedy."""

    remedy: str
    """For too little or too poor data, from this kind of sampler."""
    effective_samples: float = 0.0
    """0 if the ensemble is in no state to be measured."""
    values: dict[str, Measured] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def copy(self) -> Self:
        return replace(self, values=dict(self.values), diagnostics=dict(self.diagnostics), problems=list(self.problems))

    def measure(self, ensemble: Ensemble, mean: Averages) -> None:
        found = {name: mean.measured(observable) for name, observable in observables(ensemble, mean).items()}
        self.values |= {name: measured for name, measured in found.items() if measured.error}
        if missing := found.keys() - self.values.keys():
            self.problems.append(f"No error can be given for {', '.join(sorted(missing))}: {self.remedy}.")

    def check_coverage(self, ensemble: Ensemble, mean: Averages) -> None:
        """There must be enough effective samples, and among them those rare ones that matter."""
        if self.effective_samples < FEWEST_EFFECTIVE:
            self.problems.append(
                f"There are {math.floor(self.effective_samples)} effective samples, and errors need "
                f"{FEWEST_EFFECTIVE}: {self.remedy}."
            )
        else:
            self._check_walls(ensemble, mean)

    def _check_walls(self, ensemble: Ensemble, mean: Averages) -> None:
        """On a long, thin lattice a sampler can miss the rare pairs of domain walls, and show no other sign of it.

        Half of those pairs halve |m|. If they would move its variance by two errors, the ensemble must have some.
        """
        size, weights = np.abs(ensemble.summary["magnetization"]), mean.weights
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
