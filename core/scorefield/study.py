"""A study: one theory by both samplers, each as a check on the other."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.analysis.estimates import compare, estimate
from scorefield.analysis.weights import effective_share_from_target
from scorefield.diffusion.model import Model
from scorefield.ensemble import Batch
from scorefield.errors import NumericalError
from scorefield.files.atomic import FilePath, atomic_path, check_destination
from scorefield.files.ensemble_file import file_size
from scorefield.runtime import Device, resolve_device
from scorefield.specs.recipe import Recipe
from scorefield.specs.results import OnProgress, Progress, Study
from scorefield.specs.settings import DEFAULT_SAMPLES, SampleSettings, StudySettings
from scorefield.specs.theory import Theory
from scorefield.tasks import run_hmc, sample, train

_FILES = ("model.safetensors", "diffusion.h5", "hmc.h5", "study.json")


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
    """Train, sample, run HMC and compare. The folder `out`, if given, gets the model, both ensembles and the result.

    `choices` are those of `train`'s recipe, and `sample`'s `weights`, `steps`, `solver`, `grid` and `eta`.
    """
    settings = StudySettings(
        theory=theory, samples=samples, updates=updates, max_seconds=max_seconds, seed=seed, **choices
    )
    target, inputs = resolve_device(device), {"ensemble": ensemble, "init": init}
    if out is None:
        return _run(settings, inputs, target, [None] * len(_FILES), on_progress)

    paths = [Path(out, name) for name in _FILES]
    for path in paths:
        check_destination(path, overwrite, 2 * file_size(settings.theory, settings.samples))
    with ExitStack() as stack:
        # A new folder gets each file as it is finished. An old study gives way only to a whole one.
        if any(path.exists() for path in paths):
            paths = [stack.enter_context(atomic_path(path, overwrite)) for path in paths]
        return _run(settings, inputs, target, paths, on_progress)


def _run(
    settings: StudySettings,
    inputs: dict[str, Any],
    device: torch.device,
    paths: Sequence[Path | None],
    on_progress: OnProgress | None,
) -> Study:
    theory, samples = settings.theory, settings.samples
    model_path, diffusion_path, hmc_path, result_path = paths
    shared: dict[str, Any] = {"seed": settings.seed, "on_progress": on_progress}
    probe: list[NDArray[np.float32]] = []

    def keep_probe(batch: Batch) -> None:
        probe.extend(batch.fields[: probe_size(theory) - len(probe)])

    training = settings.model_dump(include={"updates", "max_seconds", *Recipe.model_fields})
    model = train(theory, **training, **inputs, device=device, out=model_path, **shared)
    draws = sample(
        model, **settings.model_dump(include=set(SampleSettings.model_fields) - {"seed"}), out=diffusion_path, **shared
    )
    chains = run_hmc(theory, samples, device=device, out=hmc_path, on_batch=keep_probe, **shared)
    if on_progress:
        on_progress(Progress(stage="analysis"))
    study = compare(model.training, estimate(draws), estimate(chains), ess_from_hmc(model, np.stack(probe)))
    if result_path:
        with atomic_path(result_path, overwrite=False) as partial:
            partial.write_text(study.model_dump_json(indent=2), encoding="utf-8")
    return study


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
