"""The Host for work in a user's own process that has no output file."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from scorefield.ensemble import Batch
from scorefield.files.ensemble_file import file_size
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runs.driver import Product, Watcher, check_memory, collect, drive
from scorefield.runs.kinds import Kind, Step
from scorefield.runs.plans import Host, OnBatch
from scorefield.runs.starts import Inputs
from scorefield.specs.results import OnProgress, Progress
from scorefield.specs.settings import FromModel, Seeded


class InMemory(Host):
    """Keeps no file. Of the products it holds only the models, which later steps may read."""

    def __init__(self, kind: Kind, settings: Seeded, inputs: Inputs, on_progress: OnProgress | None) -> None:
        self._kind, self._inputs, self._on_progress = kind, inputs, on_progress
        self._steps = kind.steps(settings, inputs.theory)
        for step in self._steps:
            step.theory.check_resolvable()
        if inputs.model and isinstance(settings, FromModel):
            settings.check_model(inputs.model.theory, inputs.model.training)
        self._plan = kind.load()(settings, self._steps) if kind.plan else None
        self._models: dict[Step, Product] = {}
        self._ensembles_made = 0

    def carry_out(self, on_batch: OnBatch | None) -> Any:
        return self._plan.conclude(self) if self._plan else self.product(self._steps[0], on_batch)

    def product(self, step: Step, on_batch: OnBatch | None = None) -> Any:
        if step.kind.makes == "model":
            self._models[step] = self._models.get(step) or self._make(step, on_batch)
            return self._models[step]
        product = self._make(step, on_batch)
        self._ensembles_made += 1
        return product

    def report(self, progress: Progress) -> None:
        if self._kind.spreads:
            total = sum(bool(step.samples) for step in self._steps)
            progress = Progress(stage="runs", completed=self._ensembles_made, total=total, metrics=progress.metrics)
        if self._on_progress:
            self._on_progress(progress)

    def _make(self, step: Step, on_batch: OnBatch | None) -> Product:
        return self._run(step, on_batch)

    def _run(
        self,
        step: Step,
        on_batch: OnBatch | None,
        checkpoint: Checkpoint | None = None,
        file: Path | None = None,
        request: str | None = None,
    ) -> Product:
        inputs = replace(self._inputs, **{name: self.product(source) for name, source in step.sources.items()})
        if file:  # until its file is complete, a checkpointed ensemble is on the disk twice
            room = shutil.disk_usage(file.parent).free
            inputs = replace(inputs, most_samples=min(inputs.most_samples, room // file_size(step.theory, 2)))
        check_memory(run := step.kind.load()(step.settings, inputs))
        batches = drive(run, Watcher(self.report), checkpoint)
        if checkpoint:
            checkpoint.restore(run, inputs.device)
            batches = itertools.chain(checkpoint.batches(), batches)
        if on_batch:
            batches = _shown_to(on_batch, batches)
        return collect(run, batches, file, request)


def _shown_to(on_batch: OnBatch, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        on_batch(batch)
        yield batch
