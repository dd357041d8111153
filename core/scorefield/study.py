"""A study: one theory by both samplers, each as a check on the other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.analysis import plots
from scorefield.analysis.estimates import compare, estimate
from scorefield.analysis.weights import effective_share_from_target
from scorefield.diffusion.model import Model
from scorefield.ensemble import Batch
from scorefield.errors import NumericalError
from scorefield.files.atomic import FilePath, atomic_folder, atomic_path, check_not_input
from scorefield.files.ensemble_file import file_size, read_configurations
from scorefield.runtime import Device, resolve_device
from scorefield.specs.recipe import Recipe
from scorefield.specs.results import OnProgress, Progress, Study
from scorefield.specs.settings import DEFAULT_SAMPLES, SampleSettings, StudySettings
from scorefield.specs.theory import Theory
from scorefield.tasks import initial_model, inputs_to_keep, run_hmc, sample, train

_PLOTS = ("training.png", "configurations.png", "histograms.png", "two-point.png", "observables.png")
_FILES = ("model.safetensors", "diffusion.h5", "hmc.h5", "study.json", *_PLOTS)


def run_study(
    theory: Theory,
    samples: int = DEFAULT_SAMPLES,
    *,
    updates: int | None = None,
    max_seconds: float | None = None,
    ensemble: FilePath | None = None,
    init: Model | FilePath | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
    **choices: Any,
) -> Study:
    """Train, sample, run HMC and compare. The folder `out`, if given, gets the model, ensembles, result and plots.

    `choices` are those of `train`'s recipe, and `sample`'s `weights`, `steps`, `solver`, `grid` and `eta`.
    """
    settings = StudySettings(
        theory=theory, samples=samples, updates=updates, max_seconds=max_seconds, seed=seed, **choices
    )
    target, start = resolve_device(device), initial_model(init)
    if out is not None:
        check_not_input([Path(out, name) for name in _FILES], *inputs_to_keep(settings, ensemble, start))
    with atomic_folder(out, _FILES, overwrite, 2 * file_size(settings.theory, settings.samples)) as paths:
        return _run(settings, {"ensemble": ensemble, "init": start}, target, paths, on_progress)


def _run(
    settings: StudySettings,
    inputs: dict[str, Any],
    device: torch.device,
    paths: Mapping[str, Path],
    on_progress: OnProgress | None,
) -> Study:
    theory, samples = settings.theory, settings.samples
    probe: list[NDArray[np.float32]] = []
    reports: list[Progress] = []

    def keep_probe(batch: Batch) -> None:
        probe.extend(batch.fields[: probe_size(theory) - len(probe)])

    def report(progress: Progress) -> None:
        if progress.stage == "training":
            reports.append(progress)
        if on_progress:
            on_progress(progress)

    shared: dict[str, Any] = {"seed": settings.seed, "on_progress": report}
    training = settings.model_dump(include={"updates", "max_seconds", *Recipe.model_fields})
    model = train(theory, **training, **inputs, device=device, out=paths.get("model.safetensors"), **shared)
    sampling = settings.model_dump(include=set(SampleSettings.model_fields) - {"seed"})
    draws = sample(model, **sampling, out=paths.get("diffusion.h5"), **shared)
    chains = run_hmc(theory, samples, device=device, out=paths.get("hmc.h5"), on_batch=keep_probe, **shared)
    report(Progress(stage="analysis"))
    study = compare(model.training, estimate(draws), estimate(chains), ess_from_hmc(model, np.stack(probe)))
    if paths:
        _write_results(study, reports, paths)
    return study


def _write_results(study: Study, reports: list[Progress], paths: Mapping[str, Path]) -> None:
    with atomic_path(paths["study.json"], overwrite=False) as partial:
        partial.write_text(study.model_dump_json(indent=2), encoding="utf-8")
    fields = {method: read_configurations(paths[f"{method}.h5"], stop=4)["field"] for method in ("diffusion", "hmc")}
    figures = (
        plots.plot_training(study, reports),
        plots.plot_configurations(study, fields),
        plots.plot_histograms(study),
        plots.plot_two_point(study),
        plots.plot_observables(study),
    )
    for name, figure in zip(_PLOTS, figures, strict=True):
        with atomic_path(paths[name], overwrite=False) as partial:
            figure.savefig(partial, format="png")


def probe_size(theory: Theory) -> int:
    """How many of HMC's first configurations `ess_from_hmc` is given."""
    return min(2000, max(16, 2**20 // theory.volume))


def ess_from_hmc(model: Model, fields: NDArray[np.float32]) -> float | None:
    """The model's ESS as seen from configurations of the theory (N, *shape); None if it gives them no density."""
    try:
        log_weights = model.log_weights(fields)
    except NumericalError:
        return None
    return effective_share_from_target(log_weights) if np.isfinite(log_weights).all() else None
