"""The one loop that drives every Run, for the library, the command line and a worker alike."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scorefield.analysis.controls import BYTES_PER_DRAW, Controls
from scorefield.ensemble import Batch, Ensemble, summary_dtype
from scorefield.files.ensemble_file import create_ensemble
from scorefield.memory import check_fits
from scorefield.models.model import Model
from scorefield.runs.base import OpenEndedRun, Run, SamplerRun
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runtime import resolve_device
from scorefield.specs.results import Estimate, OnProgress, Progress
from scorefield.theories.base import LatticeTheory

Product = Model | Ensemble | Estimate

_SHARE_AT_RISK = 0.05
_SECONDS_BETWEEN_CHECKPOINTS = (1.0, 30.0)
"""Within these bounds, a crash loses at most that share of the time spent so far."""
_ANALYSIS_BYTES = 200 + BYTES_PER_DRAW
"""What analysis needs for each configuration: the series of a few observables, their transforms, and controls."""


class Watcher:
    """Hears how a run goes, and stops it by raising. This one passes reports on to a user's function."""

    seconds_between_reports = 0.25
    is_eager = False
    """Whether to save a checkpoint with the first configurations, at the end and on a stop, as well as now and then."""

    def __init__(self, on_progress: OnProgress | None = None) -> None:
        self._on_progress, self._started, self._report_due = on_progress, time.monotonic(), 0.0

    @property
    def seconds(self) -> float:
        """For how long the work has run."""
        return time.monotonic() - self._started

    @property
    def wants_report(self) -> bool:
        return time.monotonic() >= self._report_due

    def report(self, progress: Progress) -> None:
        if self._on_progress:
            self._on_progress(progress)
        self._report_due = time.monotonic() + self.seconds_between_reports

    def between_steps(self, run: Run[Any]) -> None:
        """Report the first step, the last, and some between."""
        if run.done or self.wants_report:
            self.report(run.progress)

    def note_checkpoint(self, configurations: int) -> None:
        """Hear that a checkpoint is in place, and how many configurations it covers."""


def drive(run: Run[Any], watcher: Watcher, checkpoint: Checkpoint | None = None) -> Iterator[Batch]:
    """Advance a run to its end, and give its batches as they come."""

    def next_checkpoint() -> float:
        return time.monotonic() + float(np.clip(_SHARE_AT_RISK * watcher.seconds, *_SECONDS_BETWEEN_CHECKPOINTS))

    due = next_checkpoint()
    while not run.done:
        if batch := run.advance():
            if checkpoint:
                checkpoint.append(batch)
            yield batch
        try:
            watcher.between_steps(run)
        except Exception:
            if checkpoint and watcher.is_eager:
                with suppress(OSError):  # a worker that has lost its job to another cannot save
                    checkpoint.save(run)
            raise
        if checkpoint:
            is_first = batch and not checkpoint.configurations
            if time.monotonic() >= due or (watcher.is_eager and (run.done or is_first)):
                checkpoint.save(run)
                watcher.note_checkpoint(checkpoint.configurations)
                due = next_checkpoint()


def bytes_in_memory(theory: LatticeTheory) -> int:
    """What one configuration takes there, with its analysis."""
    return summary_dtype(theory).itemsize + _ANALYSIS_BYTES


def check_memory(run: Run[Any]) -> None:
    """Refuse a run whose measurements would not fit into memory, where they stay for their analysis."""
    if isinstance(run, SamplerRun):
        size = run.samples * bytes_in_memory(run.theory)
        check_fits(size, resolve_device("cpu"), f"measuring {run.samples:,} configurations", "take fewer samples")


def collect(run: Run[Any], batches: Iterable[Batch], file: Path | None = None, request: str | None = None) -> Product:
    """Take in all of a run's batches, finish it, and write its product straight to `file` if that is given.

    The product carries `request`, by which it can be recognised later.
    """
    if isinstance(run, SamplerRun):
        summary, stored = np.empty(run.samples, summary_dtype(run.theory)), 0
        size = None if isinstance(run, OpenEndedRun) else run.samples
        with create_ensemble(file, run.theory, size) if file else nullcontext() as writer:
            for batch in batches:
                summary.resize(run.samples, refcheck=False)
                summary[stored : stored + len(batch)] = batch.summary
                stored += len(batch)
                if writer:
                    writer.append(batch.fields)
            header = run.finish().model_copy(update={"request": request})
            if header.has_controls:
                controls = Controls.of(Ensemble(header, summary))
                summary["control_factor"] = controls.factors if controls else 1
            if writer:
                writer.finish(header, summary)
        return Ensemble(header, summary, file)

    for _ in batches:
        pass
    product: Model | Estimate = run.finish()
    if isinstance(product, Model):
        product = replace(product, header=product.header.model_copy(update={"request": request}))
    elif request:
        product.diagnostics["request"] = request
    if file:
        file.write_bytes(
            product.to_bytes() if isinstance(product, Model) else product.model_dump_json(indent=2).encode()
        )
    return product
