"""The registry of the kinds of work. The library, the commands and the service's jobs are all made from it.

This imports neither torch nor NumPy: a kind names its code, which only the process that does the work loads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from scorefield.specs.scan import ScanSettings
from scorefield.specs.settings import (
    ChainSettings,
    FreeEnergySettings,
    HmcSettings,
    SampleSettings,
    Seeded,
    StudySettings,
    TrainSettings,
)
from scorefield.theories.base import LatticeTheory

Input = Literal["model", "ensemble", "init"]
"""A model to draw from, which a kind that reads one must be given; or a training's data, or its initial model."""


@dataclass(frozen=True)
class Kind:
    """One kind of work: a single Run, or a plan of several."""

    name: str
    summary: str
    settings: type[Seeded]
    code: str
    """As `module:name`, a function from the settings and `Inputs` to the Run; or, for a plan, its `Plan` class."""
    makes: Literal["model", "ensemble", "estimate", "folder"]
    method: str | None = None
    """The method that its ensemble records."""
    reads: tuple[Input, ...] = ()
    plan: Callable[[Any], Iterator["Step"]] | None = None
    """For a kind that makes a folder, the steps that its settings ask for, each after those that it reads."""
    spreads: bool = False
    """Whether each of those steps is a job of its own in the service."""
    command: str | None = None
    """Its command, where that is not its name."""

    def load(self) -> Any:
        return resolve_name(self.code)

    def steps(self, settings: Any, theory_of_model: LatticeTheory | None = None) -> list["Step"]:
        """The runs that it takes. Settings that have no theory are of that of the model that they read."""
        if self.plan:
            return list(self.plan(settings))
        return [Step(self.name, self, settings, getattr(settings, "theory", theory_of_model))]  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Step:
    """One run, under a name that is the stem of its file in a plan's folder."""

    name: str
    kind: Kind
    settings: Seeded
    theory: LatticeTheory
    model: "Step | None" = None
    """The step that trains the model that this one reads."""

    @property
    def samples(self) -> int:
        return getattr(self.settings, "samples", 0)


def _study(settings: StudySettings) -> Iterator[Step]:
    yield (training := Step("model", KINDS["train"], settings.part(TrainSettings), settings.theory))
    yield Step("diffusion", KINDS["sample"], settings.part(SampleSettings), settings.theory, training)
    yield Step("hmc", KINDS["hmc"], settings.part(HmcSettings), settings.theory)


def _scan(settings: ScanSettings) -> Iterator[Step]:
    for run in settings.runs:
        theory = run.theory
        name = f"{run.method}-L{theory.shape[0]}-{theory.coupling.name}{theory.coupling_value}"
        if run.method == "hmc":
            yield Step(name, KINDS["hmc"], settings.part(HmcSettings, theory=theory, seed=run.seed), theory)
        else:
            yield (
                training := Step(
                    name, KINDS["train"], settings.part(TrainSettings, theory=theory, seed=run.seed), theory
                )
            )
            yield Step(name, KINDS["sample"], settings.part(SampleSettings, seed=run.seed), theory, training)


_BUILT_IN = (
    Kind(
        "study",
        "A study: train, sample, run HMC, and compare.",
        StudySettings,
        "scorefield.runs.study:StudyPlan",
        makes="folder",
        reads=("ensemble", "init"),
        plan=_study,
        command="run",
    ),
    Kind(
        "train",
        "Train a diffusion sampler, by default from the action alone.",
        TrainSettings,
        "scorefield.runs.starts:training",
        makes="model",
        reads=("ensemble", "init"),
    ),
    Kind(
        "hmc",
        "Make a reference ensemble by self-tuning HMC.",
        HmcSettings,
        "scorefield.runs.starts:hmc",
        makes="ensemble",
        method="hmc",
    ),
    Kind(
        "sample",
        "Draw weighted configurations from a model.",
        SampleSettings,
        "scorefield.runs.starts:draws",
        makes="ensemble",
        method="diffusion",
        reads=("model",),
    ),
    Kind(
        "chain",
        "Make unweighted configurations by a Markov chain on a model's draws.",
        ChainSettings,
        "scorefield.runs.starts:chain",
        makes="ensemble",
        method="metropolis",
        reads=("model",),
    ),
    Kind(
        "free_energy",
        "The free energy by thermodynamic integration with HMC.",
        FreeEnergySettings,
        "scorefield.runs.starts:integration",
        makes="estimate",
    ),
    Kind(
        "scan",
        "Find the transition: curves for several sizes, and their Binder crossings.",
        ScanSettings,
        "scorefield.runs.scan:ScanPlan",
        makes="folder",
        plan=_scan,
        spreads=True,
    ),
)
KINDS = {kind.name: kind for kind in _BUILT_IN}
