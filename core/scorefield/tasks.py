"""The plain calls. Each drives one iteration to its end, reporting progress and writing files on the way."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from scorefield.diffusion.model import Model, load_model
from scorefield.diffusion.sampling import SamplingRun
from scorefield.diffusion.training import Training
from scorefield.ensemble import Batch, Ensemble, Records, summary_dtype
from scorefield.files.atomic import FilePath, atomic_path, check_not_input
from scorefield.files.ensemble_file import write_ensemble
from scorefield.hmc.integration import Integration
from scorefield.hmc.run import HmcRun
from scorefield.memory import check_fits
from scorefield.metropolis import MetropolisRun
from scorefield.runtime import Device, resolve_device, threads_for
from scorefield.specs.parts import Grid, ScheduleName, Solver
from scorefield.specs.records import Weights
from scorefield.specs.results import Estimate, OnProgress
from scorefield.specs.settings import (
    DEFAULT_ERROR,
    DEFAULT_SAMPLES,
    ChainSettings,
    FreeEnergySettings,
    HmcSettings,
    SampleSettings,
    TrainSettings,
)
from scorefield.specs.theory import Theory

Iteration = Training | SamplingRun | HmcRun | Integration
OnBatch = Callable[[Batch], None]
_SECONDS_BETWEEN_REPORTS = 0.25
_ANALYSIS_BYTES = 200
"""For each configuration: the series of a few observables at once, and their transforms."""


def train(
    theory: Theory,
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
    **recipe: Any,
) -> Model:
    """Train a diffusion sampler, and save it to `out` if that is given.

    `recipe` takes `preset`, `network`, `target` and the other fields of `Recipe`. Only a `d-` target needs `ensemble`.
    `init` is a model to start from, best of a smaller lattice or a nearby κ.
    """
    settings = TrainSettings(theory=theory, updates=updates, max_seconds=max_seconds, seed=seed, **recipe)
    start = initial_model(init)
    check_not_input([out], *inputs_to_keep(settings, ensemble, start))
    training = Training(settings, resolve_device(device), None if ensemble is None else Path(ensemble), start)
    with threads_for(training.sites_per_update), ExitStack() as stack:
        file = None if out is None else stack.enter_context(atomic_path(out, overwrite))
        report = _reporter(training, on_progress)
        while not training.done:
            training.advance()
            report()
        model = training.finish()
        if file:
            file.write_bytes(model.to_bytes())
    return model


def initial_model(init: Model | FilePath | None) -> Model | None:
    return init if init is None or isinstance(init, Model) else load_model(init, "cpu")


def inputs_to_keep(settings: TrainSettings, ensemble: FilePath | None, init: Model | None) -> list[FilePath | None]:
    """The files that a training must not replace. A model of the same theory may be, as the new one is no worse."""
    return [ensemble, init.path if init and not init.theory.matches(settings.theory) else None]


def sample(
    model: Model,
    samples: int = DEFAULT_SAMPLES,
    *,
    weights: Weights | None = None,
    steps: int | None = None,
    solver: Solver | None = None,
    grid: Grid | None = None,
    schedule: ScheduleName | None = None,
    eta: float | None = None,
    seed: int | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Draw weighted configurations on the model's device. Fields go to `out` and `on_batch`, or are dropped."""
    settings = SampleSettings(
        samples=samples, weights=weights, steps=steps, solver=solver, grid=grid, schedule=schedule, eta=eta, seed=seed
    )
    check_not_input([out], model.path)
    return _collect(SamplingRun(model, settings), out, overwrite, on_progress, on_batch)


def run_hmc(
    theory: Theory,
    samples: int = DEFAULT_SAMPLES,
    *,
    plain: bool = False,
    chains: int | None = None,
    thinning: int | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Make a reference ensemble by self-tuning HMC. Fields go to `out` and `on_batch`, or are dropped."""
    settings = HmcSettings(theory=theory, samples=samples, plain=plain, chains=chains, thinning=thinning, seed=seed)
    return _collect(HmcRun(settings, resolve_device(device)), out, overwrite, on_progress, on_batch)


def run_chain(
    model: Model,
    samples: int = DEFAULT_SAMPLES,
    *,
    hmc: bool = True,
    chains: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Make unweighted configurations by independence Metropolis on a model's draws, by default in turn with HMC."""
    settings = ChainSettings(samples=samples, hmc=hmc, chains=chains, steps=steps, seed=seed)
    check_not_input([out], model.path)
    return _collect(MetropolisRun(model, settings), out, overwrite, on_progress, on_batch)


def free_energy(
    theory: Theory,
    error: float = DEFAULT_ERROR,
    *,
    seed: int | None = None,
    device: Device = None,
    on_progress: OnProgress | None = None,
) -> Estimate:
    """The free energy density by thermodynamic integration from κ = 0, refined until its error is below `error`."""
    integration = Integration(FreeEnergySettings(theory=theory, error=error, seed=seed), resolve_device(device))
    report = _reporter(integration, on_progress)
    while not integration.done:
        integration.advance()
        report()
    return integration.finish()


def empty_summary(run: SamplingRun | HmcRun) -> Records:
    """Room for the measurements of all of a run's configurations, which stay in memory for their analysis."""
    dtype, work = summary_dtype(run.theory.shape), f"measuring {run.samples:,} configurations"
    check_fits(run.samples * (dtype.itemsize + _ANALYSIS_BYTES), resolve_device("cpu"), work, "take fewer samples")
    return np.empty(run.samples, dtype)


def _collect(
    run: SamplingRun | HmcRun,
    out: FilePath | None,
    overwrite: bool,
    on_progress: OnProgress | None,
    on_batch: OnBatch | None,
) -> Ensemble:
    summary, stored = empty_summary(run), 0
    with ExitStack() as stack:
        file = None if out is None else stack.enter_context(write_ensemble(out, run.theory, run.samples, overwrite))
        report = _reporter(run, on_progress)
        while not run.done:
            if batch := run.advance():
                summary[stored : stored + len(batch)] = batch.summary
                stored += len(batch)
                if file:
                    file.append(batch.fields)
                if on_batch:
                    on_batch(batch)
            report()
        if file:
            file.finish(run.header, summary)
    return Ensemble(run.header, summary, None if out is None else Path(out))


def _reporter(iteration: Iteration, on_progress: OnProgress | None) -> Callable[[], None]:
    """A function to call after every step, which reports the first, the last, and a few each second between."""
    due = 0.0

    def report() -> None:
        nonlocal due
        if on_progress and (iteration.done or time.monotonic() >= due):
            on_progress(iteration.progress)
            due = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    return report
