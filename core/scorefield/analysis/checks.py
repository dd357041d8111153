"""What an analysis gathers on its way to an estimate, and the checks that every ensemble must pass."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.controls import Controls
from scorefield.analysis.observables import observables
from scorefield.ensemble import Floats
from scorefield.specs.results import Diagnostics, Measured
from scorefield.theories.base import Columns, Well

LARGEST_Z = 4.0
FEWEST_EFFECTIVE = 100
_FEWEST_RARE = 30
_MOVE_THAT_MATTERS = 2


@dataclass
class Checks:
    """Numbers, and each problem with its remedy."""

    remedy: str
    """What to advise for too little or too poor data from this kind of sampler."""
    effective_samples: float = 0.0
    """0 if the ensemble is in no state to be measured."""
    values: dict[str, Measured] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    controls: Controls | None = None

    def copy(self) -> Self:
        return replace(self, values=dict(self.values), diagnostics=dict(self.diagnostics), problems=list(self.problems))

    def measure(self, mean: Averages) -> None:
        found = {name: mean.measured(observable) for name, observable in observables(mean).items()}
        self.values |= {name: measured for name, measured in found.items() if measured.error}
        if missing := found.keys() - self.values.keys():
            self.problems.append(f"No error can be given for {', '.join(sorted(missing))}: {self.remedy}.")

    def check_coverage(self, mean: Averages, has_tried_every_well: bool) -> Averages:
        """There must be enough effective samples, and among them those rare ones that matter.

        Rare ones that are missed, and matter only at the errors that controls give, widen those errors to cover them.
        """
        if self.effective_samples < FEWEST_EFFECTIVE:
            self.problems.append(
                f"There are {math.floor(self.effective_samples)} effective samples, and errors need "
                f"{FEWEST_EFFECTIVE}: {self.remedy}."
            )
            return replace(mean, controls=None)
        if is_frozen(mean, self.effective_samples):
            self.problems.append(
                f"Fewer than {_FEWEST_RARE} effective samples have a spin against the others, and all errors rest on "
                f"those: {self.remedy}."
            )
        missed = max(self._check_walls(mean), self._check_wells(mean, has_tried_every_well))
        return replace(mean, kept=min(1, math.hypot(mean.kept, missed)))

    def _check_walls(self, mean: Averages) -> float:
        """On a long, thin lattice a sampler can miss the rare pairs of domain walls, and show no other sign of it.

        Half of those pairs halve |m|. If they would move its variance by two errors, the ensemble must have some.
        Where it has too few, this gives the move of those that it lacks.
        """
        size, weights = np.abs(mean.theory.mean_field(mean.summary) - mean.theory.mirror), mean.weights
        typical, variance = np.average(size, weights=weights), float(np.cov(size, aweights=weights))
        if _is_covered(walled := weights[size < typical / 2]):
            return 0
        share = min(0.1, mean.theory.domain_walls() ** 2 / 4)
        if mean.theory.is_discrete:  # whose variance comes from rare turns, and is far less sure than a Gaussian's
            variance = max(variance, math.sqrt(np.cov((size - typical) ** 2, aweights=weights) / 2))
        if (move := self._in_errors(share * typical**2 / 2, variance)) >= _MOVE_THAT_MATTERS:
            self.problems.append(
                f"About {share:.1g} of the configurations should have domain walls or windings that halve |m|, and "
                f"too few do: take many more samples by HMC, or use a shorter lattice or a smaller "
                f"{mean.theory.coupling.symbol}."
            )
        return move * max(0, 1 - walled.sum() / (share * len(weights))) if share else 0

    def _check_wells(self, mean: Averages, has_tried_every_well: bool) -> float:
        """Near a first-order transition a sampler can miss a whole phase, and pass every other check.

        Chains that started in every well have left an empty one for good reason, so it counts only if its Gaussian
        gives it a weight that would move the variance of m by two errors. Any other sampler must cover them all.
        """
        if not (wells := mean.theory.rival_wells()):
            return 0
        centres = np.array([well.centre for well in wells])
        variance = float(np.cov(mean.theory.mean_field(mean.summary), aweights=mean.weights))

        def is_in(well: Well, columns: Columns) -> Floats:
            nearest = np.abs(mean.theory.mean_field(columns)[:, None] - centres).argmin(1)
            found: Floats = centres[nearest] == well.centre
            return found

        for well in (well for well in wells if well.may_matter):
            weights = mean.weights * mean.with_images(partial(is_in, well))
            share = max(weights.mean(), math.exp(wells[0].free_energy - well.free_energy))
            move = self._in_errors(share * np.abs(centres - well.centre).max() ** 2, variance)
            if (move >= _MOVE_THAT_MATTERS or not has_tried_every_well) and not _is_covered(weights):
                remedy = "take many more samples" if has_tried_every_well else "use HMC, which jumps between the wells"
                self.problems.append(
                    f"The theory has a well near m = {well.centre:z.2f} that may matter, and too few configurations "
                    f"lie there: {remedy}."
                )
                return math.inf
        return 0

    def _in_errors(self, change: float, variance: float) -> float:
        """A change of a variance, over the error that this has without controls."""
        return float(change / (variance * math.sqrt(2 / self.effective_samples))) if variance else math.inf


def is_frozen(mean: Averages, effective_samples: float) -> bool:
    """Whether a discrete field is so seldom out of perfect order that the exceptions are too few to measure."""
    if not mean.theory.is_discrete:
        return False
    share = np.mean(mean.weights * (np.abs(mean.summary["magnetization"]) < 1))
    return bool(share * effective_samples < _FEWEST_RARE)


def _is_covered(weights: Floats) -> bool:
    """Whether configurations with these weights are worth enough equal ones to measure a rare region."""
    scaled = weights / (weights.max(initial=0) or 1)
    return bool(scaled.sum() ** 2 > _FEWEST_RARE * np.square(scaled).sum())
