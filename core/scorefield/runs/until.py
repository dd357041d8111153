"""Sampling until some errors are reached."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from scorefield.analysis.estimates import estimate
from scorefield.ensemble import Batch, Ensemble, Records, summary_dtype
from scorefield.errors import InputError
from scorefield.memory import available_bytes
from scorefield.runs.driver import bytes_in_memory
from scorefield.runtime import State, derive_seed
from scorefield.samplers.draws import DrawRun
from scorefield.samplers.markov import MarkovRun
from scorefield.specs.records import DrawRecord, EnsembleHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import DEFAULT_SAMPLES, Observable, Targeted

Goals = Mapping[Observable, float]

_FIRST_SHARE, _LONGEST_FIRST = 0.6, 8
"""The first stretch is this share of what the pilot expects, and at most so many pilots. An error falls faster than
1/√N at first, as more controls are fitted, so small samples expect too much."""
_OVERESTIMATE = 10
_MARGIN = 1.03
_MOST_GROWTH = 4
"""Bounds a stretch, as one outlier can inflate an error. It also bounds what is spent on passing the checks."""
_NEAR = 1.5
"""With controls, one draw from a tail can be most of an error, and its part falls as 1/N. So where more than this
many times the draws seem needed, a stretch goes only as far as that would ask."""
_LARGEST_BIAS = 0.9
"""An error is out of reach if the integrator and rounding take more than this share of it."""


class Review(NamedTuple):
    """What an ensemble says of some goals."""

    needed: float
    """How many configurations would reach them, as far as they have an error yet and the bias allows."""
    without_bias: float
    """The same if the integrator and rounding left no bias."""
    is_reached: bool
    is_sound: bool
    """Whether it passes all checks, and gives every observable that is asked for."""


def review(ensemble: Ensemble, goals: Goals) -> Review:
    """An error² is bias² + variance/N. The bias shows in an estimate that is told of none."""
    found = unbiased = estimate(ensemble, with_curves=False)
    errors = {name: found.numbers[name].error for name in goals if name in found.numbers}
    is_sound = found.reliable and len(errors) == len(goals)
    is_reached = len(errors) == len(goals) and all(errors[name] <= goals[name] for name in goals)
    if isinstance(record := ensemble.header.sampler, DrawRecord) and record.log_weight_bias and not is_reached:
        record = record.model_copy(update={"log_weight_bias": 0.0, "observable_bias": 0.0})
        unbiased = estimate(
            replace(ensemble, header=ensemble.header.model_copy(update={"sampler": record})), with_curves=False
        )
    needed = without_bias = 0.0
    for name, error in errors.items():
        statistical, goal = min(unbiased.numbers.get(name, found.numbers[name]).error, error), goals[name]
        without_bias = max(without_bias, ratio := min(statistical / goal, 1e100) ** 2)
        if (bias := math.sqrt(error**2 - statistical**2) / goal) <= _LARGEST_BIAS:
            needed = max(needed, ratio / (1 - bias**2))
    return Review(needed * len(ensemble), without_bias * len(ensemble), is_reached, is_sound)


def check_reachable(needed: float, most: int, condition: str = "") -> None:
    if needed > _OVERESTIMATE * most:
        raise InputError(
            f"until: {condition}that takes about {needed:.1g} configurations, and the limit or the room here is "
            f"{most:,}: ask for a larger error, or use a better model"
        )


class Until:
    """A pilot, whose configurations are dropped, tells for how many the run should tune its steps or chains.

    That run then grows by stretches, until its estimate has the errors and passes the checks, or cannot.
    """

    def __init__(
        self, start: Callable[[int, int], DrawRun | MarkovRun], settings: Targeted, pilot: int, most: int
    ) -> None:
        """`start` makes a run for so many configurations and a seed. There is room for `most` of them."""
        if pilot > most:
            raise InputError(f"until: that takes at least {pilot:,} configurations, and the limit or room is {most:,}")
        self._start, self._goals, self._seed, self._pilot = start, settings.until, settings.seed, pilot
        self._run = start(self._pilot, derive_seed(settings.seed, "pilot"))
        self.theory, self._summaries = self._run.theory, list[Records]()
        settings.check_goals(self.theory)
        in_memory = bytes_in_memory(self.theory) + 2 * summary_dtype(self.theory).itemsize
        self._most = min(most, available_bytes(torch.device("cpu")) // in_memory)
        self._expected: int | None = None
        """The size that the run is tuned for; None during the pilot."""
        self._is_reached: bool | None = None
        """None until the run is over."""

    @property
    def samples(self) -> int:
        return self._run.samples if self._expected else 0

    @property
    def done(self) -> bool:
        return self._is_reached is not None

    @property
    def progress(self) -> Progress:
        return self._run.progress if self._expected else self._run.progress.model_copy(update={"stage": "pilot"})

    def advance(self) -> Batch | None:
        if self._run.done:
            self._plan(review(Ensemble(self._run.finish(), np.concatenate(self._summaries)), self._goals))
            return None
        if batch := self._run.advance():
            self._summaries.append(batch.summary)
        return batch if self._expected else None

    def state(self) -> State:
        pilot = b"" if self._expected else b"".join(each.tobytes() for each in self._summaries)
        return {
            "run": self._run.state(),
            "plan": [self._expected, self._run.samples, self._is_reached],
            "pilot": torch.from_numpy(np.frombuffer(pilot, np.uint8).copy()),
        }

    def restore(self, state: State) -> None:
        self._expected, samples, self._is_reached = state["plan"]
        if self._expected:
            self._run = self._start(self._expected, self._seed)
        self._run.restore(state["run"])
        self._run.samples = samples
        self._summaries = [np.frombuffer(state["pilot"].numpy(force=True).tobytes(), summary_dtype(self.theory))]

    def recall(self, batches: Iterable[Batch]) -> None:
        self._summaries += [batch.summary.copy() for batch in batches]

    def finish(self) -> EnsembleHeader:
        header = self._run.finish()
        return header.model_copy(
            update={"sampler": header.sampler.model_copy(update={"error_reached": self._is_reached})}
        )

    def _plan(self, found: Review) -> None:
        if not self._expected:
            check_reachable(found.without_bias, self._most)
            self._expected = min(max(self._pilot, math.ceil(found.without_bias)), self._most)
            self._run, self._summaries = self._start(self._expected, self._seed), []
            first = min(math.ceil(_FIRST_SHARE * self._expected), _LONGEST_FIRST * self._pilot)
            self._run.extend(max(self._pilot, first))
            return
        size, needed = self._run.samples, _MARGIN * found.needed
        if needed > _NEAR * size and self._run.finish().has_controls:
            needed = math.sqrt(needed * size)
        wanted = min(needed, _MOST_GROWTH * size) if size < found.needed < _MOST_GROWTH * self._most else 0
        if not found.is_sound and size < _MOST_GROWTH * max(self._expected, DEFAULT_SAMPLES):
            wanted = max(wanted, 2 * size)
        if (wanted := min(math.ceil(wanted), self._most)) > size:
            self._run.extend(wanted)
        if not size < self._run.samples <= self._most:
            self._run.samples, self._is_reached = size, found.is_reached
