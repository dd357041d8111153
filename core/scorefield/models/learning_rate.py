"""How long a fit lasts, and its learning rate on the way.

The rate is at its peak for the first half of the updates and falls linearly to zero over the second. So the length
can stay open until half way, and a model is fully annealed whatever ends its training.
"""

import math
from collections.abc import Callable

from scorefield.specs.records import StoppedBy

_RAMP_UPDATES = 50
_FEWEST_FOR_SUFFICIENT = 100
SHARE_OF_BUDGET = 0.9
"""The rest of `max_seconds` is a margin for a second half that runs slower than the first."""


class RateSchedule:
    """The count of updates, and their total once that is fixed.

    The total is `updates` if given; else what fits `max_seconds`; else what reaches the `sufficient` ESS half way, up
    to `cap`. In a fit that `is_bounded`, those two hold beside `max_seconds` too.
    `peak_rate` gives the rate after so many updates, before it rises over the first `ramp` and is annealed.
    """

    def __init__(
        self,
        peak_rate: Callable[[int], float],
        updates: int | None,
        max_seconds: float | None,
        cap: int,
        sufficient: float = 0.999,
        is_bounded: bool = False,
        ramp: int = _RAMP_UPDATES,
    ) -> None:
        self.completed = 0
        self.total = updates
        self.stopped_by: StoppedBy = "updates"
        self.setbacks = 0
        """How often the fit has diverged and gone back. Each time halves the rate."""
        self._peak_rate, self._max_seconds, self._ramp = peak_rate, max_seconds, ramp
        is_bounded = is_bounded or max_seconds is None
        self._cap, self._sufficient = cap if is_bounded else math.inf, sufficient if is_bounded else math.inf

    @property
    def done(self) -> bool:
        return self.completed == self.total

    @property
    def is_past_half_way(self) -> bool:
        return self.total is not None and 2 * self.completed >= self.total

    @property
    def learning_rate(self) -> float:
        rising = min(1.0, (self.completed + 1) / self._ramp)
        falling = 1.0 if self.total is None else min(1.0, 2 * (self.total - self.completed) / self.total)
        return self._peak_rate(self.completed) * rising * falling * 0.5**self.setbacks

    def count_update(self, ess: float, seconds_if_half_way: float, is_enough: bool = False, effort: float = 1) -> None:
        """Count one update, and decide whether it was the middle one.

        Args:
            ess: The latest ESS of the model's own draws.
            seconds_if_half_way: What all of training would take if this update were the middle one.
            is_enough: Whether the caller wants no better model.
            effort: How many of the cap's updates each one so far counts for.
        """
        self.completed += 1
        if self.total is not None:
            return
        if 2 * self.completed * effort >= self._cap:
            self.total, self.stopped_by = min(2 * self.completed, int(self._cap)), "cap"
        elif self._max_seconds is not None and seconds_if_half_way >= SHARE_OF_BUDGET * self._max_seconds:
            self.total, self.stopped_by = 2 * self.completed, "max_seconds"
        elif is_enough or (ess >= self._sufficient and self.completed >= _FEWEST_FOR_SUFFICIENT):
            self.total, self.stopped_by = 2 * self.completed, "target"

    def expected_total(self, seconds_before: float, seconds_if_half_way: float) -> int:
        """The total, or the best guess at it. `seconds_before` went to earlier fits."""
        if self.total is not None:
            return self.total
        if self._max_seconds is None:
            return int(self._cap)
        if not self.completed:
            return 0
        share = (SHARE_OF_BUDGET * self._max_seconds - seconds_before) / (seconds_if_half_way - seconds_before)
        return round(min(self._cap, 2 * self.completed * max(1, share)))
