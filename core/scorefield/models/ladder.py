"""Training that climbs to a large lattice by way of smaller ones, where an update costs far less."""

import math
import time
from pathlib import Path

import numpy as np
import torch
from scipy.fft import next_fast_len

from scorefield.actions.registry import learned_action
from scorefield.errors import InputError
from scorefield.models.cost import update_seconds
from scorefield.models.learning_rate import SHARE_OF_BUDGET
from scorefield.models.model import Model
from scorefield.models.score import Diffusion
from scorefield.models.training import DrawsNeeded, Training, checked_settings
from scorefield.runtime import State, derive_seed
from scorefield.specs.records import ModelHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_MOST_SITES_AT_FIRST = 512
_LONGEST_AT_FIRST, _SMALLEST_EXTENT = 64, 4
_DEFAULT_SECONDS, _UPDATES, _MOST_DOUBLINGS = 51, (200, 800), 3
"""With no time given, the rungs have what this buys, within these bounds for the highest. With an error to reach it has
at most half as many, as the last rung decides how good the model must be."""
_FEWEST_UPDATES = 100
"""A ladder whose first rung is shorter would not pay for the judging of its models."""
_AMPLE_UPDATES = 1000
"""The fine levels need many updates, on a lattice of any size."""
_UPDATES_TO_SETTLE, _MOST_TO_SETTLE = 50, 0.7
"""The coarse levels need about so many on the last lattice, for which it may take up to this share of the time."""
_FIRST_SLOWNESS = 2.0
"""What an update is taken to cost over its `update_seconds`, until a rung has shown that."""
_SHORTEST_RUNG = 6


def rungs(shape: tuple[int, ...], smallest: int = 0) -> list[tuple[int, ...]]:
    """The shapes before that one, each with about half the extents of the next, and with over `smallest` sites."""
    lower = tuple(min(extent, max(_SMALLEST_EXTENT, next_fast_len(-(-extent // 2)))) for extent in shape)
    is_small = math.prod(shape) <= _MOST_SITES_AT_FIRST and max(shape) <= _LONGEST_AT_FIRST
    if is_small or math.prod(lower) <= smallest:
        return []
    return [*rungs(lower, smallest), lower]


def time_shares(costs: list[float], seconds: float) -> list[float]:
    """How the lattices whose updates have those costs share so many seconds. The last is the one that is wanted.

    Each has twice the time of the one before, while the whole time would buy it ample updates. From there on the
    shares fall, as an update of a large lattice teaches the fine levels little more than one of a small lattice does.
    """
    weights = np.array([2**rung * min(1, seconds / cost / _AMPLE_UPDATES) for rung, cost in enumerate(costs)])
    last = max(weights[-1] / weights.sum(), min(_UPDATES_TO_SETTLE * costs[-1] / seconds, _MOST_TO_SETTLE))
    return [*((1 - last) * weights[:-1] / weights[:-1].sum()).tolist(), last]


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
        is_direct = (
            ensemble
            or not (settings.polish and settings.theory.is_resizable)
            or (init and init.theory.matches(settings.theory))
        )
        is_a_rung = init and init.diffusion.flow and init.diffusion.architecture.variable == settings.variable
        smallest = init.theory.volume if init and is_a_rung else 0
        self._settings, self._shapes = settings, [] if is_direct else rungs(settings.theory.shape, smallest)
        self._updates = self._planned_updates()
        """Of each rung. Where a time is given they are chosen one by one, by how long the rung before has taken."""
        if not self._updates:
            self._shapes = []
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
            each, rung = self._training.seconds_per_update, self._rung + 1
            model = self._training.finish()
            if len(self._updates) == rung < len(self._shapes):
                slowness = each / update_seconds(model.theory.shape, self._settings.variable)
                self._updates.append(self._affordable_updates(rung, model.training.seconds, slowness))
            self._climb_to(rung, model, model.training.seconds)
        self._training.advance()

    def state(self) -> State:
        below = self._below if self._rung else None
        model = below and [below.header.model_dump_json(), below.diffusion.state_dict()]
        return {"updates": self._updates, "rung": self._rung, "below": model, "training": self._training.state()}

    def restore(self, state: State) -> None:
        self._updates = list(state["updates"])
        if state["rung"]:
            header, weights = ModelHeader.model_validate_json(state["below"][0]), state["below"][1]
            action = learned_action(header.theory, self._device, header.architecture.variable)
            self._climb_to(
                state["rung"], Model(header, Diffusion.from_weights(action, header.architecture, weights)), 0
            )
        self._training.restore(state["training"])

    def finish(self) -> Model:
        model = self._training.finish()
        recipe = model.training.recipe.model_copy(update={"ladder_updates": tuple(self._updates) or 0})
        record = model.training.model_copy(update={"init": self._init and self._init.theory, "recipe": recipe})
        return Model(model.header.model_copy(update={"training": record}), model.diffusion)

    def _planned_updates(self) -> list[int]:
        """As far as they are known at the start. Without any there is no ladder."""
        settings, shapes, given = self._settings, self._shapes, self._settings.ladder_updates
        if not shapes or given == 0:
            return []
        if isinstance(given, tuple):
            if len(given) != len(shapes):
                names = ", ".join("×".join(map(str, shape)) for shape in shapes)
                raise InputError(f"ladder_updates needs one number, or one for each of the rungs: {names}")
            return list(given)
        factors = [2 ** min(below, _MOST_DOUBLINGS) for below in reversed(range(len(shapes)))]
        if given:
            return [given * factor for factor in factors]
        if settings.max_seconds:
            updates = [self._affordable_updates(0, 0, _FIRST_SLOWNESS)]
        else:
            most = min(_UPDATES[1] // (2 if self._draws_needed else 1), settings.updates or _UPDATES[1])
            cost = np.dot([update_seconds(each, settings.variable) for each in shapes], factors)
            updates = [min(max(_UPDATES[0], int(_DEFAULT_SECONDS / cost)), most) * factor for factor in factors]
        return updates if updates[0] >= _FEWEST_UPDATES else []

    def _affordable_updates(self, rung: int, spent: float, slowness: float) -> int:
        """What its share of the time that is left buys, if updates cost so many times their `update_seconds`."""
        settings, seconds = self._settings, self._settings.max_seconds
        assert seconds
        costs = [slowness * update_seconds(each, settings.variable) for each in (*self._shapes, settings.theory.shape)]
        own, *later = time_shares(costs, seconds)[rung:]
        return max(_SHORTEST_RUNG, int((SHARE_OF_BUDGET * seconds - spent) * own / (own + sum(later)) / costs[rung]))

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
