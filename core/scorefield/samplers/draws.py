"""Weighted draws from any Proposal, as a Run."""

import math
import time

import torch

from scorefield.ensemble import Batch
from scorefield.kernels.noise import normal_noise
from scorefield.runtime import State, batches_at_once, derive_seed, full_precision, map_batches
from scorefield.samplers.batches import weighted_batch
from scorefield.samplers.proposal import Proposal
from scorefield.specs.records import EnsembleHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import Sized


def noise_for(
    name: str,
    seed: int,
    start: int,
    stop: int,
    purpose: str,
    shape: tuple[int, ...],
    device: torch.device | str = "cpu",
) -> torch.Tensor:
    """Standard normal noise (stop − start, *shape) for those draws from the proposal of that name.

    A draw's noise depends on the proposal, the seed and its index, and not on the batch or the length of the run.
    Devices agree on it to rounding.
    """
    key, size = derive_seed(derive_seed(seed, name), purpose), math.prod(shape)
    return normal_noise(key, start * size, stop * size, torch.device(device)).view(stop - start, *shape)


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
        threads = batches_at_once(device) if self._proposal.is_thread_safe else 1
        starts = range(self._stored, stop := min(self._stored + size * threads, self.samples), size)
        self._proposal.prepare()
        parts = map_batches(lambda start: self._draw(start, min(start + size, stop)), starts, device)
        batch = Batch.joined(parts)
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
            return noise_for(self._proposal.fingerprint, self._seed, start, stop, purpose, shape, self._proposal.device)

        return weighted_batch(self.theory, *self._proposal.draw_with_controls(noise))
