"""A worker runs one job at a time on one device, in a thread of DBOS's, while its main thread monitors it."""

import itertools
import logging
import os
import socket
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NoReturn

import tenacity
import torch
from dbos import DBOS, DBOSPortableJSONSerializer
from dbos import error as dbos_error
from filelock import BaseFileLock, FileLock, Timeout

from scorefield.errors import InputError
from scorefield.files.atomic import check_destination
from scorefield.runtime import resolve_device
from scorefield_service.jobs.cleanup import clean_up
from scorefield_service.jobs.dispatch import APPLICATION, APPLICATION_VERSION, QUEUE, WORKFLOW
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.jobs.registry import WorkerRegistry
from scorefield_service.jobs.runner import Runner, check_device
from scorefield_service.logs import log
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE, UnreachableError, describe_outage
from scorefield_service.store.tables import JOBS

_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_HEARTBEATS = 1.0
_SECONDS_TO_AWAIT_THE_DATABASE = 300
_SECONDS_TO_STOP = 5
"""A job that must stop gets this long to reach its next report. One step on a large lattice can take minutes."""


class Worker:
    """Every worker also recovers dead workers' jobs and releases held ones, so the service needs no coordinator."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._device = settings, resolve_device(settings.device)
        self._catalogue = _open_with_retries(settings)
        if settings.heartbeat_file:
            check_destination(settings.heartbeat_file, overwrite=True)
            settings.heartbeat_file.parent.mkdir(parents=True, exist_ok=True)
        self._queue = JobQueue(self._catalogue, settings)
        if settings.worker_id:
            self._id = settings.worker_id
        else:
            self._lock, number = _first_free_lock(settings.data_dir / "workers", self._device)
            self._id = Path(self._lock.lock_file).stem
            if self._device == torch.device("cuda"):
                self._device = torch.device("cuda", number % torch.cuda.device_count())
        check_device(self._device)
        self._registry = WorkerRegistry(self._catalogue, self._id, str(self._device), settings.worker_timeout)
        self._runner = Runner(self._catalogue, self._queue, self._device, self._registry.executor)
        self._lost: tuple[Lease, float] | None = None

    def run(self) -> NoReturn:
        """Work until interrupted, and then end the process. A plain exit would wait for the job's thread."""
        status = 1
        try:
            self._launch()
            while True:
                self._monitor()
                time.sleep(_SECONDS_BETWEEN_HEARTBEATS)
        except KeyboardInterrupt:
            status = 0
        except InputError as error:
            status = 2
            log.error(str(error), worker=self._id)
        except Exception as error:
            if _follows_interrupt(error):
                status = 0
            else:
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
                "executor_id": self._registry.executor,
                "system_database_engine": self._catalogue.engine,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def take_turn(job_id: str) -> None:
            DBOS.run_step({"name": "turn"}, self._runner.take_turn, job_id, str(DBOS.workflow_id))

        @DBOS.workflow(name="clean_up", max_recovery_attempts=None)
        def clean(_due: datetime, _context: object) -> None:
            DBOS.run_step({"name": "clean_up"}, self._clean_up)

        DBOS.logger.addFilter(_is_unexpected)
        DBOS.launch()
        DBOS.register_queue(QUEUE, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)
        DBOS.apply_schedules([{"schedule_name": "clean_up", "workflow_fn": clean, "schedule": "*/10 * * * *"}])
        DBOS.trigger_schedule("clean_up")
        ready = f"{self._id} (process {os.getpid()}) is ready on {self._device} for {self._settings.data_dir}"
        log.info(ready, worker=self._id)

    def _monitor(self) -> None:
        if self._settings.heartbeat_file:
            self._settings.heartbeat_file.touch()
        try:
            self._registry.send_heartbeat()
            self._registry.remove_expired()
            self._recover_orphans()
            self._queue.release_held()
            if self._runner.needs_restart or self._job_is_stuck():
                self._restart()
        except OUTAGE as error:
            self._registry.reset_timeouts()
            log.warning("The database is not available", worker=self._id, error=describe_outage(error))

    def _recover_orphans(self) -> None:
        """Queue again the jobs that dead workers were running, and the workflows that DBOS had handed to them."""
        running = self._catalogue.jobs.where(JOBS.c.status == "running", JOBS.c.turn.is_not(None))
        taken = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        present = self._registry.executors()  # read last, since a worker registers before it takes anything
        for job in running:
            if job["executor"] not in present:
                with suppress(LeaseLostError):
                    Lease(self._catalogue, self._queue.dispatcher, job).count_crash(self._settings.max_crashes)
        DBOS.recover_workflows(sorted({str(workflow.executor_id) for workflow in taken} - present))

    def _job_is_stuck(self) -> bool:
        lease = self._runner.lease
        if lease is None or lease.is_held():
            return False
        if not self._lost or self._lost[0] is not lease:
            self._lost = lease, time.monotonic()
        return time.monotonic() - self._lost[1] > _SECONDS_TO_STOP

    def _restart(self) -> NoReturn:
        """Replace this process with a new one, as nothing else frees the device from a running step or a CUDA error."""
        log.warning("Restarting to free the device", worker=self._id)
        device = {"SCOREFIELD_DEVICE": self._settings.device or self._device.type}  # never the CPU in CUDA's place
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | device)

    def _clean_up(self) -> None:
        try:
            self._queue.dispatcher.delete_old_workflows()
            clean_up(self._catalogue, self._settings.keep_checkpoints_days)
        except Exception as error:
            log.warning("Cleaning up will be tried again", worker=self._id, error=describe_outage(error))

    def _stop(self) -> None:
        """Let the job save a checkpoint and queue itself again. If it is too slow, queue it with its last one."""
        self._runner.stopping.set()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while self._runner.lease and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(LeaseLostError):
            if lease := self._runner.lease:
                lease.requeue()
        self._registry.deregister()


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnreachableError),
    wait=tenacity.wait_exponential(max=10),
    stop=tenacity.stop_after_delay(_SECONDS_TO_AWAIT_THE_DATABASE),
    before_sleep=tenacity.before_sleep_log(logging.getLogger("scorefield"), logging.WARNING),
    reraise=True,
)
def _open_with_retries(settings: Settings) -> Catalogue:
    return Catalogue(settings)


def _follows_interrupt(error: BaseException | None) -> bool:
    """Say whether an interrupt led to the error, as when a database driver is interrupted within a call."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _follows_interrupt(error.__context__))


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Filter out the traceback that DBOS logs when a turn is cancelled while a worker has it, which is no fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], dbos_error.DBOSAwaitedWorkflowCancelledError))


def _first_free_lock(folder: Path, device: torch.device) -> tuple[BaseFileLock, int]:
    """Number this host's workers on such a device. A lock dies with its process, whose successor then gets its id."""
    for number in itertools.count():
        lock = FileLock(folder / f"{socket.gethostname()}-{str(device).replace(':', '')}-{number}.lock", blocking=False)
        with suppress(Timeout):
            lock.acquire()
            break
    return lock, number
