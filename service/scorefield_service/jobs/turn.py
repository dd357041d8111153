"""A worker's stretch of work on one job, as the Watcher of its runs: reports, and the points at which it can stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from scorefield.runs.base import Run
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runs.driver import Watcher, check_memory, drive
from scorefield.specs.results import Progress
from scorefield_service.jobs.lease import Lease, LeaseLostError
from scorefield_service.store.workspace import Workspace


class TurnOverError(Exception):
    """The worker is stopping, or a shorter job is waiting."""


class Turn(Watcher):
    """Checkpoints are eager, since streams read only what they cover, and a job that stops should lose nothing."""

    seconds_between_reports = 1.0
    is_eager = True

    def __init__(self, lease: Lease, device: torch.device, stopping: threading.Event) -> None:
        super().__init__(lease.report)
        self.lease, self.device, self._stopping = lease, device, stopping
        self._on_saved: Callable[[int], None] | None = None

    @contextmanager
    def staging(self, workspace: Workspace) -> Iterator[Path]:
        """Shut every earlier lease out of the workspace, and then make sure that there is no later one."""
        with workspace.staging(self.lease.number) as staging:
            if not self.lease.is_held():
                raise LeaseLostError
            yield staging

    def complete(
        self, run: Run[Any], workspace: Workspace, staging: Path, on_saved: Callable[[int], None] | None = None
    ) -> Checkpoint:
        """Drive a run from its checkpoint to its end. `on_saved` hears how many configurations can be read."""
        check_memory(run)
        checkpoint, self._on_saved = Checkpoint(workspace, staging, "submit the job again"), on_saved
        checkpoint.restore(run, self.device)
        if on_saved:
            on_saved(checkpoint.configurations)
        self.report(run.progress)
        for _ in drive(run, self, checkpoint):
            pass
        return checkpoint

    @property
    def seconds(self) -> float:
        return self.lease.seconds

    @property
    def wants_report(self) -> bool:
        return super().wants_report or self._stopping.is_set()

    def report(self, progress: Progress) -> None:
        """Publish progress, and stop here if the job should."""
        if self._stopping.is_set():
            raise TurnOverError
        super().report(progress)

    def between_steps(self, run: Run[Any]) -> None:
        may_give_way = self.wants_report and not run.done
        super().between_steps(run)
        if may_give_way and self.lease.should_give_way():
            raise TurnOverError

    def note_checkpoint(self, configurations: int) -> None:
        if self._on_saved:
            self._on_saved(configurations)
        self.lease.note_checkpoint()
