"""The independent values in `reference.toml`, for benchmarks and tests."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from scorefield import Estimate, Measured, Theory
from scorefield.analysis.estimates import z_score


@dataclass(frozen=True)
class Point:
    """The known answers for one theory."""

    theory: Theory
    paper_ess: float | None
    paper_free_energy_density: Measured | None
    observables: dict[str, Measured]

    def z_scores(self, estimate: Estimate) -> dict[str, float]:
        """How far each of the estimate's numbers lies from its reference, in combined errors, if it has one."""
        numbers = {name: value for name, value in estimate.numbers.items() if name in self.observables}
        return {name: z_score(value, self.observables[name]) for name, value in numbers.items()}


def _load() -> dict[Theory, Point]:
    points = {}
    for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["points"]:
        theory, paper_ess = Theory.model_validate(entry.pop("theory")), entry.pop("paper_ess", None)
        observables = {name: Measured(value=value, error=error) for name, (value, error) in entry.items()}
        paper_free_energy = observables.pop("paper_free_energy_density", None)
        points[theory] = Point(
            theory, paper_ess, paper_free_energy, {"magnetization": Measured(value=0, error=0)} | observables
        )
    return points


REFERENCE = _load()
