"""A worker process: one job at a time, on one device."""

from contextlib import suppress
from pathlib import Path

from dbos import DBOS, DBOSPortableJSONSerializer
from filelock import BaseFileLock, FileLock, Timeout

from scorefield.runtime import resolve_device
from scorefield_service.jobs.queue import APPLICATION, APPLICATION_VERSION, POLL_SECONDS, QUEUE
from scorefield_service.jobs.workflow import register_workflow
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import database_url


class Worker:
    """Takes jobs in background threads, from its creation until the process ends.

    Its name is the first of worker-0, worker-1, … whose lock in the data folder is free. A lock is released when
    its process dies, so a free one marks a worker that is gone, and its job is queued again.
    """

    def __init__(self, settings: Settings) -> None:
        self.device = resolve_device(settings.device)
        catalogue, locks = Catalogue(settings), settings.data_dir / "workers"
        self._lock = _first_free_lock(locks)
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
        register_workflow(catalogue, self.device)
        DBOS.launch()
        DBOS.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=POLL_SECONDS)

    def adopt_orphans(self) -> None:
        """Queue again the jobs of workers that are gone."""
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        for name in {workflow.executor_id for workflow in running} - {self.name}:
            with suppress(Timeout), FileLock(Path(self._lock.lock_file).with_stem(str(name)), blocking=False):
                DBOS.recover_workflows([str(name)])


def _first_free_lock(folder: Path) -> BaseFileLock:
    number = 0
    while True:
        lock = FileLock(folder / f"worker-{number}.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            return lock
        number += 1
