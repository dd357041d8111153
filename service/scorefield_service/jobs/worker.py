"""A worker process: one job at a time, on one device."""

import logging
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from dbos import DBOS, DBOSPortableJSONSerializer
from dbos import error as dbos_error
from filelock import BaseFileLock, FileLock, Timeout

from scorefield.errors import ScorefieldError
from scorefield.runtime import resolve_device
from scorefield_service.jobs.queue import APPLICATION, APPLICATION_VERSION, POLL_SECONDS, QUEUE, JobQueue
from scorefield_service.jobs.workflow import register_workflow
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import database_url

_SECONDS_BETWEEN_CHORES = 0.5


class Worker:
    """Its name is the first of worker-0, worker-1, … whose lock in the data folder is free.

    A lock is released when its process dies, so a free one marks a worker that is gone.
    """

    def __init__(self, settings: Settings) -> None:
        self.device = resolve_device(settings.device)
        self._catalogue, self._locks = Catalogue(settings), settings.data_dir / "workers"
        self._queue = JobQueue(self._catalogue)
        self._lock = _first_free_lock(self._locks)
        self.name = Path(self._lock.lock_file).stem
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.name,
                "system_database_url": database_url(settings),
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "WARNING",
            }
        )
        DBOS.logger.addFilter(_is_unexpected)
        register_workflow(self._catalogue, self._queue, self.device)

    def run(self) -> NoReturn:
        """Take jobs in a background thread until interrupted, and then end the process."""
        try:
            DBOS.launch()
            DBOS.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=POLL_SECONDS)
            while True:
                self._queue.release_held()
                self._adopt_orphans()
                self._remove_abandoned_files()
                time.sleep(_SECONDS_BETWEEN_CHORES)
        except KeyboardInterrupt:
            self._queue.hand_back(self.name)
            os._exit(0)
        except Exception:
            traceback.print_exc()
            os._exit(1)  # a plain exit would wait for the job's thread, which cannot be interrupted

    def _adopt_orphans(self) -> None:
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        for name in {str(workflow.executor_id) for workflow in running} - {self.name}:
            with suppress(Timeout), FileLock(self._locks / f"{name}.lock", blocking=False):
                DBOS.recover_workflows([name])

    def _remove_abandoned_files(self) -> None:
        """What a stopped worker left of a job that was then cancelled, or has failed."""
        for shelf in (self._catalogue.models, self._catalogue.ensembles):
            for entry in shelf.begun():
                if self._queue.get(str(entry.job_id)).ended:
                    shelf.discard_unless_complete(entry.id)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """DBOS logs a traceback for every job that does not succeed. These endings are no faults, and the job has them."""
    expected = ScorefieldError | dbos_error.DBOSAwaitedWorkflowCancelledError
    return not (record.exc_info and isinstance(record.exc_info[1], expected))


def _first_free_lock(folder: Path) -> BaseFileLock:
    number = 0
    while True:
        lock = FileLock(folder / f"worker-{number}.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            return lock
        number += 1
