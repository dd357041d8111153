"""Training as a Run: score matching, and then polishing."""

import copy
import itertools
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from scorefield.actions.registry import best_variable, learned_action
from scorefield.analysis.weights import effective_share
from scorefield.errors import NumericalError
from scorefield.memory import check_fits
from scorefield.models.cost import draw_seconds, update_seconds
from scorefield.models.data import TrainingData
from scorefield.models.first_flow import start_from_model, start_from_score
from scorefield.models.fit import Fit
from scorefield.models.matching import ROUND_STEPS, ScoreMatching, matching_bytes, matching_schedule
from scorefield.models.model import Model
from scorefield.models.polishing import Polishing, level_sizes, polishing_bytes, polishing_cap
from scorefield.models.probes import fresh_log_weights, probe
from scorefield.models.score import Diffusion, architecture_for, copy_parameters
from scorefield.models.selection import Selection
from scorefield.runtime import State, full_precision, generator_state, restore_generator, seeded_generator, threads_for
from scorefield.specs.recipe import SCORE_UPDATES, Variable
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_FEWEST_DRAWS = 16
_FINAL_PATH_STEPS = 256
_FINAL_WIDTH = 1.6
_TYPICAL_STEPS = 32
"""The usual steps of a flow. An estimate may need more, but a bias in fitting the prior costs only ESS."""
_UPDATES_BETWEEN_JUDGEMENTS = 1000
_DIVERGED = 4
"""A model's KL divergence over the least so far. A healthy training at its peak rate wavers by a factor of 2 or 3."""
_MOST_SETBACKS = 20
_HISTORY_GROWTH = 1.03
"""The ratio of the updates at two points of the history, which so stays a few hundred points long."""
_MATCHING_SHARE = 1 / 3
"""The largest share of the time, or of the updates, that score matching takes before polishing."""
_FEWEST_SCORE_UPDATES, _MOST_SCORE_UPDATES = 2, 400
"""The most is not the default, so that the recorded number repeats the training."""
_MOST_SITES_TO_MATCH_AGAIN = 1024
_POINTS_OF_A_RANGE = 5
_FIRST_REVIEW, _REVIEW_GROWTH = 80, 1.25
"""The update of polishing at which the draws for an error are first counted, and the ratio to each next one."""
_GAIN_FROM_ANNEALING = 4
_DRAWS_PER_REVIEWED_UPDATE = 10

DrawsNeeded = Callable[[Model, int], float]
"""How many draws of a model would reach some errors, as judged from a given number of them."""


def checked_settings(
    settings: TrainSettings, device: torch.device, ensemble: Path | None, init: Model | None
) -> TrainSettings:
    """The settings with their variable chosen. Refuse a training whose inputs do not fit it, or the memory."""
    settings = settings.model_copy(update={"variable": settings.variable or _variable(settings, init)})
    settings.check_ensemble(given=ensemble is not None)
    if init:
        settings.check_init(init.theory, init.training.recipe)
    work = f"with {settings.channels} channels on {settings.theory.volume:,} sites"
    check_fits(matching_bytes(settings), device, f"training {work}", "use fewer channels or a smaller batch or lattice")
    if settings.polish:
        remedy = "use fewer channels or a smaller lattice, or set polish=false"
        check_fits(polishing_bytes(settings, device), device, f"polishing {work}", remedy)
    return settings


def _variable(settings: TrainSettings, init: Model | None) -> Variable:
    """A model that goes on keeps its own. A method that is not polished is chosen to see how it does on φ."""
    theory = settings.theory
    if init and init.theory.matches(theory):
        return init.diffusion.architecture.variable
    if not (settings.polish or theory.is_constrained):
        return "field"
    return best_variable(theory.at_coupling(settings.kappa[1]) if settings.kappa else theory)


