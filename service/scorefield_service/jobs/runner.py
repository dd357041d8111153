"""The thread of a worker that runs jobs: it takes a turn, and records how that ended."""

import errno
import gc
import threading
from contextlib import nullcontext, suppress
from functools import lru_cache, partial

import structlog
import tenacity
import torch

import scorefield
from scorefield.errors import ScorefieldError
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.jobs.queue import JobQueue, job_from
from scorefield_service.jobs.stages import InputPendingError, Stages
from scorefield_service.jobs.turn import Turn, TurnOverError
from scorefield_service.logs import log
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE

_MODELS_KEPT = 8


class Runner:
    """No failure of a job gets past it."""

    def __init__(self, catalogue: Catalogue, queue: JobQueue, device: torch.device, executor: str) -> None:
        self._catalogue, self._queue, self._device, self._executor = catalogue, queue, device, executor
        self._load_model = lru_cache(_MODELS_KEPT)(partial(scorefield.load_model, device=device))
        self.stopping = threading.Event()
        self.lease: Lease | None = None
        """Of the job that it is working on."""
        self.device_is_broken = False
        """After some CUDA errors, every later call in the process fails."""

    def take_turn(self, job_id: str, turn: str) -> None:
        with structlog.contextvars.bound_contextvars(job_id=job_id, worker=self._executor.rpartition("/")[0]):
            self._claim_and_run(job_id, turn)
        if self.stopping.is_set():
            threading.Event().wait()  # or DBOS would bring another turn before the process has ended

    @tenacity.retry(retry=tenacity.retry_if_exception_type(OUTAGE), wait=tenacity.wait_fixed(1))
    def _claim_and_run(self, job_id: str, turn: str) -> None:
        """After an outage of the database, the job goes on from its checkpoint under a new lease."""
        if self.stopping.is_set():
            return
        try:
            if lease := Lease.claim(self._catalogue, self._queue.dispatch, job_id, turn, self._executor):
                self.lease = lease
                self._run(lease)
        except LeaseLostError:
            log.info("Job stopped: it was cancelled, or has moved to another worker")
        finally:
            self.lease = None
        self._release_memory()

    def _run(self, lease: Lease) -> None:
        log.info("Job started" if lease.number == 1 else "Job continued", kind=lease.row["spec"]["kind"])
        stages = Stages(Turn(lease, self._device, self.stopping), self._catalogue, self._queue, self._load_model)
        try:
            with torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext():
                result = stages.run(job_from(lease.row))
        except (LeaseLostError, *OUTAGE):
            raise
        except TurnOverError:
            lease.hand_back()
            log.info("Job paused")
        except InputPendingError:
            lease.hold()
        except Exception as error:
            lease.fail(cause := describe_failure(error) or f"unexpected {type(error).__name__}: {error}")
            log.error("Job failed", error=cause, exc_info=not describe_failure(error))
        else:
            lease.succeed(result)
            log.info("Job succeeded", seconds=round(lease.seconds, 1))
        with suppress(*OUTAGE):
            self._queue.release_held()

    def _release_memory(self) -> None:
        if self._device.type == "cuda":
            gc.collect()
            try:
                torch.cuda.synchronize(self._device)
                torch.cuda.empty_cache()
            except RuntimeError:
                self.device_is_broken = True
                self.stopping.set()


def describe_failure(error: Exception) -> str | None:
    """The cause in a user's words, unless it is a fault in the program."""
    if isinstance(error, ScorefieldError):
        return str(error)
    # On the CPU, torch raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return f"out of memory: use a smaller lattice or fewer chains ({str(error) or 'no detail'})"
    if isinstance(error, OSError):
        trouble = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "cannot use the data folder"
        return f"{trouble}: {error.strerror or error}"
    return None
