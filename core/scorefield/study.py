"""A study: one theory by both samplers, each as a check on the other."""

from pathlib import Path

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
from scorefield.specs.results import OnProgress, Progress, Study
from scorefield.specs.settings import DEFAULT_SAMPLES, StudySettings
from scorefield.specs.theory import Theory
from scorefield.tasks import run_hmc, sample, train

_FILES = ("model.safetensors", "diffusion.h5", "hmc.h5", "study.json")


def run_study(
    theory: Theory,
    samples: int = DEFAULT_SAMPLES,
    *,
    updates: int | None = None,
    max_seconds: float | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
) -> Study:
    """Train, sample, run HMC and compare. The folder `out`, if given, gets the model, both ensembles and the result."""
    settings = StudySettings(theory=theory, samples=samples, updates=updates, max_seconds=max_seconds, seed=seed)
    theory, samples, seed, device = settings.theory, settings.samples, settings.seed, resolve_device(device)
    paths = [None if out is None else Path(out, name) for name in _FILES]
    for path in filter(None, paths):
        check_destination(path, overwrite, 2 * file_size(theory, samples))
    model_path, diffusion_path, hmc_path, result_path = paths

    probe: list[NDArray[np.float32]] = []

    def keep_probe(batch: Batch) -> None:
        if room := probe_size(theory) - len(probe):
            probe.extend(batch.fields[:room])

    model = train(
        theory,
        updates=updates,
        max_seconds=max_seconds,
        seed=seed,
        device=device,
        out=model_path,
        overwrite=overwrite,
        on_progress=on_progress,
    )
    draws = sample(model, samples, seed=seed, out=diffusion_path, overwrite=overwrite, on_progress=on_progress)
    chains = run_hmc(
        theory,
        samples,
        seed=seed,
        device=device,
        out=hmc_path,
        overwrite=overwrite,
        on_progress=on_progress,
        on_batch=keep_probe,
    )
    if on_progress:
        on_progress(Progress(stage="analysis"))
    study = compare(model.training, estimate(draws), estimate(chains), ess_from_hmc(model, np.stack(probe)))
    if result_path:
        with atomic_path(result_path, overwrite) as partial:
            partial.write_text(study.model_dump_json(indent=2), encoding="utf-8")
    return study


def probe_size(theory: Theory) -> int:
    """How many of HMC's first configurations `ess_from_hmc` is given."""
    return min(2000, max(16, 2**20 // theory.volume))


def ess_from_hmc(model: Model, fields: NDArray[np.float32]) -> float | None:
    """The model's ESS as seen from configurations of the theory (N, *shape); None if it gives them no density."""
    action = model.diffusion.action
    try:
        log_density = model.log_density(fields)
    except NumericalError:
        return None
    log_weights = -action(torch.tensor(fields)).numpy() - log_density
    return effective_share_from_target(log_weights) if np.isfinite(log_weights).all() else None
