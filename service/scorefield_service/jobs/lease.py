"""A worker's hold on a job. Each write to the catalogue checks it in the same transaction."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

import sqlalchemy as sa

from scorefield.specs.base import Spec
from scorefield.specs.results import Progress
from scorefield_service.jobs.dispatch import Dispatch
from scorefield_service.logs import log
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import Rows
from scorefield_service.store.tables import ACTIVE, EVENTS, JOBS

_STEADY_SECONDS = 10
"""A job that gets this far and saves a checkpoint is not in a loop of crashes."""


class LeaseLostError(Exception):
    """The job has been cancelled, or has moved to another worker."""


class Lease:
    """Leases of a job are numbered in order, and only the latest is valid."""

    def __init__(self, catalogue: Catalogue, dispatch: Dispatch, row: sa.RowMapping) -> None:
        self._catalogue, self._dispatch, self._started = catalogue, dispatch, time.monotonic()
        self.row, self.job_id, self.number = row, row["id"], row["lease"]
        self._valid = (JOBS.c.status == "running") & (JOBS.c.lease == self.number)

    @classmethod
    def claim(cls, catalogue: Catalogue, dispatch: Dispatch, job_id: str, turn: str, executor: str) -> Self | None:
        """None if this is no longer the job's turn."""
        claimed = {"status": "running", "executor": executor, "lease": JOBS.c.lease + 1}
        with catalogue.engine.begin() as connection:
            row = catalogue.jobs.update(connection, job_id, ACTIVE, JOBS.c.turn == turn, **claimed)
        return cls(catalogue, dispatch, row) if row else None

    @property
    def seconds(self) -> float:
        """For how long the job has run, in all its turns."""
        return float(self.row["seconds"]) + time.monotonic() - self._started

    def is_held(self) -> bool:
        return bool(self._catalogue.jobs.where(JOBS.c.id == self.job_id, self._valid))

    def should_give_way(self) -> bool:
        return self._dispatch.shorter_is_waiting(self.seconds)

    def report(self, progress: Progress) -> None:
        with self._writing(progress=progress, events=JOBS.c.events + 1) as (connection, row):
            connection.execute(EVENTS.insert().values(job_id=self.job_id, number=row["events"] - 1, progress=progress))

    def note_checkpoint(self) -> None:
        if self.row["crashes"] and time.monotonic() - self._started > _STEADY_SECONDS:
            self._write(crashes=0)

    def update(self, rows: Rows, entry_id: str, **values: Any) -> None:
        """Change the entry of a model or an ensemble."""
        with self._writing() as (connection, _):
            rows.update(connection, entry_id, **values)

    def hand_back(self, **values: Any) -> None:
        """Queue the job for another turn."""
        with self._writing() as (connection, _):
            self._dispatch.enqueue(connection, self.job_id, **values)

    def hold(self) -> None:
        """Queue the job without a turn, until its input is ready."""
        self._write(status="queued", turn=None, executor=None)

    def succeed(self, result: Spec) -> None:
        self._write(status="succeeded", result=result, ended_at=datetime.now(UTC))
        log.info("Job succeeded", job_id=self.job_id)

    def fail(self, cause: str, unexpected: Exception | None = None) -> None:
        self._write(status="failed", error=cause, ended_at=datetime.now(UTC))
        log.error("Job failed", job_id=self.job_id, error=cause, exc_info=unexpected)

    def count_crash(self, most: int) -> None:
        """Queue the job of a worker that is gone, unless it has taken too many with it."""
        if (crashes := self.row["crashes"] + 1) >= most:
            self.fail(f"its worker crashed {crashes} times in a row, perhaps for lack of memory")
        else:
            self.hand_back(crashes=crashes)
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
