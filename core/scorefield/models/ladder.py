"""Training that climbs to a large lattice by way of smaller ones, where an update costs far less."""

import math
from pathlib import Path

import torch

from scorefield.actions.registry import action_of
from scorefield.actions.symmetrised import even_form
from scorefield.models.cost import update_seconds
from scorefield.models.model import Model
from scorefield.models.score import Diffusion
from scorefield.models.training import DrawsNeeded, Training, check_training
from scorefield.runtime import State, derive_seed
from scorefield.specs.records import ModelHeader
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_MOST_SITES_AT_FIRST = 512
_SMALLEST_EXTENT = 4
_UPDATES = 1200
_UPDATES_FOR_AN_ERROR = 600
"""With an error to reach, the last rung decides how good the model must be."""
_FEWEST_UPDATES = 100
"""A shorter rung would not pay for the judging of its model."""
_SHARE_OF_TIME = 0.2


def rungs(shape: tuple[int, ...], smallest: int = 0) -> list[tuple[int, ...]]:
    """The shapes before that one, each with about half the extents of the next, and with over `smallest` sites."""
    lower = tuple(min(extent, max(_SMALLEST_EXTENT, 2 ** round(math.log2(extent / 2)))) for extent in shape)
    if math.prod(shape) <= _MOST_SITES_AT_FIRST or math.prod(lower) <= smallest:
        return []
    return [*rungs(lower, smallest), lower]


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
        check_training(settings, device, ensemble, init)
        self._device, self._ensemble, self._init, self._draws_needed = device, ensemble, init, draws_needed
        shapes = (
            [] if ensemble or not settings.polish else rungs(settings.theory.shape, init.theory.volume if init else 0)
        )
        updates = self._updates_on(shapes, settings) if settings.ladder_updates is None else settings.ladder_updates
        self._settings = settings.model_copy(update={"ladder_updates": updates})
        self._shapes, self._rung_updates = shapes if updates else [], updates
        self._climb_to(0, init, 0.0)

    @property
    def done(self) -> bool:
        return self._rung == len(self._shapes) and self._training.done

    @property
    def progress(self) -> Progress:
        """The updates of all rungs are counted. The total is not known before the last, unless it was given."""
        own, below = self._training.progress, len(self._shapes) * self._rung_updates
        total = own.total if self._rung == len(self._shapes) else self._settings.updates
        counts = {"completed": own.completed + self._rung * self._rung_updates, "total": total and below + total}
        return own.model_copy(update=counts)

    def advance(self) -> None:
        if self._training.done:
            model = self._training.finish()
            self._climb_to(self._rung + 1, model, model.training.seconds)
        self._training.advance()

    def state(self) -> State:
        below = self._below if self._rung else None
        model = below and [below.header.model_dump_json(), below.diffusion.state_dict()]
        return {"rung": self._rung, "below": model, "training": self._training.state()}

    def restore(self, state: State) -> None:
        if state["rung"]:
            header, weights = ModelHeader.model_validate_json(state["below"][0]), state["below"][1]
            action = even_form(action_of(header.theory, self._device))
            below = Model(header, Diffusion.from_weights(action, header.architecture, weights))
            self._climb_to(state["rung"], below, below.training.seconds)
        self._training.restore(state["training"])

    def finish(self) -> Model:
        model = self._training.finish()
        record = model.training.model_copy(update={"init": self._init and self._init.theory})
        return Model(model.header.model_copy(update={"training": record}), model.diffusion)

    def _updates_on(self, shapes: list[tuple[int, ...]], settings: TrainSettings) -> int:
        if not shapes:
            return 0
        updates = min(_UPDATES_FOR_AN_ERROR if self._draws_needed else _UPDATES, settings.updates or _UPDATES)
        if settings.max_seconds:
            updates = int(
                _SHARE_OF_TIME * settings.max_seconds / sum(update_seconds(math.prod(each)) for each in shapes)
            )
        return updates if updates >= _FEWEST_UPDATES else 0

    def _climb_to(self, rung: int, below: Model | None, seconds: float) -> None:
        self._rung, self._below, settings = rung, below, self._settings
        if is_lower := rung < len(self._shapes):
            theory = settings.theory.model_copy(update={"shape": self._shapes[rung]})
            own = {"theory": theory, "updates": self._rung_updates, "seed": derive_seed(settings.seed, f"rung {rung}")}
            defaults = {name: TrainSettings.model_fields[name].default for name in ("max_seconds", "score_updates")}
            settings = settings.model_copy(update=own | defaults)
        draws_needed = None if is_lower else self._draws_needed
        self._training = Training(
            settings, self._device, self._ensemble, below, draws_needed=draws_needed, spent=seconds
        )
