"""Progress on stderr: bars on a terminal, and otherwise a line every few seconds, as a log wants."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from scorefield.specs.results import OnProgress, Progress
from scorefield_service.cli.stopping import unwind_if_requested

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def show_progress(beside_logs: bool = False) -> Iterator[OnProgress]:
    """A bar cannot share its terminal with another process's output."""
    console = Console(stderr=True, markup=False, highlight=False)
    if beside_logs or not console.is_terminal:
        yield _Lines(console).show
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description:<9}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[detail]}"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task, stage = display.add_task("starting", total=None, detail=""), ""

        def show(progress: Progress) -> None:
            nonlocal task, stage
            unwind_if_requested()
            if progress.stage != stage:
                display.remove_task(task)
                task, stage = display.add_task(progress.stage, total=None, detail=""), progress.stage
            display.update(task, completed=progress.completed, total=progress.total, detail=_detail(progress))

        yield show


class _Lines:
    def __init__(self, console: Console) -> None:
        self._console, self._stage, self._due = console, "", 0.0

    def show(self, progress: Progress) -> None:
        unwind_if_requested()
        if progress.stage != self._stage or time.monotonic() > self._due:
            self._console.print(describe_progress(progress))
            self._stage, self._due = progress.stage, time.monotonic() + _SECONDS_BETWEEN_LINES


def describe_progress(progress: Progress) -> str:
    return f"{progress.stage} {_detail(progress)}".rstrip()


def _detail(progress: Progress) -> str:
    count = f"{progress.completed:,}" + (f"/{progress.total:,}" if progress.total else "")
    if "ess" in progress.metrics:
        return f"{count}, ESS {progress.metrics['ess']:.1%}"
    return count if progress.total else ""
