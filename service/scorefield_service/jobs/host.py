"""A worker as the Host of a job's steps. A step is skipped if its file or its entry shows it to be done."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import scorefield
from scorefield.ensemble import Batch, Ensemble
from scorefield.files.ensemble_file import verify_ensemble
from scorefield.files.unfinished import publish
from scorefield.runs.base import Run
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runs.driver import collect
from scorefield.runs.kinds import KINDS, Step
from scorefield.runs.plans import Host, OnBatch
from scorefield.runs.starts import Inputs
from scorefield.specs.base import Spec
from scorefield.specs.results import Estimate, Progress
from scorefield.specs.settings import DEFAULT_SAMPLES, SampleSettings
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.jobs.turn import Turn
from scorefield_service.schemas import EstimateSpec, Job
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf
from scorefield_service.store.workspace import Workspace

_QUICK_PILOT_SITES = 64**2


class InputPendingError(Exception):
    """The job that makes the input had stopped, and has been resumed since."""


class JobHost(Host):
    """Does what is left of one job, in one turn. Products go into the catalogue."""

    def __init__(
        self,
        job: Job,
        turn: Turn,
        catalogue: Catalogue,
        queue: JobQueue,
        load_model: Callable[[Path], scorefield.Model],
    ) -> None:
        self._job, self._turn, self._lease, self._queue = job, turn, turn.lease, queue
        self._models, self._ensembles, self._jobs_root = catalogue.models, catalogue.ensembles, catalogue.jobs_root
        self._load_model, self._child_ids = load_model, dict[Step, str]()

    def run(self) -> Spec:
        """The job's result, as the matching command prints it with `--json`."""
        if isinstance(spec := self._job.spec, EstimateSpec):
            ensemble = verify_ensemble(self._input(self._ensembles, spec.ensemble_id), f"ensemble {spec.ensemble_id}")
            return self._analyse(spec.ensemble_id, ensemble, spec.reweight_to)
        kind, settings = KINDS[spec.kind], spec.settings
        steps = kind.steps(settings, self._theory_of_input())
        if kind.spreads:
            self._child_ids = dict(zip((step for step in steps if step.samples), self._job.job_ids or [], strict=True))
        result: Spec
        if kind.plan:
            result = kind.load()(settings, steps).conclude(self)
        elif kind.makes == "ensemble":
            result = self._make_ensemble(steps[0])
        else:
            result = self.product(steps[0]).training if kind.makes == "model" else self.product(steps[0])
        return result

    def product(self, step: Step, on_batch: OnBatch | None = None) -> Any:
        if step in self._child_ids:
            done = list(self._child_ids).index(step)
            self._keep_reporting(Progress(stage="analysis", completed=done, total=len(self._child_ids)))
            ensemble_id = str(self._queue.get(self._child_ids[step]).ensemble_id)
            return scorefield.load_ensemble(self._input(self._ensembles, ensemble_id))
        if step.kind.makes == "model":
            return self._make_model(step)
        if step.kind.makes == "ensemble":
            self._make_ensemble(step)
            return scorefield.load_ensemble(self._ensembles.file(self._ensemble_id(step)))
        with self._turn.staging(workspace := Workspace(self._jobs_root / self._job.id, step.theory)) as staging:
            self._turn.complete(run := self._start(step), workspace, staging)
        return run.finish()

    def estimate(self, step: Step, ensemble: Ensemble) -> Estimate:
        return self._ensembles.get(self._ensemble_id(step)).estimate or self._analyse(self._ensemble_id(step), ensemble)

    def report(self, progress: Progress) -> None:
        self._turn.report(progress)

    def _make_model(self, step: Step) -> scorefield.Model:
        self._make_file(step, self._models, model_id := str(self._job.model_id))
        model = self._load_model(self._models.file(model_id))
        if not (entry := self._models.get(model_id)).ready:
            is_quick = model.theory.field_size <= _QUICK_PILOT_SITES and model.diffusion.default_weights == "flow"
            if is_quick and not model.training.kappa:
                # So that the first draws from it come at once.
                model.step_control.choose(model.scheme(SampleSettings()), DEFAULT_SAMPLES, controlled=True)
            self._lease.update(self._models.rows, model_id, ready=True, training=model.training)
        self._models.workspace(entry).remove()
        return model

    def _make_ensemble(self, step: Step) -> Estimate:
        update = partial(self._lease.update, self._ensembles.rows, ensemble_id := self._ensemble_id(step))
        made = self._make_file(step, self._ensembles, ensemble_id, lambda count: update(available=count))
        if not (entry := self._ensembles.get(ensemble_id)).samples:
            made = made or scorefield.load_ensemble(self._ensembles.file(ensemble_id))
        update(ready=True, available=(size := entry.samples or len(made)), samples=size)
        self._ensembles.workspace(entry).remove()
        return entry.estimate or self._analyse(ensemble_id, made or self._ensembles.file(ensemble_id))

    def _make_file(
        self, step: Step, shelf: Shelf[AnyEntry], entry_id: str, on_saved: Callable[[int], None] | None = None
    ) -> Any:
        """Run a step and put its file in place, and give its product; or give None if the file is there already."""
        entry, file = shelf.get(entry_id), shelf.file(entry_id)
        shelf.check_present(entry)
        if entry.ready:
            return None
        with self._turn.staging(workspace := shelf.workspace(entry)) as staging:
            if file.exists():
                return None
            checkpoint = self._turn.complete(run := self._start(step), workspace, staging, on_saved)
            product = collect(run, self._while_reporting(checkpoint, run), staging / "file")
            publish(staging / "file", file)
        return product

    def _start(self, step: Step) -> Run[Any]:
        ids = {name: each for name, each in self._job.spec.input_ids.items() if name in step.kind.reads}
        ids |= {"model": str(self._job.model_id)} if step.model else {}
        model, init = (self._model(ids[name]) if name in ids else None for name in ("model", "init"))
        data = self._input(self._ensembles, ids["ensemble"]) if "ensemble" in ids else None
        inputs = Inputs(self._turn.device, model, data, init)
        if getattr(step.settings, "until", None):
            inputs = replace(inputs, most_samples=self._queue.room_for(self._job.id, step.theory))
        run: Run[Any] = step.kind.load()(step.settings, inputs)
        return run

    def _while_reporting(self, checkpoint: Checkpoint, run: Run[Any]) -> Iterator[Batch]:
        for batch in checkpoint.batches():
            yield batch
            self._keep_reporting(run.progress)

    def _keep_reporting(self, progress: Progress) -> None:
        if self._turn.wants_report:
            self.report(progress)

    def _analyse(self, ensemble_id: str, ensemble: Ensemble | Path, reweight_to: float | None = None) -> Estimate:
        self.report(Progress(stage="analysis"))
        estimate = scorefield.estimate(ensemble, reweight_to=reweight_to)
        if reweight_to is None:
            self._lease.update(self._ensembles.rows, ensemble_id, estimate=estimate)
        return estimate

    def _ensemble_id(self, step: Step) -> str:
        return self._job.ensemble_id or (self._job.ensemble_ids or {})[step.name]

    def _theory_of_input(self) -> Any:
        model_id = self._job.spec.input_ids.get("model")
        return model_id and self._models.get(model_id).theory

    def _model(self, model_id: str) -> scorefield.Model:
        return self._load_model(self._input(self._models, model_id))

    def _input(self, shelf: Shelf[AnyEntry], entry_id: str) -> Path:
        entry = shelf.get(entry_id)
        self._queue.check_coming(entry)
        if not entry.ready:
            raise InputPendingError
        shelf.check_present(entry)
        return shelf.file(entry.id)
