"""What each kind of job does. A stage skips whatever its file or its entry shows to be done, so any can be rerun."""

from collections.abc import Callable
from pathlib import Path

import scorefield
from scorefield.analysis.estimates import compare
from scorefield.analysis.of_scans import ScanAnalysis
from scorefield.diffusion.sampling import SamplingRun
from scorefield.diffusion.training import Training
from scorefield.files.ensemble_file import create_ensemble, verify_ensemble
from scorefield.hmc.integration import Integration
from scorefield.hmc.run import HmcRun
from scorefield.metropolis import MetropolisRun
from scorefield.runtime import threads_for
from scorefield.specs.base import Spec
from scorefield.specs.records import Sampler, TrainingRecord
from scorefield.specs.results import Estimate, Progress, Study
from scorefield.specs.scan import Scan
from scorefield.specs.settings import DEFAULT_SAMPLES, HmcSettings, SampleSettings
from scorefield.study import ess_from_hmc, probe_size
from scorefield.tasks import empty_summary
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.jobs.turn import Draft, Turn
from scorefield_service.schemas import (
    ChainSpec,
    EstimateSpec,
    FreeEnergySpec,
    HmcSpec,
    Job,
    SampleSpec,
    ScanSpec,
    StudySpec,
    Trains,
    TrainSpec,
)
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf
from scorefield_service.store.workspace import Workspace, publish

_QUICK_PILOT_SITES = 64**2


class InputPendingError(Exception):
    """The job that makes the input had stopped, and has been resumed since."""


