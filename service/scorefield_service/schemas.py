"""Jobs, models, ensembles and workers as the API shows them. A job's body is the library's settings plus a `kind`."""

import operator
from datetime import datetime
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar, cast

from pydantic import Field, StrictBool, create_model, model_validator

from scorefield.runs.kinds import KINDS, Input, Kind
from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.recipe import Recipe
from scorefield.specs.records import TrainingRecord
from scorefield.specs.results import Estimate, Progress, Study
from scorefield.specs.scan import Scan
from scorefield.specs.settings import Seeded
from scorefield.theories.registry import AnyTheory

Id = Annotated[str, Field(min_length=1, max_length=100)]

ID_FIELDS: dict[Input, tuple[str, Any, Any]] = {
    "model": ("model_id", Id, Field(description="The model to draw from. If it is still training, the job waits.")),
    "ensemble": ("ensemble_id", Id | None, Field(None, description="The data of a `d-` target.")),
    "init": ("init_model_id", Id | None, Field(None, description="A model to start from, best of a nearby theory.")),
}


class JobSpec(Seeded):
    """The body of any job."""

    kind: str

    @property
    def input_ids(self) -> dict[Input, str]:
        """The id of the stored model or ensemble that the job reads, if there is one."""
        return {name: each for name, (field, *_) in ID_FIELDS.items() if (each := vars(self).get(field))}

    @property
    def settings(self) -> Seeded:
        """The library's own settings."""
        return self.part(KINDS[self.kind].settings)

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if len(self.input_ids) > 1:
            raise ValueError("a job reads one stored input: give ensemble_id or init_model_id, and not both")
        if isinstance(self, Recipe):
            self.check_ensemble(given="ensemble" in self.input_ids)
        return self


class EstimateSpec(JobSpec):
    """Analyse an ensemble, and store the estimate with it. Nothing in this is random."""

    kind: Literal["estimate"]
    ensemble_id: Id
    reweight_to: Annotated[float, Field(ge=0), NOT_BOOLEAN] | None = None
    """A nearby κ to estimate at. Such an estimate stays with the job."""


def _spec_of(kind: Kind) -> type[JobSpec]:
    """A kind's settings, with its name and the ids of its inputs. In JSON, only true and false are booleans."""
    fields: dict[str, Any] = {ID_FIELDS[name][0]: ID_FIELDS[name][1:] for name in kind.reads}
    fields |= {
        name: (StrictBool, Field(field.default, description=field.description))
        for name, field in kind.settings.model_fields.items()
        if field.annotation is bool
    }
    fields["kind"] = (Literal[kind.name], ...)
    title, bases = f"{kind.name.title().replace('_', '')}Spec", (kind.settings, JobSpec)
    config = {"use_attribute_docstrings": False}  # or pydantic would search the whole stack for this class's source
    return cast(
        type[JobSpec], create_model(title, __base__=bases, __doc__=kind.summary, __cls_kwargs__=config, **fields)
    )


SPECS = {name: _spec_of(kind) for name, kind in KINDS.items()} | {"estimate": EstimateSpec}
if TYPE_CHECKING:
    AnySpec = JobSpec
    KindName = str
else:
    AnySpec, KindName = reduce(operator.or_, SPECS.values()), Literal[*SPECS]

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Products(Spec):
    """The ids of what a job will make, known from its submission."""

    model_id: str | None = None
    ensemble_id: str | None = None
    ensemble_ids: dict[str, str] | None = None
    job_ids: list[str] | None = None
    """For each run of a scan, the job that makes the ensemble."""

    @property
    def all_ensemble_ids(self) -> list[str]:
        return [self.ensemble_id] if self.ensemble_id else list((self.ensemble_ids or {}).values())


class Job(Products):
    """A job whose estimate is unreliable has still succeeded: look at `result.reliable`."""

    id: str
    kind: KindName
    scan_id: str | None = None
    """The scan that this job is part of."""
    status: Status
    spec: Annotated[AnySpec, Field(discriminator="kind")]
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
    theory: AnyTheory
    ready: bool
    """Whether its file is complete."""
    created_at: datetime


class ModelEntry(Entry):
    """A model in the catalogue."""

    training: TrainingRecord | None = None


class EnsembleEntry(Entry):
    """An ensemble in the catalogue."""

    method: str
    samples: int
    """Its size. That is 0 until a job with `until` has made all of it."""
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
