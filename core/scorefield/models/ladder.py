"""Training that climbs to a large lattice by way of smaller ones, where an update costs far less."""

import math
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len

from scorefield.actions.registry import learned_action
from scorefield.models.cost import update_seconds
from scorefield.models.model import Model
from scorefield.models.polishing import Polishing, level_sizes
from scorefield.models.score import Diffusion, architecture_for
from scorefield.models.training import DrawsNeeded, Training, checked_settings
from scorefield.runtime import State, derive_seed, full_precision, seeded_generator, threads_for
from scorefield.specs.records import ModelHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_MOST_SITES_AT_FIRST = 512
_LONGEST_AT_FIRST, _SMALLEST_EXTENT = 64, 4
_DEFAULT_SECONDS, _UPDATES = 170, (200, 800)
"""With no time given, the highest rung has what this buys, within these bounds. With an error to reach it has at most
half as many, as the last rung decides how good the model must be."""
_FEWEST_UPDATES = 100
"""A ladder whose longest rung is shorter would not pay for the judging of its models."""
_SHARE_OF_TIME = 0.3
_MOST_DOUBLINGS = 3
_MOST_SITES_TO_TIME, _TIMINGS = 64**2, 3


def rungs(shape: tuple[int, ...], smallest: int = 0) -> list[tuple[int, ...]]:
    """The shapes before that one, each with about half the extents of the next, and with over `smallest` sites."""
    lower = tuple(min(extent, max(_SMALLEST_EXTENT, next_fast_len(-(-extent // 2)))) for extent in shape)
    is_small = math.prod(shape) <= _MOST_SITES_AT_FIRST and max(shape) <= _LONGEST_AT_FIRST
    if is_small or math.prod(lower) <= smallest:
        return []
    return [*rungs(lower, smallest), lower]


def _factors(count: int) -> list[int]:
    """The updates of so many rungs over those of the highest. What a low one learns cheaply serves all above it."""
    return [2 ** min(below, _MOST_DOUBLINGS) for below in reversed(range(count))]


@full_precision()
def _slowness(settings: TrainSettings, shape: tuple[int, ...], device: torch.device) -> float:
    """What an update on that lattice takes here and now, over its `update_seconds`, but at least 1."""
    settings = settings.model_copy(update={"theory": settings.theory.model_copy(update={"shape": shape})})
    action = learned_action(settings.theory, device, settings.variable or "field")
    model = Diffusion(action, architecture_for(action, settings), torch.Generator())
    model.add_levels(level_sizes(settings), torch.Generator())
    rehearse = Polishing(model, settings, seeded_generator(0, "rehearsal", device)).rehearse
    with threads_for(math.prod(shape)):
        seconds = min(timeit.repeat(rehearse, number=1, repeat=_TIMINGS))
    return max(1, seconds / update_seconds(shape, settings.variable))


class Ladder:
    """A `Training` on each rung starts from the model of the one before. The last is that of the `settings`."""

    def __init__(
        self,
        settings: TrainSettings,
        device: torch.device,
        ensemble: Path | None = None,
        init: Model | None = None,
        draws_needed: DrawsNeeded | None = None,
    ) -> None:
        started, settings = time.perf_counter(), checked_settings(settings, device, ensemble, init)
        self._device, self._ensemble, self._init, self._draws_needed = device, ensemble, init, draws_needed
        is_direct = ensemble or not settings.polish or (init and init.theory.matches(settings.theory))
        is_a_rung = init and init.diffusion.flow and init.diffusion.architecture.variable == settings.variable
        smallest = init.theory.volume if init and is_a_rung else 0
        self._settings, self._lower = settings, [] if is_direct else rungs(settings.theory.shape, smallest)
        self._plan(self._highest_updates() if settings.ladder_updates is None else settings.ladder_updates)
        self._climb_to(0, init, time.perf_counter() - started)

    @property
    def done(self) -> bool:
        return self._rung == len(self._shapes) and self._training.done

    @property
    def progress(self) -> Progress:
        """The updates of all rungs are counted. The total is not known before the last, unless it was given."""
        own, below = self._training.progress, sum(self._updates)
        total = own.total if self._rung == len(self._shapes) else self._settings.updates
        counts = {"completed": own.completed + sum(self._updates[: self._rung]), "total": total and below + total}
        return own.model_copy(update=counts)

    def advance(self) -> None:
        if self._training.done:
            model = self._training.finish()
            self._climb_to(self._rung + 1, model, model.training.seconds)
        self._training.advance()

    def state(self) -> State:
        below = self._below if self._rung else None
        model = below and [below.header.model_dump_json(), below.diffusion.state_dict()]
        updates = self._settings.ladder_updates
        return {"updates": updates, "rung": self._rung, "below": model, "training": self._training.state()}

    def restore(self, state: State) -> None:
        is_as_planned, below = state["updates"] == self._settings.ladder_updates, self._init
        self._plan(state["updates"])
        if state["rung"]:
            header, weights = ModelHeader.model_validate_json(state["below"][0]), state["below"][1]
            action = learned_action(header.theory, self._device, header.architecture.variable)
            below = Model(header, Diffusion.from_weights(action, header.architecture, weights))
        if state["rung"] or not is_as_planned:
            self._climb_to(state["rung"], below, 0.0)
        self._training.restore(state["training"])

    def finish(self) -> Model:
        model = self._training.finish()
        record = model.training.model_copy(update={"init": self._init and self._init.theory})
        return Model(model.header.model_copy(update={"training": record}), model.diffusion)

    def _plan(self, updates: int) -> None:
        """Give the highest rung so many updates. With none there are no rungs."""
        self._settings = self._settings.model_copy(update={"ladder_updates": updates})
        self._shapes = self._lower if updates else []
        self._updates = [updates * factor for factor in _factors(len(self._shapes))]

    def _highest_updates(self) -> int:
        """Only a given time makes them depend on the machine."""
        if not (shapes := self._lower):
            return 0
        settings, factors = self._settings, _factors(len(shapes))
        share = _SHARE_OF_TIME / np.dot([update_seconds(each, settings.variable) for each in shapes], factors)
        if settings.max_seconds:
            timed = shapes[sum(math.prod(each) <= _MOST_SITES_TO_TIME for each in shapes[1:])]
            if (updates := int(share * settings.max_seconds)) * factors[0] >= _FEWEST_UPDATES:
                updates = int(updates / _slowness(settings, timed, self._device))
        else:
            most = min(_UPDATES[1] // (2 if self._draws_needed else 1), settings.updates or _UPDATES[1])
            updates = min(max(_UPDATES[0], int(share * _DEFAULT_SECONDS)), most)
        return updates if updates * factors[0] >= _FEWEST_UPDATES else 0

    def _climb_to(self, rung: int, below: Model | None, seconds: float) -> None:
        self._rung, self._below, settings = rung, below, self._settings
        if is_lower := rung < len(self._shapes):
            theory = settings.theory.model_copy(update={"shape": self._shapes[rung]})
            own = {"theory": theory, "updates": self._updates[rung], "seed": derive_seed(settings.seed, f"rung {rung}")}
            defaults = {name: TrainSettings.model_fields[name].default for name in ("max_seconds", "score_updates")}
            settings = settings.model_copy(update=own | defaults)
        draws_needed = None if is_lower else self._draws_needed
        self._training = Training(
            settings, self._device, self._ensemble, below, draws_needed=draws_needed, spent=seconds
        )
