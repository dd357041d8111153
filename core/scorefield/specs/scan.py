"""A scan over κ and lattice sizes: what is asked for, the runs that it takes, and what it finds."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from scorefield.errors import validating
from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.records import Sampler
from scorefield.specs.results import Measured
from scorefield.specs.settings import CouplingValue, Sized, TrainingLength, check_range
from scorefield.theories.base import MAX_DIMENSIONS, Extent
from scorefield.theories.phi4 import Components, ExternalField, Lambda, Terms, Theory, describe_potential
from scorefield.theories.registry import AnyTheory

MOST_POINTS = 100
_ORDER_PARAMETERS = ("abs_magnetization", "susceptibility", "abs_susceptibility", "binder_cumulant")
_LARGEST_LAMBDA = 1e6
_FEWEST_INTERVALS = 40
_INTERVALS_BETWEEN_RUNS = 4

ScanMethod = Literal[Sampler, "both"]


class ScanRun(Spec):
    """One ensemble of a scan."""

    method: Sampler
    theory: AnyTheory
    seed: int


class ScanSettings(Sized, TrainingLength):
    """Curves in κ for several lattice sizes, and the crossings of their Binder cumulants."""

    sizes: tuple[Extent, ...] = Field(min_length=1, max_length=8)
    """The extents L of the lattices."""
    dimensions: Annotated[int, Field(ge=1, le=MAX_DIMENSIONS), NOT_BOOLEAN] = 2
    """How many axes of that extent each lattice has."""
    kappa: tuple[CouplingValue, CouplingValue]
    """The lowest and the highest κ."""
    lambda_: Annotated[Lambda, Field(validation_alias="lambda", serialization_alias="lambda")]
    external_field: ExternalField = 0.0
    terms: Terms = Field(default_factory=dict)
    components: Components = 1
    method: ScanMethod = "hmc"
    """The sampler. `diffusion` trains one model for each size, and `both` checks one against the other."""
    points: Annotated[int, Field(ge=2, le=MOST_POINTS), NOT_BOOLEAN] | None = None
    """Runs for each size, evenly spaced in κ; by default enough for reweighting to fill in between them."""

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        check_range(self.kappa)
        if _LARGEST_LAMBDA < self.lambda_ < math.inf:
            raise ValueError(f"lambda is at most {_LARGEST_LAMBDA:g} in a scan, or else inf")
        if len(set(self.sizes)) < len(self.sizes):
            raise ValueError("sizes must all differ")
        if self.method == "hmc" and (self.updates or self.max_seconds):
            raise ValueError("updates and max_seconds set the length of training, and a scan by HMC trains nothing")
        with validating():
            self._theory(max(self.sizes), self.kappa[1])
        for kappa in self._spaced(5) if self.external_field or self.terms else ():
            self._theory(max(self.sizes), kappa).check_resolvable()
        if (points := self._points(max(self.sizes))) > MOST_POINTS:
            raise ValueError(
                f"this range of kappa takes {points:,} runs at L = {max(self.sizes)}, and the limit is {MOST_POINTS}: "
                "narrow it, after a scan of smaller lattices"
            )
        return self

    @property
    def runs(self) -> list[ScanRun]:
        """The scan's ensembles. The seed of each depends on its sampler, size and number, and not on other sizes."""
        from numpy.random import SeedSequence  # which `--help` should not wait for

        methods: list[Sampler] = ["hmc", "diffusion"]
        return [
            ScanRun(
                method=method,
                theory=self._theory(size, kappa),
                seed=int(SeedSequence([self.seed, kind, size, number]).generate_state(1)[0]),
            )
            for kind, method in enumerate(methods)
            if self.method in (method, "both")
            for size in sorted(self.sizes)
            for number, kappa in enumerate(self._spaced(self._points(size)))
        ]

    @property
    def grid(self) -> list[float]:
        """The κ at which the curves are given."""
        points = min(self._points(max(self.sizes)), self._points_needed(max(self.sizes)))
        return self._spaced(1 + max(_FEWEST_INTERVALS, _INTERVALS_BETWEEN_RUNS * (points - 1)))

    @property
    def scanned(self) -> tuple[str, ...]:
        """The observables that have curves."""
        return (*_ORDER_PARAMETERS, *self._theory(self.sizes[0], self.kappa[1]).own_observables)

    def __str__(self) -> str:
        couplings = describe_potential(self.lambda_, self.external_field, self.terms, self.components)
        return f"D = {self.dimensions}, {couplings}"

    def __hash__(self) -> int:
        return hash((self.sizes, self.kappa, self.seed))

    def _theory(self, size: int, kappa: float) -> Theory:
        return self.part(Theory, shape=(size,) * self.dimensions, kappa=kappa)

    def _spaced(self, count: int) -> list[float]:
        """Rounded to about a hundredth of their distance, since they end up in tables and the names of files."""
        low, high = self.kappa
        step = (high - low) / (count - 1)
        decimals = 2 - math.floor(math.log10(step))
        return [low, *(round(low + number * step, decimals) for number in range(1, count - 1)), high]

    def _points(self, size: int) -> int:
        return self.points or self._points_needed(size)

    def _points_needed(self, size: int) -> int:
        """Reweighting reaches about 0.4/σ to either side, with σ² the variance of Σ φ_x φ_{x+μ}. Runs lie 0.5/σ apart.

        Near the transition σ²/V is about D²/λ, twice the mean field's value, and at large λ no more than 10. Well
        inside the symmetric phase it is under a Gaussian's 2D²/K_0². With a field, further terms or spins, the
        potential gives an estimate at a few κ.
        """
        curvature = max(0, 2 - 4 * self.lambda_ - 4 * self.dimensions * self.kappa[1])
        variance = self.dimensions**2 / max(self.lambda_, curvature**2 / 2, 1e-6) + 10
        if self.external_field or self.terms or self.lambda_ == math.inf:
            variance = max(self._theory(size, kappa).potential.hopping_variance for kappa in self._spaced(5)) + 10
        return 1 + math.ceil(2 * math.sqrt(size**self.dimensions * variance) * (self.kappa[1] - self.kappa[0]))


class RunOutcome(ScanRun):
    """A run that fails its checks is left out of the curves."""

    effective_samples: int
    problems: list[str]


class Curve(Spec):
    """One size by one sampler."""

    method: Sampler
    size: int
    observables: dict[str, list[Measured | None]]
    """At each κ of the scan, and null where no run reaches. Neighbouring values share their runs, and their errors."""


class Crossing(Spec):
    """Where the Binder cumulants of two sizes meet. Errors are statistical, and leave out the effect of finite size."""

    method: Sampler
    sizes: tuple[int, int]
    kappa: Measured
    binder_cumulant: Measured


class Scan(Spec):
    """A scan is reliable if its curves have no gaps and, by both samplers, agree."""

    settings: ScanSettings
    kappa: list[float]
    curves: list[Curve]
    crossings: list[Crossing]
    """Where the cumulant of each size goes from clearly below to clearly above that of the next smaller one."""
    z: dict[str, float]
    """(diffusion − HMC) / their combined error, for each crossing that both find, by its sizes: `8-16`."""
    runs: list[RunOutcome]
    reliable: bool
    problems: list[str]
