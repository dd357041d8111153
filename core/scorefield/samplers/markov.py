"""Markov chains as a Run: warm-up, and then batches of configurations."""

import time
from typing import Literal, Protocol

from torch import Tensor

from scorefield.actions.base import Action
from scorefield.ensemble import Batch
from scorefield.runtime import State, full_precision, threads_for
from scorefield.samplers.batches import chain_batch
from scorefield.specs.records import EnsembleHeader, SamplerRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import Sized


class MarkovSampler(Protocol):
    """A batch of chains, and the way in which they are tuned and moved."""

    action: Action

    @property
    def chain_count(self) -> int: ...

    @property
    def modes(self) -> Tensor:
        """The modes of each chain's present configuration, (chains, *shape)."""

    @property
    def warm_up_steps(self) -> int | None:
        """How many steps warm-up has taken so far, or None once it is over."""

    def step(self) -> bool:
        """Move every chain once, and say whether the configurations are due to be stored. In warm-up they never are."""

    def record(self, seconds: float, warmup_seconds: float) -> SamplerRecord:
        """What an ensemble's file says of how its chains were run."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class MarkovRun:
    """Configurations come interleaved: one from each chain in turn."""

    def __init__(self, sampler: MarkovSampler, settings: Sized, stage: Literal["hmc", "chain"]) -> None:
        self.sampler, self.theory, self.samples = sampler, sampler.action.theory, settings.samples
        self._seed, self._stage = settings.seed, stage
        self._stored, self._seconds, self._warmup_seconds = 0, 0.0, 0.0

    @property
    def done(self) -> bool:
        return self._stored == self.samples

    @property
    def progress(self) -> Progress:
        if (steps := self.sampler.warm_up_steps) is not None:
            return Progress(stage="warm-up", completed=steps)
        return Progress(stage=self._stage, completed=self._stored, total=self.samples)

    @full_precision()
    def advance(self) -> Batch | None:
        started, is_warming_up = time.perf_counter(), self.sampler.warm_up_steps is not None
        batch = self._store() if self.sampler.step() else None
        self._seconds += time.perf_counter() - started
        if is_warming_up:
            self._warmup_seconds = self._seconds
        return batch

    def extend(self, samples: int) -> None:
        """Go on to nearly that many configurations, the same number in each chain, and at least one more."""
        self.samples = max(samples - samples % self.sampler.chain_count, self._stored + self.sampler.chain_count)

    def state(self) -> State:
        return {"sampler": self.sampler.state(), "counts": [self._stored, self._seconds, self._warmup_seconds]}

    def restore(self, state: State) -> None:
        self.sampler.restore(state["sampler"])
        self._stored, self._seconds, self._warmup_seconds = state["counts"]

    def finish(self) -> EnsembleHeader:
        record = self.sampler.record(self._seconds, self._warmup_seconds)
        return EnsembleHeader(theory=self.theory, seed=self._seed, sampler=record)

    def _store(self) -> Batch:
        with threads_for(1):  # torch's other threads would go on spinning, on the cores that are needed next
            fields = self.sampler.action.fields_of(self.sampler.modes[: self.samples - self._stored])
        self._stored += len(fields)
        return chain_batch(self.theory, fields)
