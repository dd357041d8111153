"""Weighted draws from a model, as an iteration."""

import itertools
import time
from dataclasses import asdict
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.diffusion.flow import Flow
from scorefield.diffusion.model import Model
from scorefield.diffusion.path import ReversePath
from scorefield.diffusion.step_control import Steps
from scorefield.ensemble import Batch
from scorefield.physics.batches import weighted_batch
from scorefield.runtime import State, batches_at_once, derive_seed, full_precision
from scorefield.specs.parts import Scheme
from scorefield.specs.records import WEIGHTS, DrawRecord, EnsembleHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import SampleSettings

_SITES_PER_BLOCK = 2**14


def noise_for(model: Model, seed: int, start: int, stop: int, purpose: str = "flow") -> NDArray[np.float32]:
    """Standard normal noise (stop − start, *shape) for those draws, for the flow or for another `purpose`.

    Each fixed block of draws has a generator of its own, so that a draw's noise depends on the model, the seed and
    its index, and not on the batch, the device or the length of the run.
    """
    theory, key = model.theory, derive_seed(model.noise_seed(seed), purpose)
    size = max(1, _SITES_PER_BLOCK // theory.volume)
    blocks = [
        np.random.default_rng([key, block]).standard_normal((size, *theory.shape), dtype=np.float32)
        for block in range(start // size, (stop - 1) // size + 1)
    ]
    return np.concatenate(blocks)[start % size :][: stop - start]


class SamplingRun:
    """Call `advance` until `done`."""

    def __init__(self, model: Model, settings: SampleSettings) -> None:
        self.theory, self.samples = model.theory, settings.samples
        self._model, self._settings = model, settings
        self._scheme = model.scheme(settings)
        self._stored = 0
        self._seconds = 0.0

    @cached_property
    def _steps(self) -> Steps:
        return self._model.step_control.choose(self._scheme, self.samples, self._settings.steps)

    @cached_property
    def _sampler(self) -> Flow | ReversePath:
        kind = Flow if self._scheme.mode == "ode" else ReversePath
        return kind(self._model.diffusion, self._steps.count, self._scheme)

    @property
    def _size(self) -> int:
        diffusion = self._model.diffusion
        flows = diffusion.flow_batch_size * batches_at_once(diffusion.variances.device)
        return flows if self._scheme.mode == "ode" else diffusion.batch_size

    @property
    def done(self) -> bool:
        return self._stored == self.samples

    @full_precision()
    def advance(self) -> Batch:
        """Draw and weigh a batch for each thread. The first call also chooses the number of steps."""
        started, diffusion, sampler = time.perf_counter(), self._model.diffusion, self._sampler
        start, stop = self._stored, min(self._stored + self._size, self.samples)

        def noise(*purpose: str) -> torch.Tensor:
            values = noise_for(self._model, self._settings.seed, start, stop, *purpose)
            return torch.from_numpy(values).to(diffusion.variances)

        if isinstance(sampler, Flow):
            weighed = sampler.weigh(noise())
        else:  # All solvers of the flow end at the same fields, but paths of other steps would only be correlated.
            path = f"{self._steps.count} steps of {self._scheme.model_dump_json()}"
            weighed = sampler.weigh(noise(f"{step} of {path}") for step in itertools.count())
        batch = weighted_batch(self.theory, *weighed)
        self._stored = stop
        self._seconds += time.perf_counter() - started
        return batch

    @property
    def progress(self) -> Progress:
        return Progress(stage="sampling", completed=self._stored, total=self.samples)

    def state(self) -> State:
        return {
            "stored": self._stored,
            "scheme": self._scheme.model_dump(),
            "steps": asdict(self._steps),
            "seconds": self._seconds,
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a run with the same model and settings."""
        self._stored, self._steps, self._seconds = state["stored"], Steps(**state["steps"]), state["seconds"]
        self._scheme = Scheme(**state["scheme"])  # which the steps were chosen for, whatever the default is by now

    @property
    def header(self) -> EnsembleHeader:
        """How the ensemble was made, once the run is done."""
        steps = self._steps
        record = DrawRecord(
            model=self._model.fingerprint,
            weights=WEIGHTS[self._scheme.mode],
            **self._scheme.model_dump(exclude={"mode"}),
            steps=steps.count,
            log_weight_bias=steps.bias,
            converged=steps.converged,
            seconds=self._seconds,
        )
        return EnsembleHeader(theory=self.theory, seed=self._settings.seed, sampler=record)
