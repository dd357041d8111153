"""What a phase of the benchmark stores."""

from typing import Any, Literal

from scorefield.specs.base import Spec
from scorefield.specs.settings import Seeded

Phase = Literal["oracle", "learned", "categorical", "ising", "lattice"]
Case = dict[str, Any]
"""The choices that one run makes."""
Figures = dict[str, float]


class CaseResult(Spec):
    """Figures are finite: anything else is refused."""

    case: Case
    figures: Figures


class BenchmarkReport(Seeded):
    """The cases of one phase that have been run."""

    phase: Phase
    device: str
    scorefield_version: str
    cases: int
    """How many the phase has in all."""
    results: list[CaseResult]
