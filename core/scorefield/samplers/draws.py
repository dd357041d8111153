"""Weighted draws from any Proposal, as a Run."""

import math
import time

import numpy as np
import torch

from scorefield.ensemble import Batch
from scorefield.runtime import State, batches_at_once, derive_seed, full_precision, map_batches
from scorefield.samplers.batches import weighted_batch
from scorefield.samplers.proposal import Proposal
from scorefield.specs.records import EnsembleHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import Sized

_NUMBERS_PER_BLOCK = 2**14


def noise_for(name: str, seed: int, start: int, stop: int, purpose: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Standard normal noise (stop − start, *shape) for those draws from the proposal of that name.

    Each fixed block of draws has a generator of its own, so that a draw's noise depends on the proposal, the seed and
    its index, and not on the batch, the device or the length of the run.
    """
    key, size = derive_seed(derive_seed(seed, name), purpose), max(1, _NUMBERS_PER_BLOCK // math.prod(shape))
    blocks = [
        np.random.default_rng([key, block]).standard_normal((size, *shape), dtype=np.float32)
        for block in range(start // size, (stop - 1) // size + 1)
    ]
    return torch.from_numpy(np.concatenate(blocks)[start % size :][: stop - start])


class DrawRun:
    """Each step draws, weighs and measures one batch in each thread."""

    def __init__(self, proposal: Proposal, settings: Sized) -> None:
        self.theory, self.samples = proposal.theory, settings.samples
        self._proposal, self._seed = proposal, settings.seed
        self._stored, self._seconds = 0, 0.0

    @property
    def done(self) -> bool:
        return self._stored == self.samples

    @property
    def progress(self) -> Progress:
        return Progress(stage="sampling", completed=self._stored, total=self.samples)

    @full_precision()
    def advance(self) -> Batch:
        started, size, device = time.perf_counter(), self._proposal.batch_size, self._proposal.device
        starts = range(self._stored, stop := min(self._stored + size * batches_at_once(device), self.samples), size)
        self._proposal.prepare()
        parts = map_batches(lambda start: self._draw(start, min(start + size, stop)), starts, device)
        batch = Batch(np.concatenate([part.fields for part in parts]), np.concatenate([part.summary for part in parts]))
        self._stored = stop
        self._seconds += time.perf_counter() - started
        return batch

    def extend(self, samples: int) -> None:
        """Go on to that many draws."""
        self.samples = samples

    def state(self) -> State:
        return {"counts": [self._stored, self._seconds], "proposal": self._proposal.state()}

    def restore(self, state: State) -> None:
        self._stored, self._seconds = state["counts"]
        self._proposal.restore(state["proposal"])

    def finish(self) -> EnsembleHeader:
        return EnsembleHeader(theory=self.theory, seed=self._seed, sampler=self._proposal.record(self._seconds))

    def _draw(self, start: int, stop: int) -> Batch:
        def noise(purpose: str, shape: tuple[int, ...]) -> torch.Tensor:
            return noise_for(self._proposal.name, self._seed, start, stop, purpose, shape).to(self._proposal.device)

        return weighted_batch(self.theory, *self._proposal.draw_with_controls(noise))
