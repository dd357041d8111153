"""Submitting, reading and cancelling jobs. This side imports no worker code, and so no torch."""

from collections.abc import AsyncIterator

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from scorefield.specs.records import Method
from scorefield.specs.results import Progress
from scorefield.specs.theory import Theory
from scorefield_service.errors import ConflictError
from scorefield_service.schemas import (
    JOB_SPEC,
    AnySpec,
    Entry,
    EstimateSpec,
    HmcSpec,
    Job,
    Page,
    Products,
    SampleSpec,
    Status,
    StudySpec,
    TrainSpec,
)
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import new_id
from scorefield_service.store.tables import JOBS

APPLICATION = "scorefield"
APPLICATION_VERSION = "1"
"""Constant across releases: DBOS gives a job only to workers of the version that it began on."""
QUEUE = "compute"
WORKFLOW = "job"
PROGRESS_STREAM = "progress"
POLL_SECONDS = 0.1

_GAVE_UP = "its worker stopped too many times while running it"
_STATUSES: dict[str, Status] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "ERROR": "failed",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "failed",
    "CANCELLED": "cancelled",
}


class JobQueue:
    """Jobs run in the order of their submission."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._client = DBOSClient(
            system_database_engine=catalogue.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def submit(self, spec: AnySpec, idempotency_key: str | None = None) -> Job:
        """Record the job, list what it will make and queue it, in one transaction. A known key gives its old job."""
        if earlier := self._submitted_with(idempotency_key, spec):
            return earlier
        job_id, theory = new_id(), self._theory_of(spec)
        options: EnqueueOptions = {
            "queue_name": QUEUE,
            "workflow_name": WORKFLOW,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
        }
        try:
            with self._catalogue.engine.begin() as connection:
                self._record(connection, job_id, spec, theory, idempotency_key)
                self._client.enqueue_in_transaction(connection, options, job_id)
        except sa.exc.IntegrityError:
            if simultaneous := self._submitted_with(idempotency_key, spec):
                return simultaneous
            raise
        return self.get(job_id)

    def get(self, job_id: str) -> Job:
        return self._with_status([self._catalogue.jobs.get(job_id)])[0]

    def page(self, offset: int, limit: int) -> Page[Job]:
        rows, total = self._catalogue.jobs.page(offset, limit)
        return Page(items=self._with_status(rows), total=total)

    def cancel(self, job_id: str) -> Job:
        """A running job stops at its next report of progress."""
        if not self.get(job_id).ended:
            self._client.cancel_workflow(job_id)
        if (job := self.get(job_id)).status != "cancelled":
            raise ConflictError(f"job {job_id} has already {job.status}")
        return job

    async def progress(self, job_id: str, offset: int) -> AsyncIterator[Progress]:
        """Every report from number `offset` on, until the job ends."""
        stream = self._client.read_stream_async(
            job_id, PROGRESS_STREAM, offset=offset, polling_interval_sec=POLL_SECONDS
        )
        async for report in stream:
            yield Progress.model_validate(report)

    def check_coming(self, entry: Entry) -> None:
        """Refuse a model or ensemble that is not ready and never will be."""
        if not entry.ready and entry.job_id and (job := self.get(entry.job_id)).status in ("failed", "cancelled"):
            ending = f"failed: {job.error}" if job.error else "was cancelled"
            raise ConflictError(f"{entry.id} was never completed, as job {job.id} {ending}")

    def check_unused(self, entry: Entry) -> None:
        """Refuse a model or ensemble that a queued or running job reads or makes."""
        active = self._client.list_workflows(status=["ENQUEUED", "PENDING"], load_input=False, load_output=False)
        for row in self._catalogue.jobs.where(JOBS.c.id.in_([workflow.workflow_id for workflow in active])):
            if row["id"] == entry.job_id or entry.id in (row["spec"].get("model_id"), row["spec"].get("ensemble_id")):
                raise ConflictError(f"job {row['id']} needs {entry.id}: wait for the job, or cancel it")

    def _theory_of(self, spec: AnySpec) -> Theory:
        source: Entry
        if isinstance(spec, SampleSpec):
            source = self._catalogue.models.get(spec.model_id)
        elif isinstance(spec, EstimateSpec):
            source = self._catalogue.ensembles.get(spec.ensemble_id)
        else:
            return spec.theory
        self.check_coming(source)
        return source.theory

    def _record(self, connection: sa.Connection, job_id: str, spec: AnySpec, theory: Theory, key: str | None) -> None:
        model_id = new_id() if isinstance(spec, StudySpec | TrainSpec) else None
        ensembles: dict[Method, str] = {}
        if isinstance(spec, StudySpec | SampleSpec):
            ensembles["diffusion"] = new_id()
        if isinstance(spec, StudySpec | HmcSpec):
            ensembles["hmc"] = new_id()
        if isinstance(spec, StudySpec):
            products = Products(model_id=model_id, ensemble_ids=ensembles)
        else:
            products = Products(model_id=model_id, ensemble_id=next(iter(ensembles.values()), None))

        self._catalogue.jobs.insert(connection, id=job_id, spec=spec, products=products, idempotency_key=key)
        if model_id:
            self._catalogue.models.rows.insert(connection, id=model_id, job_id=job_id, theory=theory)
        if isinstance(spec, StudySpec | SampleSpec | HmcSpec):
            for method, ensemble_id in ensembles.items():
                self._catalogue.ensembles.rows.insert(
                    connection, id=ensemble_id, job_id=job_id, theory=theory, method=method, samples=spec.samples
                )

    def _submitted_with(self, key: str | None, spec: AnySpec) -> Job | None:
        if key is None or not (rows := self._catalogue.jobs.where(JOBS.c.idempotency_key == key)):
            return None
        (job,) = self._with_status(rows)
        drawn = set() if "seed" in spec.model_fields_set else {"seed"}
        if job.spec.model_dump(exclude=drawn) != spec.model_dump(exclude=drawn):
            raise ConflictError(f"this Idempotency-Key belongs to job {job.id}, which has other settings")
        return job

    def _with_status(self, rows: list[sa.RowMapping]) -> list[Job]:
        if not rows:
            return []
        listed = self._client.list_workflows(workflow_ids=[row["id"] for row in rows], load_input=False)
        workflows = {workflow.workflow_id: workflow for workflow in listed}
        return [_job(row, workflows[row["id"]]) for row in rows]


def _job(row: sa.RowMapping, workflow: WorkflowStatus) -> Job:
    spec, status = JOB_SPEC.validate_python(row["spec"]), _STATUSES[workflow.status]
    return Job(
        **row["products"],
        id=row["id"],
        kind=spec.kind,
        status=status,
        spec=spec,
        progress=row["progress"],
        result=workflow.output,
        error=str(workflow.error or _GAVE_UP) if status == "failed" else None,
        created_at=row["created_at"],
    )
