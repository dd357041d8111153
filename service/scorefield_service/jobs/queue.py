"""The job queue submits, reads, cancels and resumes jobs, for both the API and the workers."""

from contextlib import suppress
from datetime import UTC, datetime

import sqlalchemy as sa

from scorefield.files.ensemble_file import file_size
from scorefield.runs.kinds import KINDS
from scorefield.specs.results import Progress
from scorefield.specs.settings import FromModel, TrainingChoices
from scorefield.theories.base import LatticeTheory
from scorefield_service.errors import ConflictError, NotFoundError
from scorefield_service.jobs.admission import check_room, load_of_queue
from scorefield_service.jobs.dispatch import Dispatcher
from scorefield_service.jobs.submission import Submission
from scorefield_service.logs import log
from scorefield_service.schemas import Entry, Job, JobSpec, Page, Status
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf, discard
from scorefield_service.store.database import OUTAGE
from scorefield_service.store.rows import Condition, new_id
from scorefield_service.store.tables import ACTIVE, ENSEMBLES, EVENTS, HELD, JOBS, MODELS

_EVENTS_PER_READ = 500
_RELEASES_AT_ONCE = 200
"""A worker releases at most this many held jobs at a time, so that its next heartbeat is not late."""


class JobQueue:
    """The queue holds a job whose input is still being made: such a job has no turn, and takes no worker.

    A scan is held until all its runs have ended, and they are cancelled and resumed with it.
    """

    def __init__(self, catalogue: Catalogue, settings: Settings) -> None:
        self._catalogue, self._jobs, self._settings = catalogue, catalogue.jobs, settings
        self.dispatcher = Dispatcher(catalogue)

    def submit(self, spec: JobSpec, idempotency_key: str | None = None) -> Job:
        """Record and queue a job in one transaction, or return the job that already has this idempotency key."""
        job_id = new_id()
        with self._catalogue.database.exclusive() as connection:
            if earlier := self._submitted_with(idempotency_key, spec):
                return earlier
            source, submission = self._checked_source(spec), Submission(self._catalogue, self._settings)
            columns = {"source_id": source and source.id, "idempotency_key": idempotency_key}
            submission.add(job_id, spec, source.theory if source else None, **columns)
            check_room(self._settings, connection, submission.needed_bytes, self._catalogue.free_bytes, len(submission))
            submission.write(connection)
            if _can_start(spec, source):
                self.dispatcher.enqueue(connection, job_id)
        log.info("Job submitted", job_id=job_id, kind=spec.kind)
        return self.get(job_id)

    def get(self, job_id: str) -> Job:
        return job_from(self._jobs.get(job_id))

    def page(
        self, offset: int, limit: int, status: Status | None = None, scan_id: str | None = None, with_runs: bool = True
    ) -> Page[Job]:
        conditions = [JOBS.c.status == status] if status else []
        conditions += [JOBS.c.scan_id == self.get(scan_id).id] if scan_id is not None else []
        conditions += [] if with_runs else [JOBS.c.scan_id.is_(None)]
        rows, total = self._jobs.page(offset, limit, *conditions)
        return Page(items=[job_from(row) for row in rows], total=total)

    def events(self, job_id: str, start: int) -> list[Progress]:
        """Give a batch of the job's progress reports from number `start` on. It is empty if there are none yet."""
        wanted = sa.select(EVENTS.c.progress).where(EVENTS.c.job_id == job_id, EVENTS.c.number >= start)
        with self._catalogue.engine.connect() as connection:
            reports = connection.scalars(wanted.order_by(EVENTS.c.number).limit(_EVENTS_PER_READ))
            return [Progress.model_validate(report) for report in reports]

    def cancel(self, job_id: str) -> Job:
        """Cancel a job, and its runs if it is a scan. A running job stops at its next report of progress."""
        if not self.get(job_id).ended:
            cancel = JOBS.update().where(_with_runs(job_id), ACTIVE).returning(JOBS.c.turn)
            with self._catalogue.engine.begin() as connection:
                turns = connection.scalars(cancel.values(status="cancelled", ended_at=datetime.now(UTC))).all()
            log.info("Job cancelled", job_id=job_id)
            with suppress(*OUTAGE):
                self.dispatcher.cancel([turn for turn in turns if turn])
        if (job := self.get(job_id)).status in ("succeeded", "failed"):
            raise ConflictError(f"job {job_id} has already {job.status}")
        return job

    def resume(self, job_id: str) -> Job:
        """Queue a cancelled or failed job again. It goes on from its checkpoint."""
        with self._catalogue.database.exclusive() as connection:
            if not (job := self.get(job_id)).ended:
                return job
            if job.status == "succeeded":
                raise ConflictError(f"job {job_id} has already succeeded")
            jobs = [job_from(row) for row in self._jobs.where(_with_runs(job_id))]
            try:
                source = self._checked_source(job.spec)
                for each in jobs:
                    if each.model_id:
                        self._catalogue.models.get(each.model_id)
                    for ensemble_id in each.all_ensemble_ids:
                        self._catalogue.ensembles.get(ensemble_id)
            except NotFoundError as error:
                raise ConflictError(f"job {job_id} needs what has been deleted: {error}") from error
            stopped = [each.id for each in jobs if each.status in ("failed", "cancelled")]
            check_room(self._settings, connection, 0, self._catalogue.free_bytes, len(stopped))
            afresh = {"status": "queued", "turn": None, "executor": None, "error": None, "ended_at": None, "crashes": 0}
            connection.execute(JOBS.update().where(JOBS.c.id.in_(stopped)).values(afresh))
            if _can_start(job.spec, source):
                self.dispatcher.enqueue(connection, job_id)
        log.info("Job resumed", job_id=job_id)
        return self.get(job_id)

    def room_for(self, job_id: str, theory: LatticeTheory) -> int:
        """How many configurations a job may make if it decides on their number itself."""
        with self._catalogue.engine.connect() as connection:
            promised = load_of_queue(connection, JOBS.c.id != job_id)[1]
        room = min(self._settings.max_job_disk, max(0, self._catalogue.free_bytes - promised))
        return min(self._settings.max_samples, room // file_size(theory, 2))

    def check_coming(self, entry: Entry) -> None:
        """Refuse a model or ensemble that is not ready, and whose job has stopped."""
        if not entry.ready and entry.job_id and (job := self.get(entry.job_id)).status in ("failed", "cancelled"):
            ending = f"failed: {job.error}" if job.error else "was cancelled"
            raise ConflictError(f"{entry.id} was never completed, as job {job.id} {ending}")

    def delete_entry(self, shelf: Shelf[AnyEntry], entry_id: str) -> None:
        """Delete a model or ensemble, unless a queued or running job reads or makes it."""
        with self._catalogue.scratch() as scratch, self._catalogue.database.exclusive() as connection:
            entry = shelf.get(entry_id)
            owners = [entry.job_id, self.get(entry.job_id).scan_id] if entry.job_id else []
            if jobs := self._jobs.where(ACTIVE, JOBS.c.id.in_(owners) | (JOBS.c.source_id == entry.id), limit=1):
                raise ConflictError(f"job {jobs[0]['id']} needs {entry.id}: wait for the job, or cancel it")
            shelf.rows.delete(connection, entry.id)
            discard(shelf.file(entry.id).parent, scratch)

    def release_held(self) -> None:
        """Queue the held jobs whose input is ready. Those whose input never will be are queued too, and fail."""
        maker = JOBS.alias("maker")
        working = sa.exists().where(maker.c.status.in_(("queued", "running")))
        waiting = [working.where(maker.c.scan_id == JOBS.c.id)] + [
            working.where(table.c.id == JOBS.c.source_id, ~table.c.ready, table.c.job_id == maker.c.id)
            for table in (MODELS, ENSEMBLES)
        ]
        free = sa.select(JOBS.c.id).where(HELD, ~sa.or_(*waiting)).order_by(JOBS.c.created_at).limit(_RELEASES_AT_ONCE)
        with self._catalogue.engine.connect() as connection:
            for job_id in connection.scalars(free).all():
                self.dispatcher.enqueue(connection, job_id, HELD)
                connection.commit()

    def report_on_scan(self, scan_id: str) -> None:
        """Show a scan as running, with the number of its runs that are done."""
        with self._catalogue.engine.begin() as connection:
            if scan := self._jobs.update(connection, scan_id, HELD, status="running", events=JOBS.c.events + 1):
                runs = scan["products"]["job_ids"]
                done = connection.scalar(
                    sa.select(sa.func.count()).where(JOBS.c.id.in_(runs), JOBS.c.status == "succeeded")
                )
                progress = Progress(stage="runs", completed=done, total=len(runs))
                self._jobs.update(connection, scan_id, progress=progress)
                connection.execute(EVENTS.insert().values(job_id=scan_id, number=scan["events"] - 1, progress=progress))

    def _checked_source(self, spec: JobSpec) -> Entry | None:
        """The model or ensemble that a job reads."""
        source: Entry
        if model_id := spec.input_ids.get("model") or spec.input_ids.get("init"):
            source = model = self._catalogue.models.get(model_id)
            if isinstance(spec, TrainingChoices) and model.training:
                spec.check_init(model.theory, model.training.recipe)
            if isinstance(spec, FromModel) and model.training:
                spec.check_model(model.theory, model.training)
        elif ensemble_id := spec.input_ids.get("ensemble"):
            source = self._catalogue.ensembles.get(ensemble_id)
            if isinstance(spec, TrainingChoices):
                spec.check_theory_of_data(source.theory)
        else:
            return None
        self.check_coming(source)
        return source

    def _submitted_with(self, key: str | None, spec: JobSpec) -> Job | None:
        if key is None or not (rows := self._jobs.where(JOBS.c.idempotency_key == key)):
            return None
        job, drawn = job_from(rows[0]), set() if "seed" in spec.model_fields_set else {"seed"}
        if job.spec.model_dump(exclude=drawn) != spec.model_dump(exclude=drawn):
            raise ConflictError(f"this Idempotency-Key belongs to job {job.id}, which has other settings")
        return job


def _with_runs(job_id: str) -> Condition:
    return (JOBS.c.id == job_id) | (JOBS.c.scan_id == job_id)


def _can_start(spec: JobSpec, source: Entry | None) -> bool:
    """Otherwise a worker's `release_held` gives it a turn, as it does to the runs of a scan."""
    return not (spec.kind in KINDS and KINDS[spec.kind].spreads) and (source is None or source.ready)


def job_from(row: sa.RowMapping) -> Job:
    shown = {
        name: row[name] for name in ("id", "scan_id", "status", "spec", "progress", "result", "error", "created_at")
    }
    return Job(**shown, **row["products"], kind=row["spec"]["kind"])
