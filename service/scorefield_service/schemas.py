"""Jobs, models, ensembles and workers as the API shows them. A job's body is the library's settings plus a `kind`."""

from datetime import datetime
from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import Field, StrictBool, model_validator

from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.records import Method, Sampler, TrainingRecord
from scorefield.specs.results import Estimate, Progress, Study
from scorefield.specs.scan import Scan, ScanSettings
from scorefield.specs.settings import (
    ChainSettings,
    FreeEnergySettings,
    HmcSettings,
    SampleSettings,
    Seeded,
    StudySettings,
    TrainSettings,
)
from scorefield.specs.theory import Theory

Id = Annotated[str, Field(min_length=1, max_length=100)]


class Trains(TrainSettings):
    """Training as a job, where its input is named by an id."""

    ensemble_id: Id | None = None
    """The data of a `d-` target."""
    init_model_id: Id | None = None
    """A model to start from, best of a smaller lattice or a nearby κ."""

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if self.ensemble_id and self.init_model_id:
            raise ValueError("a job reads one stored input: give ensemble_id or init_model_id, and not both")
        self.check_ensemble(given=self.ensemble_id is not None)
        return self


class StudySpec(Trains, StudySettings):
    """Train, sample, run HMC, and compare."""

    kind: Literal["study"]


class TrainSpec(Trains):
    """Train a model."""

    kind: Literal["train"]


class HmcSpec(HmcSettings):
    """Make a reference ensemble."""

    kind: Literal["hmc"]
    plain: StrictBool = Field(default=False, description=HmcSettings.model_fields["plain"].description)


class SampleSpec(SampleSettings):
    """Draw weighted configurations. If the model is still training, the job waits for it."""

    kind: Literal["sample"]
    model_id: Id


class ChainSpec(ChainSettings):
    """Make unweighted configurations by a Markov chain from a model, which the job waits for."""

    kind: Literal["chain"]
    model_id: Id


class ScanSpec(ScanSettings):
    """Curves in κ and their Binder crossings. Each run is a job of its own, so all workers share them."""

    kind: Literal["scan"]


class EstimateSpec(Seeded):
    """Analyse an ensemble, and store the estimate with it. Nothing in this is random."""

    kind: Literal["estimate"]
    ensemble_id: Id
    reweight_to: Annotated[float, Field(ge=0), NOT_BOOLEAN] | None = None
    """A nearby κ to estimate at. Such an estimate stays with the job."""


class FreeEnergySpec(FreeEnergySettings):
    """The free energy by thermodynamic integration."""

    kind: Literal["free_energy"]


AnySpec = StudySpec | TrainSpec | HmcSpec | SampleSpec | ChainSpec | EstimateSpec | FreeEnergySpec | ScanSpec
JobSpec = Annotated[AnySpec, Field(discriminator="kind")]

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Products(Spec):
    """The ids of what a job will make, known from its submission."""

    model_id: str | None = None
    ensemble_id: str | None = None
    ensemble_ids: dict[Sampler, str] | None = None
    job_ids: list[str] | None = None
    """Of a scan: for each of its runs, the job that makes the ensemble."""

    @property
    def all_ensemble_ids(self) -> list[str]:
        return [self.ensemble_id] if self.ensemble_id else list((self.ensemble_ids or {}).values())


class Job(Products):
    """A job whose estimate is unreliable has still succeeded: look at `result.reliable`."""

    id: str
    kind: Literal["study", "train", "hmc", "sample", "chain", "estimate", "free_energy", "scan"]
    scan_id: str | None = None
    """The scan that this job is part of."""
    status: Status
    spec: JobSpec
    progress: Progress | None
    result: Study | Scan | Estimate | TrainingRecord | None
    """What the matching command prints with `--json`."""
    error: str | None
    created_at: datetime

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class Entry(Spec):
    """What models and ensembles share in the catalogue."""

    id: str
    job_id: str | None
    """The job that makes it; absent for an upload."""
    theory: Theory
    ready: bool
    """Whether its file is complete."""
    created_at: datetime


class ModelEntry(Entry):
    """A model in the catalogue."""

    training: TrainingRecord | None = None


class EnsembleEntry(Entry):
    """An ensemble in the catalogue."""

    method: Method
    samples: int
    available: int
    """How many of them can be streamed now."""
    estimate: Estimate | None = None


class WorkerEntry(Spec):
    """A worker process."""

    id: str
    host: str
    process: int
    device: str
    job_id: str | None
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    """Whether its heartbeat is more recent than the timeout."""


class Problem(Spec):
    """An RFC 9457 problem document. `detail` names the cause."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


Item = TypeVar("Item")


class Page(Spec, Generic[Item]):
    """Part of a list, newest first."""

    items: list[Item]
    total: int
