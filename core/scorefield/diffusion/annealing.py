"""How long training lasts, and its learning rate on the way.

The rate is constant for the first half of the updates and falls linearly to zero over the second. So the length
can stay open until half way, and a model is fully annealed whatever ends its training.
"""

import math

from scorefield.specs.records import StoppedBy
from scorefield.specs.settings import TrainSettings

TARGET_ESS = 0.999
MAX_DEFAULT_UPDATES = 2400
_RAMP_UPDATES = 50
_FEWEST_FOR_TARGET = 100
_SHARE_OF_BUDGET = 0.9
"""The rest of `max_seconds` is a margin for a second half that runs slower than the first."""


def _peak_rate(settings: TrainSettings) -> float:
    """On the smallest lattices the UNet finds the magnetization early, and then gains from less noise."""
    return 2e-3 if settings.network == "unet" and settings.theory.volume <= 16 else 4e-3


def _cap(settings: TrainSettings) -> int:
    """The UNet starts from nothing, and needs more rounds to find a larger lattice's magnetization."""
    if settings.network == "spectral":
        return MAX_DEFAULT_UPDATES
    return min(24_000, max(5000, 2000 * round(math.sqrt(settings.theory.volume) - 2)))


class Annealing:
    """The count of updates, and their total once that is fixed."""

    def __init__(self, settings: TrainSettings) -> None:
        self.completed = 0
        self.total = settings.updates
        self.stopped_by: StoppedBy = "updates"
        self._max_seconds = settings.max_seconds
        self._peak_rate, self._cap = settings.learning_rate or _peak_rate(settings), _cap(settings)

    @property
    def done(self) -> bool:
        return self.completed == self.total

    @property
    def learning_rate(self) -> float:
        rising = min(1.0, (self.completed + 1) / _RAMP_UPDATES)
        falling = 1.0 if self.total is None else min(1.0, 2 * (self.total - self.completed) / self.total)
        return self._peak_rate * rising * falling

    def count_update(self, ess: float, seconds_if_half_way: float) -> None:
        """Count one update, and decide whether it was the middle one.

        Args:
            ess: The latest ESS of the model's own draws.
            seconds_if_half_way: What all of training would take if this update were the middle one.
        """
        self.completed += 1
        if self.total is not None:
            return
        if self._max_seconds is not None:
            if seconds_if_half_way >= _SHARE_OF_BUDGET * self._max_seconds:
                self.total, self.stopped_by = 2 * self.completed, "max_seconds"
        elif ess >= TARGET_ESS and self.completed >= _FEWEST_FOR_TARGET:
            self.total, self.stopped_by = 2 * self.completed, "target"
        elif 2 * self.completed >= self._cap:
            self.total, self.stopped_by = 2 * self.completed, "cap"

    def expected_total(self, seconds_if_half_way: float) -> int:
        """The total, or the best guess at it."""
        if self.total is not None:
            return self.total
        if self._max_seconds is None or not self.completed:
            return self._cap
        return round(2 * self.completed * _SHARE_OF_BUDGET * self._max_seconds / seconds_if_half_way)
