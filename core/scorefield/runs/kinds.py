"""The registry of the kinds of work. The library, the commands and the service's jobs are all made from it.

This imports neither torch nor NumPy: a kind names its code, which only the process that does the work loads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from scorefield.errors import validating
from scorefield.specs.scan import ScanSettings
from scorefield.specs.settings import (
    ChainSettings,
    FreeEnergySettings,
    FromModel,
    HmcSettings,
    SampleSettings,
    Seeded,
    StudySettings,
    StudyTraining,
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
        theory: Any = getattr(settings, "theory", theory_of_model)
        if isinstance(settings, FromModel) and settings.kappa is not None:
            with validating("there is no such theory"):
                theory = theory.at_coupling(settings.kappa)
        return [Step(self.name, self, settings, theory)]


@dataclass(frozen=True, eq=False)
class Step:
    """One run, under a name that is the stem of its file in a plan's folder."""

    name: str
    kind: Kind
    settings: Seeded
    theory: LatticeTheory
    model: "Step | None" = None
    """The step that trains the model that this one reads."""
    init: "Step | None" = None
    """The step that trains the model that this one's training starts from."""

    @property
    def sources(self) -> "dict[Input, Step]":
        """The steps whose products it reads."""
        given: dict[Input, Step | None] = {"model": self.model, "init": self.init}
        return {name: step for name, step in given.items() if step}

    @property
    def is_open_ended(self) -> bool:
        """Whether its run decides how many configurations to make. `samples` is then only a guess."""
        return bool(self.samples and getattr(self.settings, "until", None))

    @property
    def samples(self) -> int:
        return getattr(self.settings, "samples", 0)


def _study(settings: StudySettings) -> Iterator[Step]:
    yield (training := Step("model", KINDS["train"], settings.part(StudyTraining), settings.theory))
    yield Step("diffusion", KINDS["sample"], settings.part(SampleSettings), settings.theory, training)
    yield Step("hmc", KINDS["hmc"], settings.part(HmcSettings, until={}), settings.theory)


def _scan(settings: ScanSettings) -> Iterator[Step]:
    """Each size has one model for the whole range. It starts from that of the largest smaller size that is listed
    before it, so that sizes which are added to a scan change none of the earlier ones.
    """
    trainings: dict[int, Step] = {}
    for run in settings.runs:
        theory, size = run.theory, run.theory.shape[0]
        name = f"{run.method}-L{size}-{theory.coupling.name}{theory.coupling_value}"
        if run.method == "hmc":
            yield Step(name, KINDS["hmc"], settings.part(HmcSettings, theory=theory, seed=run.seed), theory)
            continue
        if size not in trainings:
            own = settings.part(TrainSettings, theory=theory, seed=run.seed)
            below = max((each for each in settings.sizes[: settings.sizes.index(size)] if each < size), default=0)
            trainings[size] = Step(f"{run.method}-L{size}", KINDS["train"], own, own.theory, init=trainings.get(below))
            yield trainings[size]
        drawing = settings.part(SampleSettings, kappa=theory.coupling_value, seed=run.seed)
        yield Step(name, KINDS["sample"], drawing, theory, trainings[size])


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
