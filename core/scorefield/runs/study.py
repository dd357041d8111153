"""A study: one theory by both samplers, each as a check on the other."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scorefield.analysis import plots
from scorefield.analysis.estimates import compare
from scorefield.ensemble import Floats
from scorefield.errors import InputError, NumericalError, validating
from scorefield.files.ensemble_file import read_configurations
from scorefield.models.model import Model
from scorefield.runs.plans import Host, Plan
from scorefield.specs.results import Progress, Study
from scorefield.specs.settings import StudySettings
from scorefield.theories.base import LatticeTheory


class StudyPlan(Plan[StudySettings, Study]):
    """A study's steps are the training, the draws and the chains."""

    result_files = (
        "study.json",
        "training.png",
        "configurations.png",
        "histograms.png",
        "two-point.png",
        "observables.png",
    )

    def conclude(self, host: Host) -> Study:
        training, drawing, running = self.steps
        size, first = probe_size(self.settings.theory), list[NDArray[np.float32]]()
        model, draws = host.product(training), host.product(drawing)
        chains = host.product(running, lambda batch: first.extend(batch.fields[: size - len(first)]))
        host.report(Progress(stage="analysis"))
        probe = read_configurations(chains, stop=size)["field"].copy() if chains.path else np.stack(first)
        estimates = host.estimate(drawing, draws), host.estimate(running, chains)
        found = compare(*estimates, finite_log_weights(model, probe))
        return found.part(Study, training=model.training, diffusion=found.draws)

    def illustrate(self, result: Study, host: Host) -> Iterator[bytes]:
        fields = {step.name: read_configurations(host.product(step), stop=4)["field"] for step in self.steps[1:]}
        yield plots.as_png(plots.plot_training(result, host.product(self.steps[0]).header.history))
        yield plots.as_png(plots.plot_configurations(result, fields))
        for plot in (plots.plot_histograms, plots.plot_two_point, plots.plot_observables):
            yield plots.as_png(plot(result))

    @classmethod
    def continuing(cls, settings: StudySettings, earlier: Path) -> StudySettings:
        """The files of its steps show whether the settings are the same, so they must be there."""
        if not all(earlier.with_name(name).exists() for name in ("model.safetensors", "diffusion.h5", "hmc.h5")):
            raise InputError(
                f"{earlier} already exists without all its files: choose another folder, or ask to overwrite it"
            )
        with validating(f"{earlier} is not a study"):
            return settings.with_default_seed(Study.model_validate_json(earlier.read_bytes()).training.seed)


def probe_size(theory: LatticeTheory) -> int:
    """How many of HMC's configurations a sampler is asked to weigh."""
    return min(2000, max(16, 2**20 // theory.field_size))


def finite_log_weights(model: Model, fields: NDArray[np.float32]) -> Floats | None:
    """ln w of configurations of the theory (N, *shape); None if the model gives any of them no density."""
    try:
        log_weights = model.log_weights(fields)
    except NumericalError:
        return None
    return log_weights if np.isfinite(log_weights).all() else None
