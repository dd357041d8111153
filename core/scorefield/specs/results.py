"""What a computation reports: its progress while it runs, and its numbers at the end."""

import math
from collections.abc import Callable
from typing import Literal

from pydantic import Field

from scorefield.specs.base import Spec
from scorefield.specs.records import TrainingRecord
from scorefield.theories.registry import AnyTheory

Diagnostics = dict[str, bool | int | float | str | None]


class Progress(Spec):
    """Where a computation stands."""

    stage: Literal["training", "pilot", "sampling", "warm-up", "hmc", "chain", "integration", "analysis", "runs"]
    completed: int = 0
    """Updates in training, trajectories in warm-up, runs in a scan, and otherwise configurations."""
    total: int | None = None
    """Absent where it is not known. Training gives its best guess until it has fixed its length."""
    metrics: dict[str, float] = Field(default_factory=dict)


OnProgress = Callable[[Progress], None]


class Measured(Spec):
    """A value and its one-sigma error."""

    value: float
    error: float

    def __str__(self) -> str:
        """The value, and in brackets two digits of the error in its last places: 0.8124(31), 192.0(1.8), 1692(66)."""
        if self.error <= 0:
            return f"{self.value:g}"
        error = float(f"{self.error:.2g}")
        decimals = max(0, 1 - math.floor(math.log10(error)))
        bracket = f"{error:.{decimals}f}" if error >= 1 else f"{error * 10**decimals:.0f}"
        return f"{self.value:z.{decimals}f}({bracket})"


class Histogram(Spec):
    """The probability density of m, or of a vector's |m|, between the edges. An empty bin has 0 with the error 0."""

    edges: list[float]
    raw: list[Measured]
    """The density of the configurations as they were sampled."""
    reweighted: list[Measured]
    """The density under the theory, which takes the weights and any mirror images into account."""


class Curves(Spec):
    """The observables that are more than one number."""

    two_point: list[Measured]
    """The connected C(t) at zero momentum along the longest axis, from the distance 0 on."""
    histogram: Histogram


class Estimate(Spec):
    """Observables with errors. If a check failed, the numbers are under `unchecked` and `problems` says why."""

    theory: AnyTheory
    method: str
    """`diffusion`, `hmc`, `metropolis`, `imported`, `proposal` or `integration`."""
    seed: int | None
    samples: int
    effective_samples: int
    ess: float
    """`effective_samples / samples`, before the former is rounded."""
    equivalent_samples: int | None = None
    """With control variates, how many independent configurations would give errors as small: the fewest for any of
    |m|, the susceptibilities and the Binder cumulant."""
    reliable: bool
    problems: list[str]
    diagnostics: Diagnostics
    observables: dict[str, Measured]
    unchecked: dict[str, Measured] = Field(default_factory=dict)
    curves: Curves | None = None
    unchecked_curves: Curves | None = None

    @property
    def numbers(self) -> dict[str, Measured]:
        """The observables, whether or not the checks passed."""
        return self.observables or self.unchecked


class Comparison(Spec):
    """Weighted draws, held against HMC."""

    draws: Estimate
    hmc: Estimate
    z: dict[str, float]
    """(draws − HMC) / their combined error, for each observable that both give."""
    ess_from_hmc: float | None
    """As in a `Study`. It is absent for a proposal that has no `log_density`."""
    reliable: bool
    problems: list[str]


class Study(Spec):
    """One theory by both samplers."""

    training: TrainingRecord
    diffusion: Estimate
    hmc: Estimate
    z: dict[str, float]
    """(diffusion − HMC) / their combined error, for each observable that both give."""
    ess_from_hmc: float | None
    """The model's ESS seen from HMC's configurations, 1/(⟨w⟩⟨1/w⟩), which notices regions that the model misses."""
    reliable: bool
    problems: list[str]