class Stages:
    """The work of one turn."""

    def __init__(
        self, turn: Turn, catalogue: Catalogue, queue: JobQueue, load_model: Callable[[Path], scorefield.Model]
    ) -> None:
        self._turn, self._lease, self._queue, self._load_model = turn, turn.lease, queue, load_model
        self._models, self._ensembles = catalogue.models, catalogue.ensembles
        self._jobs_root = catalogue.jobs_root

    def run(self, job: Job) -> Spec:
        """The result, as the matching command prints it with `--json`."""
        match spec := job.spec:
            case EstimateSpec():
                return self._estimate(spec)
            case TrainSpec():
                return self._train(spec, str(job.model_id))
            case SampleSpec():
                return self._sample(spec, spec.model_id, str(job.ensemble_id))
            case HmcSpec():
                return self._run_hmc(spec, str(job.ensemble_id))
            case StudySpec():
                return self._study(spec, str(job.model_id), job.ensemble_ids or {})
            case FreeEnergySpec():
                return self._integrate(spec)
            case ChainSpec():
                return self._make_ensemble(
                    str(job.ensemble_id), lambda: MetropolisRun(self._model(spec.model_id), spec)
                )
            case ScanSpec():
                return self._scan(spec, job.job_ids or [])

    def _scan(self, spec: ScanSpec, job_ids: list[str]) -> Scan:
        files = [self._input(self._ensembles, str(self._queue.get(job_id).ensemble_id)) for job_id in job_ids]
        self._turn.report(Progress(stage="analysis"))
        analysis = ScanAnalysis(spec)
        for number, (run, file) in enumerate(zip(spec.runs, files, strict=True)):
            self._turn.keep_reporting(Progress(stage="analysis", completed=number, total=len(files)))
            analysis.add(run, scorefield.load_ensemble(file))
        return analysis.finish()

    def _study(self, spec: StudySpec, model_id: str, ensemble_ids: dict[Sampler, str]) -> Study:
        training = self._train(spec, model_id)
        draws = self._sample(spec, model_id, ensemble_ids["diffusion"])
        hmc = HmcSettings(theory=spec.theory, samples=spec.samples, seed=spec.seed)
        chains = self._run_hmc(hmc, ensemble_ids["hmc"])
        probe = scorefield.read_configurations(self._ensembles.file(ensemble_ids["hmc"]), stop=probe_size(spec.theory))
        return compare(training, draws, chains, ess_from_hmc(self._model(model_id), probe["field"].copy()))

    def _train(self, spec: Trains, model_id: str) -> TrainingRecord:
        def make(draft: Draft) -> None:
            data = self._input(self._ensembles, spec.ensemble_id) if spec.ensemble_id else None
            init = self._model(spec.init_model_id) if spec.init_model_id else None
            training = Training(spec, self._turn.device, data, init)
            with threads_for(training.sites_per_update):
                self._turn.drive(training, draft)
                draft.file.write_bytes(training.finish().to_bytes())

        model = self._load_model(self._ensure_file(self._models, model_id, make))
        if not self._models.get(model_id).ready:
            if model.theory.volume <= _QUICK_PILOT_SITES and model.diffusion.default_weights == "flow":
                # So that the first draws from it come at once.
                model.step_control.choose(model.scheme(SampleSettings()), DEFAULT_SAMPLES)
            self._lease.update(self._models.rows, model_id, ready=True, training=model.training)
        self._models.workspace(self._models.get(model_id)).remove()
        return model.training

    def _sample(self, settings: SampleSettings, model_id: str, ensemble_id: str) -> Estimate:
        return self._make_ensemble(ensemble_id, lambda: SamplingRun(self._model(model_id), settings))

    def _run_hmc(self, settings: HmcSettings, ensemble_id: str) -> Estimate:
        return self._make_ensemble(ensemble_id, lambda: HmcRun(settings, self._turn.device))

    def _make_ensemble(self, ensemble_id: str, start_run: Callable[[], SamplingRun | HmcRun]) -> Estimate:
        def let_streams_read(count: int) -> None:
            self._lease.update(self._ensembles.rows, ensemble_id, available=count)

        def make(draft: Draft) -> None:
            summary, stored = empty_summary(run := start_run()), 0
            self._turn.drive(run, draft, let_streams_read)
            with create_ensemble(draft.file, run.theory, run.samples) as file:
                for batch in draft.workspace.read(0, run.samples):
                    file.append(batch.fields)
                    summary[stored : stored + len(batch)] = batch.summary
                    stored += len(batch)
                    self._turn.keep_reporting(run.progress)
                file.finish(run.header, summary)

        path, entry = self._ensure_file(self._ensembles, ensemble_id, make), self._ensembles.get(ensemble_id)
        self._lease.update(self._ensembles.rows, ensemble_id, ready=True, available=entry.samples)
        self._ensembles.workspace(entry).remove()
        return entry.estimate or self._analyse(ensemble_id, scorefield.load_ensemble(path))

    def _integrate(self, spec: FreeEnergySpec) -> Estimate:
        integration = Integration(spec, self._turn.device)
        with self._turn.draft(Workspace(self._jobs_root / self._lease.job_id, spec.theory)) as draft:
            self._turn.drive(integration, draft)
        return integration.finish()

    def _estimate(self, spec: EstimateSpec) -> Estimate:
        ensemble = verify_ensemble(self._input(self._ensembles, spec.ensemble_id), f"ensemble {spec.ensemble_id}")
        return self._analyse(spec.ensemble_id, ensemble, spec.reweight_to)

    def _analyse(self, ensemble_id: str, ensemble: scorefield.Ensemble, reweight_to: float | None = None) -> Estimate:
        self._turn.report(Progress(stage="analysis"))
        estimate = scorefield.estimate(ensemble, reweight_to=reweight_to)
        if reweight_to is None:
            self._lease.update(self._ensembles.rows, ensemble_id, estimate=estimate)
        return estimate

    def _ensure_file(self, shelf: Shelf[AnyEntry], entry_id: str, make: Callable[[Draft], None]) -> Path:
        """Have `make` write the draft's file, unless it is already in place."""
        entry, file = shelf.get(entry_id), shelf.file(entry_id)
        shelf.check_present(entry)
        if not entry.ready:
            with self._turn.draft(shelf.workspace(entry)) as draft:
                if not file.exists():
                    make(draft)
                    publish(draft.file, file)
        return file

    def _model(self, model_id: str) -> scorefield.Model:
        return self._load_model(self._input(self._models, model_id))

    def _input(self, shelf: Shelf[AnyEntry], entry_id: str) -> Path:
        entry = shelf.get(entry_id)
        self._queue.check_coming(entry)
        if not entry.ready:
            raise InputPendingError
        shelf.check_present(entry)
        return shelf.file(entry.id)
