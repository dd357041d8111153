"""The runner is the part of a worker that runs each job that DBOS delivers, and records how it ended."""

import errno
import gc
import shutil
import threading
from contextlib import nullcontext, suppress
from functools import lru_cache, partial

import structlog
import tenacity
import torch

import scorefield
from scorefield.errors import ScorefieldError, describe_out_of_memory
from scorefield_service.jobs.host import InputPendingError, JobHost
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.jobs.queue import JobQueue, job_from
from scorefield_service.jobs.turn import Turn, TurnOverError
from scorefield_service.logs import log
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE

_MODELS_KEPT = 8


class Runner:
    """The runner records a job's own failure with the job, and asks for a restart if the process itself is broken."""

    def __init__(self, catalogue: Catalogue, queue: JobQueue, device: torch.device, executor: str) -> None:
        self._catalogue, self._queue, self._device, self._executor = catalogue, queue, device, executor
        self._load_model = lru_cache(_MODELS_KEPT)(partial(scorefield.load_model, device=device))
        self.stopping = threading.Event()
        self.lease: Lease | None = None
        """This is the lease of the job that is running, or None between jobs."""
        self.needs_restart = False

    def take_turn(self, job_id: str, turn: str) -> None:
        with structlog.contextvars.bound_contextvars(job_id=job_id, worker=self._executor.rpartition("/")[0]):
            try:
                self._claim_and_run(job_id, turn)
            except Exception:
                log.exception("The worker cannot go on")
                self.needs_restart = True
        if self.stopping.is_set() or self.needs_restart:
            threading.Event().wait()  # or DBOS would bring another turn before the process has ended
        self._wait_for_the_data_folder()

    @tenacity.retry(retry=tenacity.retry_if_exception_type(OUTAGE), wait=tenacity.wait_fixed(1))
    def _claim_and_run(self, job_id: str, turn: str) -> None:
        """Run the job under a new lease. After an outage of the database, try again from the job's checkpoint."""
        if self.stopping.is_set():
            return
        try:
            if lease := Lease.claim(self._catalogue, self._queue.dispatcher, job_id, turn, self._executor):
                self.lease = lease
                self._run(lease)
        except LeaseLostError:
            log.info("Job stopped: it was cancelled, or has moved to another worker")
        finally:
            self.lease = None
        if self._device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    def _run(self, lease: Lease) -> None:
        log.info("Job started" if lease.number == 1 else "Job continued", kind=lease.row["spec"]["kind"])
        self._report_on_scan(lease)
        turn = Turn(lease, self._device, self.stopping)
        try:
            with torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext():
                result = JobHost(job_from(lease.row), turn, self._catalogue, self._queue, self._load_model).run()
        except (LeaseLostError, *OUTAGE):
            raise
        except TurnOverError:
            lease.requeue()
            log.info("Job paused")
        except InputPendingError:
            lease.hold()
        except Exception as error:
            if cause := describe_failure(error):
                lease.fail(cause)
            else:
                check_device(self._device)  # after some CUDA errors, every later call in the process fails
                lease.fail(f"unexpected {type(error).__name__}: {error}", error)
        else:
            lease.succeed(result)
            shutil.rmtree(self._catalogue.jobs_root / lease.job_id, ignore_errors=True)
        with suppress(*OUTAGE):
            self._report_on_scan(lease)
            self._queue.release_held()

    def _report_on_scan(self, lease: Lease) -> None:
        if scan_id := lease.row["scan_id"]:
            self._queue.report_on_scan(scan_id)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(OSError),
        wait=tenacity.wait_exponential(max=15),
        before_sleep=lambda _: log.warning("The data folder cannot be written, so this worker takes no jobs"),
    )
    def _wait_for_the_data_folder(self) -> None:
        """Take no job until the data folder can be written, or a broken disk would quickly fail the whole queue."""
        self._catalogue.check_writable()


def check_device(device: torch.device) -> None:
    torch.ones(1, device=device).item()


def describe_failure(error: Exception) -> str | None:
    """Give the cause of a job's failure in a user's words, or None if it is a fault in the program."""
    if isinstance(error, ScorefieldError):
        return str(error)
    if cause := describe_out_of_memory(error):
        return cause
    if isinstance(error, OSError):
        trouble = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "cannot use the data folder"
        return f"{trouble}: {error.strerror or error}"
    return None
