"""Which runs the paper's results need, and how large each is."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import Field, field_validator

from scorefield.specs.recipe import Network, Target
from scorefield.specs.settings import Seeded
from scorefield.theories.phi4 import Theory

Phase = Literal["symmetric", "critical", "broken"]
KAPPAS: dict[Phase, float] = {"symmetric": 0.25, "critical": 0.2705, "broken": 0.28}
LAMBDA = 0.022
TARGETS: tuple[Target, ...] = get_args(Target)
MAIN_TARGETS: tuple[Target, ...] = ("cvsi", "tsi", "iw-tsi", "d-dsi")


@dataclass(frozen=True)
class Point:
    """One of the paper's theories."""

    extent: int
    phase: Phase

    @property
    def theory(self) -> Theory:
        return Theory(shape=(self.extent, self.extent), kappa=KAPPAS[self.phase], lambda_=LAMBDA)

    def __str__(self) -> str:
        return f"L{self.extent}-{self.phase}"


@dataclass(frozen=True)
class Trial:
    """A training by the paper's preset, and draws from its model."""

    point: Point
    target: Target
    network: Network

    def __str__(self) -> str:
        return f"{self.point}-{self.target}-{self.network}"


class Plan(Seeded):
    """Everything that decides the results."""

    unet: bool = False
    """Use the UNet throughout, which needs a GPU. By default it trains only for Table I's smallest lattice."""
    effort: float = Field(default=1, ge=1e-3, le=100)
    """Scales every number of updates and of samples."""
    extents: tuple[Annotated[int, Field(ge=2, le=64)], ...] = Field(default=(4, 8, 16), min_length=1)
    """The lattice sizes L."""

    @field_validator("extents")
    @classmethod
    def _in_order(cls, extents: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(extents)))

    @property
    def network(self) -> Network:
        """The network of the figures, each of which compares like with like."""
        return "unet" if self.unet else "spectral"

    @property
    def points(self) -> list[Point]:
        return [Point(extent, phase) for extent in self.extents for phase in KAPPAS]

    @property
    def of_variances(self) -> Point:
        return Point(self.extents[0], "symmetric")

    @property
    def of_histograms(self) -> Point:
        return Point(self.middle_extent, "broken")

    @property
    def middle_extent(self) -> int:
        """The size at which training is watched round by round."""
        return self.extents[len(self.extents) // 2]

    @property
    def references(self) -> list[Point]:
        """Where an HMC ensemble is needed."""
        return [*(Point(extent, "critical") for extent in self.extents), self.of_variances, self.of_histograms]

    @property
    def trials(self) -> list[Trial]:
        compared = [self.compared(extent, target) for extent in self.extents for target in TARGETS]
        return list(dict.fromkeys([*map(self.tabulated, self.points), *compared, *self.watched]))

    @property
    def watched(self) -> list[Trial]:
        """The trials that Figures 5 and 8 follow through their training."""
        by_target = [self.compared(self.middle_extent, target) for target in MAIN_TARGETS]
        return [*by_target, Trial(self.of_histograms, "cvsi", self.network)]

    def compared(self, extent: int, target: Target) -> Trial:
        return Trial(Point(extent, "critical"), target, self.network)

    def tabulated(self, point: Point) -> Trial:
        return Trial(point, "cvsi", "unet" if point.extent <= 4 else self.network)

    def updates(self, trial: Trial) -> int:
        return self.scaled(40_000 if self.unet else 3000 if trial.network == "unet" else 2400, least=20)

    def draws(self, trial: Trial) -> int:
        return self.scaled(50_000 if self.unet else 5000 if trial.network == "unet" else 20_000, least=50)

    def integration_error(self, point: Point) -> float:
        """Figures 3 and 7 show βF, the volume times the density, and need it to about 0.01."""
        return min(1e-4, 0.01 / point.theory.volume if point.phase == "critical" else 1) / math.sqrt(self.effort)

    def scaled(self, count: int, least: int) -> int:
        return max(least, round(self.effort * count))
