"""Driving an iteration for a worker: checkpoints, reports, and the points at which a job can stop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from scorefield.checkpoint import encode_checkpoint, read_checkpoint
from scorefield.ensemble import Batch
from scorefield.errors import InputError
from scorefield.specs.results import Progress
from scorefield.tasks import Iteration
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.store.workspace import Workspace, publish

_SECONDS_BETWEEN_REPORTS = 1.0
_SHARE_AT_RISK = 0.05
_SECONDS_BETWEEN_CHECKPOINTS = (1.0, 30.0)


class TurnOverError(Exception):
    """The worker is stopping, or a shorter job is waiting."""


@dataclass
class Draft:
    """A workspace in the hands of one lease."""

    workspace: Workspace
    staging: Path
    saved: int = 0
    """Configurations that the checkpoint covers."""
    unsaved: int = 0

    @property
    def file(self) -> Path:
        """Where to write the finished model or ensemble."""
        return self.staging / "file"

    def restore(self, iteration: Iteration, device: torch.device) -> None:
        if not self.workspace.checkpoint.exists():
            return
        try:
            state = read_checkpoint(self.workspace.checkpoint, device)
        except InputError as error:
            raise InputError(f"submit the job again, as it cannot go on: {error}") from error
        iteration.restore(state["iteration"])
        self.saved = state["configurations"]

    def append(self, batch: Batch) -> None:
        with (self.staging / "part").open("ab") as part:
            part.write(self.workspace.pack(batch).data)
        self.unsaved += len(batch)

    def save(self, iteration: Iteration) -> None:
        """The part goes first: until the checkpoint follows, no reader sees it and the next lease replaces it."""
        if self.unsaved:
            publish(self.staging / "part", self.workspace.part(self.saved))
        state = {"iteration": iteration.state(), "configurations": self.saved + self.unsaved}
        (self.staging / "checkpoint").write_bytes(encode_checkpoint(state))
        publish(self.staging / "checkpoint", self.workspace.checkpoint)
        self.saved, self.unsaved = self.saved + self.unsaved, 0


class Turn:
    """One stretch of work on one job."""

    def __init__(self, lease: Lease, device: torch.device, stopping: threading.Event) -> None:
        self.lease, self.device, self._stopping = lease, device, stopping
        self._report_due = 0.0

    @contextmanager
    def draft(self, workspace: Workspace) -> Iterator[Draft]:
        """Shut every earlier lease out of the workspace, and then make sure that there is no later one."""
        with workspace.staging(self.lease.number) as staging:
            if not self.lease.is_held():
                raise LeaseLostError
            yield Draft(workspace, staging)

    def drive(self, iteration: Iteration, draft: Draft, on_saved: Callable[[int], None] = lambda _: None) -> None:
        """Advance from the checkpoint to the end, and save one there. `on_saved` gets the configurations it covers."""
        draft.restore(iteration, self.device)
        on_saved(draft.saved)
        self.report(iteration.progress)
        due = self._next_checkpoint()
        while not iteration.done:
            if batch := iteration.advance():
                draft.append(batch)
            try:
                if iteration.done or time.monotonic() > self._report_due or self._stopping.is_set():
                    self.report(iteration.progress)
                    if not iteration.done and self.lease.should_give_way():
                        raise TurnOverError
            except (TurnOverError, LeaseLostError):
                with suppress(OSError):  # after a cancellation this keeps the work; after a move it cannot succeed
                    draft.save(iteration)
                raise
            if iteration.done or time.monotonic() > due or (draft.unsaved and not draft.saved):
                draft.save(iteration)
                on_saved(draft.saved)
                self.lease.note_checkpoint()
                due = self._next_checkpoint()

    def report(self, progress: Progress) -> None:
        """Publish progress, and stop here if the job should."""
        if self._stopping.is_set():
            raise TurnOverError
        self.lease.report(progress)
        self._report_due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def keep_reporting(self, progress: Progress) -> None:
        """As `report`, for calling more often than anyone needs to hear."""
        if time.monotonic() > self._report_due:
            self.report(progress)

    def _next_checkpoint(self) -> float:
        fewest, most = _SECONDS_BETWEEN_CHECKPOINTS
        return time.monotonic() + min(max(fewest, _SHARE_AT_RISK * self.lease.seconds), most)