class Training:
    """Each step is one update. Only a `d-` target takes an `ensemble`.

    The model is judged now and then and after each fit, and the best one is what `finish` gives; `init` competes
    too. A fit that diverges goes back to its best point. Without `select` a method is left to itself: its last model
    counts, and a divergence is an error.
    """

    def __init__(
        self,
        settings: TrainSettings,
        device: torch.device,
        ensemble: Path | None = None,
        init: Model | None = None,
        select: bool = True,
        draws_needed: DrawsNeeded | None = None,
        spent: float = 0.0,
    ) -> None:
        """With `draws_needed`, polishing ends once it costs as much as those draws will. `spent` seconds are gone."""
        started = time.perf_counter() - spent
        settings = checked_settings(settings, device, ensemble, init)
        if init and init.training.kappa not in (None, settings.kappa):
            init = init.at(float(np.clip(settings.theory.coupling_value, *init.training.kappa)))
        self._settings, self._init, self._draws_needed = settings, init, draws_needed
        self._earlier = init.diffusion if init and init.diffusion.architecture.variable == settings.variable else None
        """What `init` has learned, if that is about the same variable."""
        is_same = init and init.theory.matches(settings.theory) and init.training.kappa == settings.kappa
        self._goes_on = bool(self._earlier and is_same)
        self._is_flexible = settings.polish and settings.score_updates == SCORE_UPDATES
        """Whether score matching may be cut short, so that polishing is reached."""
        action = learned_action(settings.theory, device, settings.variable or "field")
        architecture = architecture_for(action, settings, settings.kappa)
        self._model = Diffusion(action, architecture, seeded_generator(settings.seed, "weights")).requires_grad_(False)
        self._selection, self._selects = Selection(self._model, settings.seed), select
        if self._earlier:
            self._start_from(self._earlier)
        self._generator = seeded_generator(settings.seed, "training", device)
        data = TrainingData(ensemble, settings) if ensemble else None
        rate_schedule = matching_schedule(settings, self._most_score_updates() if self._is_flexible else None)
        self._matching = ScoreMatching(self._model, settings, data, self._generator, rate_schedule)
        self._fit: Fit = self._matching
        self._fallback = self._snapshot()
        self._history: list[tuple[int, float, float]] = []
        self._fit_started = self._seconds = time.perf_counter() - started

    @property
    def done(self) -> bool:
        return self._fit.rate_schedule.done and not self._polishing_is_next

    @full_precision()
    def advance(self) -> None:
        with threads_for(self._matching.sites_per_update):
            self._update()
        if self._updates >= 1 + _HISTORY_GROWTH * (self._history[-1][0] if self._history else 0) or self.done:
            self._history.append((self._updates, self._fit.ess or self._matching.ess, float(self._fit.loss)))

    def _update(self) -> None:
        if self._fit.rate_schedule.done:
            started = time.perf_counter()
            if self._matching.learned > _FEWEST_SCORE_UPDATES:
                self._judge()
            modes = self._matching.modes
            self._start_polishing()
            self._choose_start_of_polishing(modes)
            self._fallback = self._snapshot()
            self._fit_started = self._seconds = self._seconds + time.perf_counter() - started
        started, rate_schedule = time.perf_counter(), self._fit.rate_schedule
        if rate_schedule.completed and rate_schedule.completed % _UPDATES_BETWEEN_JUDGEMENTS == 0:
            self._judge()
        try:
            with torch.enable_grad():
                self._fit.update()
        except NumericalError as error:
            if not self._selects or (rate_schedule.setbacks >= _MOST_SETBACKS and not self._selection.best):
                raise NumericalError(f"training has diverged after {self._updates} updates: {error}") from error
            self._go_back()
        is_enough = self._is_enough()
        self._seconds += time.perf_counter() - started
        rate_schedule.count_update(self._fit.ess, self._seconds_if_half_way, is_enough, self._fit.effort)

    @property
    def progress(self) -> Progress:
        fit = self._fit
        expected = fit.rate_schedule.expected_total(self._fit_started, self._seconds_if_half_way)
        fills_its_share = self._is_flexible or expected == self._settings.score_updates
        if self._settings.polish and fit is self._matching and fills_its_share:
            expected += polishing_cap(self._settings)
        return Progress(
            stage="training",
            completed=self._updates,
            total=self._settings.updates or self._updates - fit.rate_schedule.completed + expected,
            metrics={"ess": fit.ess or self._matching.ess, "loss": float(fit.loss)},
        )

    @property
    def seconds_per_update(self) -> float:
        """Of the present fit."""
        return (self._seconds - self._fit_started) / self._fit.rate_schedule.completed

    def state(self) -> State:
        return {
            "model": self._model.state_dict(),
            "matching": self._matching.state(),
            "polishing": None if self._fit is self._matching else self._fit.state(),
            "selection": self._selection.state(),
            "fallback": self._fallback,
            "history": self._history,
            "generator": generator_state(self._generator),
            "seconds": [self._seconds, self._fit_started],
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a training with the same settings."""
        self._matching.restore(state["matching"])
        if state["polishing"]:
            self._start_polishing()
            self._fit.restore(state["polishing"])
        self._model.load_state_dict(state["model"])
        self._selection.restore(state["selection"])
        self._fallback, self._history = state["fallback"], state["history"]
        restore_generator(self._generator, state["generator"])
        self._seconds, self._fit_started = state["seconds"]

    def model_so_far(self) -> Model:
        """The present model, with the ESS of its latest round. It changes with the next `advance`."""
        return self._as_model(self._model, self._fit.ess, self._fit.ess_draws)

    @full_precision()
    def finish(self) -> Model:
        """Take the best model, and measure its ESS on fresh draws, which have had no part in choosing it."""
        started, draws = time.perf_counter(), self._final_draws(self._updates)
        with threads_for(self._matching.sites_per_update):
            self._fit.conclude()
            model = self._final_model(draws)
            models = model.across(_POINTS_OF_A_RANGE)
            draws = max(_FEWEST_DRAWS, draws // len(models))
            ess = min(
                effective_share(fresh_log_weights(each, draws, self._generator, _FINAL_PATH_STEPS)) for each in models
            )
        self._seconds += time.perf_counter() - started
        return self._as_model(model, ess, draws)

    @property
    def _updates(self) -> int:
        return sum(fit.rate_schedule.completed for fit in {self._matching, self._fit})

    @property
    def _polishing_is_next(self) -> bool:
        """Polishing gets what is left of the updates or the time."""
        settings = self._settings
        if not settings.polish or self._fit is not self._matching:
            return False
        if settings.updates:
            return settings.updates > self._updates
        return self._fit.rate_schedule.stopped_by == "cap" or self._is_flexible or bool(settings.kappa)

    @full_precision()
    def _start_from(self, earlier: Diffusion) -> None:
        copy_parameters(earlier.network, self._model.network)
        if self._goes_on:
            self._selection.offer(
                Diffusion.from_weights(self._model.action, earlier.architecture, earlier.state_dict())
            )
            if not earlier.is_polished:  # or else its prior is that of another flow
                self._model.prior.load_state_dict(earlier.prior.state_dict())

    def _most_score_updates(self) -> int:
        """The flow of this theory needs none, and one of a smaller lattice none that would cost much."""
        settings, earlier = self._settings, self._earlier
        is_warm = bool(earlier and earlier.flow)
        is_large = settings.theory.volume > _MOST_SITES_TO_MATCH_AGAIN
        if is_warm and (self._goes_on or (is_large and self._is_resized)):
            return _FEWEST_SCORE_UPDATES
        most = _MOST_SCORE_UPDATES // (4 if is_warm or settings.kappa or self._draws_needed else 1)
        return min(max(_FEWEST_SCORE_UPDATES, 2 * int(_MATCHING_SHARE * (settings.updates or 10**8) / 2)), most)

    @property
    def _is_resized(self) -> bool:
        """Whether `init` differs from this theory in its extents alone."""
        theirs, ours = self._init and self._init.theory, self._settings.theory
        is_alike = theirs and theirs.dimensions == ours.dimensions
        return bool(theirs and is_alike and ours.matches(theirs.model_copy(update={"shape": ours.shape})))

    def _start_polishing(self) -> None:
        settings = self._settings.model_copy(update={"score_updates": self._matching.rate_schedule.completed})
        sizes = self._earlier and self._earlier.architecture.levels
        self._model.add_levels(sizes or level_sizes(settings), seeded_generator(settings.seed, "levels"))
        age = self._init.training.updates if self._init and self._goes_on and sizes else 0
        self._fit = Polishing(self._model, settings, self._generator, age, is_open=self._draws_needed is not None)

    def _choose_start_of_polishing(self, modes: Tensor) -> None:
        """The flow of another size or a nearby theory is far ahead of a new one, and that of a distant one behind."""
        model, earlier = self._model, self._earlier
        if not (earlier and earlier.flow):
            start_from_score(model, modes, self._generator)
        elif self._goes_on:
            model.load_state_dict(earlier.state_dict() | model.network.state_dict(prefix="network."))
        elif self._is_resized:
            start_from_model(model, earlier, self._generator, is_resized=True)
        else:
            start_from_score(model, modes, self._generator)
            self._fit.conclude()
            own, before = self._selection.offer(model)[1], copy.deepcopy(model.state_dict())
            start_from_model(model, earlier, self._generator, is_resized=False)
            self._fit.conclude()
            if self._selection.offer(model)[1] >= own:
                model.load_state_dict(before)

    def _is_enough(self) -> bool:
        """The number of draws that an error needs falls as 1/updates, so the two costs have the least sum if equal."""
        rate_schedule, work = self._fit.rate_schedule, (self._settings.theory.shape, self._settings.variable)
        count = rate_schedule.completed + 1
        reviews = (round(_FIRST_REVIEW * _REVIEW_GROWTH**number) for number in itertools.count())
        is_due = next(each for each in reviews if each >= count) == count
        if not (self._draws_needed and is_due and rate_schedule.total is None and self._fit is not self._matching):
            return False
        self._fit.conclude()
        with suppress(NumericalError):
            draws = self._draws_needed(self.model_so_far(), _DRAWS_PER_REVIEWED_UPDATE * count) / _GAIN_FROM_ANNEALING
            return 2 * count * update_seconds(*work) >= draws * draw_seconds(*work)
        return False

    def _judge(self) -> None:
        if not self._selects:
            return
        self._fit.conclude()
        is_best, divergence = self._selection.offer(self._model)
        if is_best:
            self._fallback = self._snapshot()
        elif divergence >= _DIVERGED * self._selection.least:
            self._go_back()

    def _snapshot(self) -> State:
        return copy.deepcopy({"model": self._model.state_dict(), "fit": self._fit.state()})

    def _go_back(self) -> None:
        self._model.load_state_dict(self._fallback["model"])
        self._fit.go_back(copy.deepcopy(self._fallback["fit"]))

    def _final_model(self, draws: int) -> Diffusion:
        """The last model with its prior fitted finely, unless an earlier one is better, with or without such a fit."""
        last, selection = self._model.requires_grad_(False), self._selection
        if not selection.best:
            return self._with_fitted_prior(last, draws)
        for model in (last, selection.best):
            with suppress(NumericalError):
                if selection.offer(self._with_fitted_prior(model, draws))[0]:
                    break
        return selection.best

    def _with_fitted_prior(self, model: Diffusion, draws: int) -> Diffusion:
        """A copy whose prior is fitted once more, far into its tails."""
        model = Diffusion.from_weights(model.action, model.architecture, model.state_dict())
        if self._settings.fit_prior and not model.architecture.kappa:
            fit = model.prior.adjust if model.is_polished else model.prior.refit
            fit(*probe(model, draws, _FINAL_WIDTH, self._generator, _TYPICAL_STEPS))
        return model

    def _as_model(self, diffusion: Diffusion, ess: float, ess_draws: int) -> Model:
        matched = {} if self._fit is self._matching else {"score_updates": self._matching.rate_schedule.completed}
        record = TrainingRecord(
            ess=ess,
            ess_draws=ess_draws,
            seconds=self._seconds,
            updates=self._updates,
            seed=self._settings.seed,
            stopped_by="updates" if self._settings.updates else self._fit.rate_schedule.stopped_by,
            loss=float(self._fit.loss),
            recipe=self._settings.recipe.model_copy(update=matched),
            init=self._init and self._init.theory,
            kappa=self._settings.kappa,
        )
        theory, architecture = self._settings.theory, diffusion.architecture
        history = [point for point in self._history if math.isfinite(sum(point))]
        return Model(ModelHeader(theory=theory, architecture=architecture, training=record, history=history), diffusion)

    def _final_draws(self, updates: int) -> int:
        """The last draws are in proportion to the updates, so that a short training also ends quickly."""
        if self._model.default_weights == "path":
            return min(max(_FEWEST_DRAWS, updates // 6), 1024)
        per_update = min(self._matching.pairs / 4, max(1 / 16, 2**11 / self._settings.theory.volume))
        return min(max(_FEWEST_DRAWS, int(updates * per_update)), 8192)

    @property
    def _seconds_if_half_way(self) -> float:
        settings = self._settings
        by_path = self._model.default_weights == "path"
        # What each way of drawing costs, in passes through the network.
        flow_step = 1 + settings.theory.volume if by_path else 1
        final = settings.fit_prior * _TYPICAL_STEPS * flow_step + (_FINAL_PATH_STEPS if by_path else _TYPICAL_STEPS)
        in_round = ROUND_STEPS * flow_step if settings.buffer == "flow" else settings.sde_steps
        seconds_per_pass = self._matching.seconds_per_draw / in_round
        passes = final * self._final_draws(self._updates + self._fit.rate_schedule.completed)
        if self._selection.best or self._init:
            # The last model is judged, after the pilots of step control, and perhaps one more model too.
            passes += 4 * _TYPICAL_STEPS * self._selection.draws
        share = _MATCHING_SHARE if self._is_flexible and self._fit is self._matching else 1
        second_half = (self._seconds - self._fit_started) * self._fit.slowdown
        return self._fit_started + (self._seconds - self._fit_started + second_half) / share + passes * seconds_per_pass
