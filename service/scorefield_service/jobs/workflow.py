"""What a worker does for each kind of job.

Each step's result is recorded. After a restart, a job goes on from the start of the step that was interrupted.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from dbos import DBOS

import scorefield
from scorefield.analysis.estimates import compare
from scorefield.files.atomic import check_destination
from scorefield.files.ensemble_file import file_size, verify_ensemble
from scorefield.specs.base import Spec
from scorefield.specs.results import Estimate, Progress
from scorefield.study import ess_from_hmc, probe_size
from scorefield_service.jobs.queue import PROGRESS_STREAM, WORKFLOW, JobQueue
from scorefield_service.schemas import EstimateSpec, HmcSpec, Job, SampleSpec, StudySpec, TrainSpec
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf
from scorefield_service.store.parts import Parts

_SECONDS_BETWEEN_REPORTS = 1.0
_MOST_RESTARTS = 10

Json = dict[str, Any]


def register_workflow(catalogue: Catalogue, queue: JobQueue, device: torch.device) -> None:
    """Tell DBOS how to run a job from its id."""

    @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=_MOST_RESTARTS)
    def run_job(job_id: str) -> Json:
        job = DBOS.run_step({"name": "read"}, lambda: queue.get(job_id).model_dump(mode="json"))
        return JobRun(Job.model_validate(job), catalogue, queue, device).run()


class JobRun:
    """One attempt at one job."""

    def __init__(self, job: Job, catalogue: Catalogue, queue: JobQueue, device: torch.device) -> None:
        self._job, self._catalogue, self._queue, self._device = job, catalogue, queue, device
        self._stage, self._report_due = "", 0.0

    def run(self) -> Json:
        """The result, as the matching command prints it with `--json`."""
        job, spec = self._job, self._job.spec
        if isinstance(spec, EstimateSpec):
            return _step(self._estimate, spec.ensemble_id)
        if isinstance(spec, TrainSpec):
            return _step(self._train, spec, job.model_id)
        if isinstance(spec, SampleSpec):
            return _step(self._sample, spec, spec.model_id, job.ensemble_id)
        if isinstance(spec, HmcSpec):
            return _step(self._run_hmc, spec, job.ensemble_id)

        ensembles = job.ensemble_ids or {}
        hmc_spec = HmcSpec(kind="hmc", theory=spec.theory, samples=spec.samples, seed=spec.seed)
        _step(self._train, spec, job.model_id)
        draws = _step(self._sample, spec, job.model_id, ensembles["diffusion"])
        chains = _step(self._run_hmc, hmc_spec, ensembles["hmc"])
        return _step(self._compare, job.model_id, ensembles["hmc"], Estimate(**draws), Estimate(**chains))

    def _train(self, spec: TrainSpec | StudySpec, model_id: str) -> Spec:
        models = self._catalogue.models
        if training := models.get(model_id).training:
            return training
        models.clear_folder(model_id)
        model = scorefield.train(
            spec.theory,
            updates=spec.updates,
            max_seconds=spec.max_seconds,
            seed=spec.seed,
            device=self._device,
            out=models.file(model_id),
            on_progress=self._report,
        )
        models.rows.update(model_id, ready=True, training=model.training)
        return model.training

    def _sample(self, spec: SampleSpec | StudySpec, model_id: str, ensemble_id: str) -> Estimate:
        model = self._load_model(model_id)
        return self._make_ensemble(ensemble_id, partial(scorefield.sample, model, spec.samples, seed=spec.seed))

    def _run_hmc(self, spec: HmcSpec, ensemble_id: str) -> Estimate:
        settings = {name: value for name, value in spec if name != "kind"}
        return self._make_ensemble(ensemble_id, partial(scorefield.run_hmc, **settings, device=self._device))

    def _make_ensemble(self, ensemble_id: str, sampler: Callable[..., scorefield.Ensemble]) -> Estimate:
        ensembles = self._catalogue.ensembles
        entry, file = ensembles.get(ensemble_id), ensembles.file(ensemble_id)
        parts = Parts(entry, file)
        try:
            if file.exists():
                ensemble = verify_ensemble(file, f"ensemble {ensemble_id}")
            else:
                ensembles.clear_folder(ensemble_id)
                check_destination(file, overwrite=False, size=2 * file_size(entry.theory, entry.samples))
                ensemble = sampler(out=file, on_batch=parts.append, on_progress=self._report)
        finally:
            parts.remove()
        ensembles.rows.update(ensemble_id, ready=True)
        return self._analyse(ensemble_id, ensemble)

    def _estimate(self, ensemble_id: str) -> Estimate:
        file = self._input(self._catalogue.ensembles, ensemble_id)
        return self._analyse(ensemble_id, verify_ensemble(file, f"ensemble {ensemble_id}"))

    def _analyse(self, ensemble_id: str, ensemble: scorefield.Ensemble) -> Estimate:
        self._report(Progress(stage="analysis"))
        estimate = scorefield.estimate(ensemble)
        self._catalogue.ensembles.rows.update(ensemble_id, estimate=estimate)
        return estimate

    def _compare(self, model_id: str, hmc_id: str, draws: Estimate, chains: Estimate) -> scorefield.Study:
        model = self._load_model(model_id)
        probe = scorefield.read_configurations(self._catalogue.ensembles.file(hmc_id), stop=probe_size(model.theory))
        return compare(model.training, draws, chains, ess_from_hmc(model, probe["field"].copy()))

    def _load_model(self, model_id: str) -> scorefield.Model:
        return scorefield.load_model(self._input(self._catalogue.models, model_id), self._device)

    def _input(self, shelf: Shelf[AnyEntry], entry_id: str) -> Path:
        entry = shelf.get(entry_id)
        self._queue.check_coming(entry)
        return shelf.file(entry.id)

    def _report(self, progress: Progress) -> None:
        """Publish progress. This is also where a cancelled job stops, as DBOS then raises."""
        if progress.stage != self._stage or progress.completed == progress.total or time.monotonic() > self._report_due:
            DBOS.write_stream(PROGRESS_STREAM, progress.model_dump(mode="json"))
            self._catalogue.jobs.update(self._job.id, progress=progress)
            self._stage, self._report_due = progress.stage, time.monotonic() + _SECONDS_BETWEEN_REPORTS


def _step(work: Callable[..., Spec], *arguments: Any) -> Json:
    return DBOS.run_step({"name": work.__name__.lstrip("_")}, lambda: work(*arguments).model_dump(mode="json"))
