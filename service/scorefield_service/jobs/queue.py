"""Submitting, reading and cancelling jobs. This side imports no worker code, and so no torch."""

from collections.abc import AsyncIterator
from contextlib import suppress

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from scorefield.physics.vacuum import check_resolvable
from scorefield.specs.records import Method
from scorefield.specs.results import Progress
from scorefield.specs.theory import Theory
from scorefield_service.errors import ConflictError, NotFoundError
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

_UNTIL_RELEASED = 100 * 365 * 86_400
_GAVE_UP = "its worker stopped too many times while running it"
_STATUSES: dict[str, Status] = {
    "DELAYED": "queued",
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "ERROR": "failed",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "failed",
    "CANCELLED": "cancelled",
}


class JobQueue:
    """Jobs run in the order of their submission. One whose input is still being made is held, and takes no worker."""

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
        job_id, source = new_id(), self._source_of(spec)
        if isinstance(source, Entry):
            self.check_coming(source)
        check_resolvable(source.theory)
        options: EnqueueOptions = {
            "queue_name": QUEUE,
            "workflow_name": WORKFLOW,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
        }
        if isinstance(source, Entry) and not source.ready:
            options["delay_seconds"] = _UNTIL_RELEASED
        try:
            with self._catalogue.engine.begin() as connection:
                self._record(connection, job_id, spec, source.theory, idempotency_key)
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
        for job in self._listed("DELAYED", "ENQUEUED", "PENDING"):
            reads = (getattr(job.spec, name, None) for name in ("model_id", "ensemble_id"))
            if job.id == entry.job_id or entry.id in reads:
                raise ConflictError(f"job {job.id} needs {entry.id}: wait for the job, or cancel it")

    def release_held(self) -> None:
        """Let held jobs run once their input is ready, or fail once it never will be."""
        for job in self._listed("DELAYED"):
            with suppress(NotFoundError):  # the job has just been cancelled, and its input deleted
                source = self._source_of(job.spec)
                if isinstance(source, Entry) and (source.ready or self.get(str(source.job_id)).ended):
                    self._client.set_workflow_delay(job.id, delay_seconds=0)

    def hand_back(self, worker: str) -> None:
        """Queue again the job of a worker that is stopping on request, without counting that against the job."""
        for workflow in self._client.list_workflows(status="PENDING", executor_id=worker, load_input=False):
            self._client.resume_workflow(workflow.workflow_id, queue_name=QUEUE)

    def _listed(self, *statuses: str) -> list[Job]:
        workflows = self._client.list_workflows(status=list(statuses), load_input=False, load_output=False)
        return self._with_status(self._catalogue.jobs.where(JOBS.c.id.in_([each.workflow_id for each in workflows])))

    def _source_of(self, spec: AnySpec) -> Entry | TrainSpec | HmcSpec | StudySpec:
        """What gives a job its theory: the model or ensemble that it reads, or else its own settings."""
        if isinstance(spec, SampleSpec):
            return self._catalogue.models.get(spec.model_id)
        if isinstance(spec, EstimateSpec):
            return self._catalogue.ensembles.get(spec.ensemble_id)
        return spec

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
