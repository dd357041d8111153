"""The registry lists the workers, and tells from their heartbeats which of them are alive."""

import os
import socket
import time
from datetime import UTC, datetime

import sqlalchemy as sa

from scorefield.errors import InputError
from scorefield_service.logs import log
from scorefield_service.schemas import WorkerEntry
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import Rows, new_id
from scorefield_service.store.tables import JOBS, WORKERS


def list_workers(catalogue: Catalogue, timeout: float) -> list[WorkerEntry]:
    running = (JOBS.c.executor == WORKERS.c.executor) & (JOBS.c.status == "running")
    shown = [WORKERS.c[name] for name in ("id", "host", "process", "device", "heartbeat_at")]
    query = sa.select(*shown, WORKERS.c.created_at.label("started_at"), JOBS.c.id.label("job_id"))
    with catalogue.engine.connect() as connection:
        rows = connection.execute(query.outerjoin(JOBS, running).order_by(WORKERS.c.id)).mappings().all()
    now = datetime.now(UTC)
    return [WorkerEntry(**row, alive=(now - row["heartbeat_at"]).total_seconds() < timeout) for row in rows]


class WorkerRegistry:
    """This registers one worker. It replaces any earlier worker with the same id, whose job is then recovered."""

    def __init__(self, catalogue: Catalogue, worker_id: str, device: str, timeout: float) -> None:
        self._database, self._workers = catalogue.database, Rows(catalogue.engine, WORKERS, "worker")
        self._id, self._timeout = worker_id, timeout
        self.executor = f"{worker_id}/{new_id()}"
        """The executor id names this process alone, while the worker id may pass from one process to the next."""
        self._row = {"executor": self.executor, "host": socket.gethostname(), "process": os.getpid(), "device": device}
        self._first_seen: dict[tuple[str, datetime], float] = {}
        with self._database.exclusive() as connection:
            self._workers.delete(connection, worker_id)
            self._workers.insert(connection, id=worker_id, **self._row)

    def send_heartbeat(self) -> None:
        with self._database.engine.begin() as connection:
            if self._workers.update(connection, self._id, self._is_mine, heartbeat_at=datetime.now(UTC)):
                return
        with self._database.exclusive() as connection:
            if self._workers.where(WORKERS.c.id == self._id):
                raise InputError(f"another worker has started with the id {self._id}: give each its own")
            self._workers.insert(connection, id=self._id, **self._row)

    def remove_expired(self) -> None:
        """Remove workers whose heartbeat has not changed for the timeout. No two hosts' clocks are compared."""
        now = time.monotonic()
        beats = [(row["id"], row["heartbeat_at"]) for row in self._workers.where(~self._is_mine)]
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        for (worker_id, heartbeat), since in self._first_seen.items():
            if now - since > self._timeout:
                log.warning("A worker has gone silent", silent_worker=worker_id)
                with self._database.engine.begin() as connection:
                    self._workers.delete(connection, worker_id, WORKERS.c.heartbeat_at == heartbeat)

    def reset_timeouts(self) -> None:
        """Give every worker its whole timeout again, since none can send a heartbeat while the database is down."""
        self._first_seen = {}

    def executors(self) -> set[str]:
        return {row["executor"] for row in self._workers.where()}

    def deregister(self) -> None:
        with self._database.engine.begin() as connection:
            self._workers.delete(connection, self._id, self._is_mine)

    @property
    def _is_mine(self) -> sa.ColumnElement[bool]:
        return WORKERS.c.executor == self.executor
