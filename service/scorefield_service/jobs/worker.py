"""A worker process: one job at a time on one device, in DBOS's thread, while the main one keeps watch."""

import itertools
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import torch
from dbos import DBOS, DBOSPortableJSONSerializer
from filelock import BaseFileLock, FileLock, Timeout

from scorefield.errors import InputError
from scorefield.runtime import resolve_device
from scorefield_service.jobs.cleanup import clean_up
from scorefield_service.jobs.dispatch import APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.jobs.roster import Roster
from scorefield_service.jobs.runner import Runner
from scorefield_service.logs import log
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE, describe_outage
from scorefield_service.store.tables import JOBS

_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_BEATS = 1.0
_SECONDS_BETWEEN_CLEANUPS = 600
_SECONDS_TO_STOP = 5
"""How long a job has to reach its next report. A single step on a large lattice can take minutes."""


class Worker:
    """Every worker also does the chores of the whole service, so none is special."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._device = settings, resolve_device(settings.device)
        self._catalogue = Catalogue(settings)
        self._queue = JobQueue(self._catalogue, settings)
        if settings.worker_id:
            self._id = settings.worker_id
        else:
            self._lock, number = _first_free_lock(settings.data_dir / "workers")
            self._id = Path(self._lock.lock_file).stem
            if self._device == torch.device("cuda"):
                self._device = torch.device("cuda", number % torch.cuda.device_count())
        self._roster = Roster(self._catalogue, self._id, str(self._device), settings.worker_timeout)
        self._runner = Runner(self._catalogue, self._queue, self._device, self._roster.executor)
        self._lost: tuple[Lease, float] | None = None

    def run(self) -> NoReturn:
        """Work until interrupted, and then end the process. A plain exit would wait for the job's thread."""
        status = 1
        try:
            self._launch()
            while True:
                self._keep_watch()
                time.sleep(_SECONDS_BETWEEN_BEATS)
        except KeyboardInterrupt:
            status = 0
        except InputError as error:
            status = 2
            log.error(str(error), worker=self._id)
        except Exception:
            log.exception("The worker has crashed", worker=self._id)
        finally:
            try:
                self._stop()
            finally:
                os._exit(status)

    def _launch(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self._roster.executor,
                "system_database_url": self._catalogue.database.url,
                "system_database_engine": self._catalogue.engine,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def take_turn(job_id: str) -> None:
            DBOS.run_step({"name": "turn"}, self._runner.take_turn, job_id, str(DBOS.workflow_id))

        DBOS.launch()
        DBOS.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)
        threading.Thread(target=self._keep_clean, daemon=True).start()
        log.info(f"{self._id} (process {os.getpid()}) is ready on {self._device} for {self._settings.data_dir}")

    def _keep_watch(self) -> None:
        if self._settings.heartbeat_file:
            self._settings.heartbeat_file.touch()
        try:
            self._roster.beat()
            self._roster.drop_silent()
            self._free_orphans()
            self._queue.release_held()
            if self._runner.device_is_broken or self._job_ignores_its_end():
                self._restart()
        except OUTAGE as error:
            self._roster.start_watch_afresh()
            log.warning("The database is not available", worker=self._id, error=describe_outage(error))

    def _free_orphans(self) -> None:
        """Queue again what workers that are gone were running, or were just about to."""
        running = self._catalogue.jobs.where(JOBS.c.status == "running")
        taken = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        present = self._roster.executors()  # read last, since a worker joins before it takes anything
        for job in running:
            if job["executor"] in present:
                continue
            with suppress(LeaseLostError):
                lease, crashes = Lease(self._catalogue, self._queue.dispatch, job), job["crashes"] + 1
                if crashes < self._settings.max_crashes:
                    lease.hand_back(crashes=crashes)
                    log.warning("Job queued again, as its worker is gone", job_id=job["id"], crashes=crashes)
                else:
                    lease.fail(cause := f"its worker crashed {crashes} times in a row, perhaps for lack of memory")
                    log.error("Job failed", job_id=job["id"], error=cause)
        if absent := {str(turn.executor_id) for turn in taken} - present:
            DBOS.recover_workflows(sorted(absent))

    def _job_ignores_its_end(self) -> bool:
        lease = self._runner.lease
        if lease is None or lease.is_held():
            return False
        if not self._lost or self._lost[0] is not lease:
            self._lost = lease, time.monotonic()
        return time.monotonic() - self._lost[1] > _SECONDS_TO_STOP

    def _restart(self) -> NoReturn:
        """Only a new process frees the device from a running step, or from a CUDA error."""
        log.warning("Restarting to free the device", worker=self._id)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def _keep_clean(self) -> NoReturn:
        while True:
            try:
                self._queue.dispatch.forget_ended()
                clean_up(self._catalogue, self._settings.keep_checkpoints_days)
            except Exception as error:
                log.warning("Cleaning up will be tried again", worker=self._id, error=describe_outage(error))
            time.sleep(_SECONDS_BETWEEN_CLEANUPS)

    def _stop(self) -> None:
        """Let the job save a checkpoint and hand itself back; if it does not in time, its last one has to do."""
        self._runner.stopping.set()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while self._runner.lease and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(LeaseLostError):
            if lease := self._runner.lease:
                lease.hand_back()
        self._roster.leave()


def _first_free_lock(folder: Path) -> tuple[BaseFileLock, int]:
    """Number this host's workers from 0. A lock is released when its process dies, so its successor gets its id."""
    for number in itertools.count():
        lock = FileLock(folder / f"{socket.gethostname()}-{number}.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    return lock, number
