"""A lease is a worker's right to run a job. Each write to the catalogue checks it in the same transaction."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

import sqlalchemy as sa

from scorefield.specs.base import Spec
from scorefield.specs.results import Progress
from scorefield_service.jobs.dispatch import Dispatcher
from scorefield_service.logs import log
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import Rows
from scorefield_service.store.tables import ACTIVE, EVENTS, JOBS

_STEADY_SECONDS = 10
"""A job that saves a checkpoint after running for this long has its count of crashes reset."""


class LeaseLostError(Exception):
    """The job has been cancelled, or has moved to another worker."""


class Lease:
    """A job's leases are numbered in order, and only the latest can write: the number is a fencing token."""

    def __init__(self, catalogue: Catalogue, dispatcher: Dispatcher, row: sa.RowMapping) -> None:
        self._catalogue, self._dispatcher, self._started = catalogue, dispatcher, time.monotonic()
        self.row, self.job_id, self.number = row, row["id"], row["lease"]
        self._valid = (JOBS.c.status == "running") & (JOBS.c.lease == self.number)

    @classmethod
    def claim(cls, catalogue: Catalogue, dispatcher: Dispatcher, job_id: str, turn: str, executor: str) -> Self | None:
        """Mark the job as running under a new lease, or return None if it has ended or has been given another turn."""
        claimed = {"status": "running", "executor": executor, "lease": JOBS.c.lease + 1}
        with catalogue.engine.begin() as connection:
            row = catalogue.jobs.update(connection, job_id, ACTIVE, JOBS.c.turn == turn, **claimed)
        return cls(catalogue, dispatcher, row) if row else None

    @property
    def seconds(self) -> float:
        """Give the time for which the job has run, summed over all its turns."""
        return float(self.row["seconds"]) + time.monotonic() - self._started

    def is_held(self) -> bool:
        return bool(self._catalogue.jobs.where(JOBS.c.id == self.job_id, self._valid))

    def should_give_way(self) -> bool:
        return self._dispatcher.shorter_is_waiting(self.seconds)

    def report(self, progress: Progress) -> None:
        with self._writing(progress=progress, events=JOBS.c.events + 1) as (connection, row):
            connection.execute(EVENTS.insert().values(job_id=self.job_id, number=row["events"] - 1, progress=progress))

    def note_checkpoint(self) -> None:
        if self.row["crashes"] and time.monotonic() - self._started > _STEADY_SECONDS:
            self._write(crashes=0)

    def update(self, rows: Rows, entry_id: str, **values: Any) -> None:
        """Change the row of a model or an ensemble, or raise `LeaseLostError` if the lease is no longer valid."""
        with self._writing() as (connection, _):
            rows.update(connection, entry_id, **values)

    def requeue(self, **values: Any) -> None:
        """Give up the lease and queue the job again, at the priority that its running time now gives it."""
        with self._writing() as (connection, _):
            self._dispatcher.enqueue(connection, self.job_id, **values)

    def hold(self) -> None:
        """Give up the lease and keep the job out of DBOS's queue until its input is ready."""
        self._write(status="queued", turn=None, executor=None)

    def succeed(self, result: Spec) -> None:
        self._write(status="succeeded", result=result, ended_at=datetime.now(UTC))
        log.info("Job succeeded", job_id=self.job_id)

    def fail(self, cause: str, unexpected: Exception | None = None) -> None:
        self._write(status="failed", error=cause, ended_at=datetime.now(UTC))
        log.error("Job failed", job_id=self.job_id, error=cause, exc_info=unexpected)

    def count_crash(self, most: int) -> None:
        """Queue a dead worker's job again, or fail it if it has now lost its worker `most` times in a row."""
        if (crashes := self.row["crashes"] + 1) >= most:
            self.fail(f"its worker crashed {crashes} times in a row, perhaps for lack of memory")
        else:
            self.requeue(crashes=crashes)
            log.warning("Job queued again, as its worker is gone", job_id=self.job_id, crashes=crashes)

    def _write(self, **values: Any) -> None:
        with self._writing(**values):
            pass

    @contextmanager
    def _writing(self, **values: Any) -> Iterator[tuple[sa.Connection, sa.RowMapping]]:
        with self._catalogue.engine.begin() as connection:
            row = self._catalogue.jobs.update(connection, self.job_id, self._valid, seconds=self.seconds, **values)
            if row is None:
                raise LeaseLostError
            yield connection, row
