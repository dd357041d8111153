"""Training as an iteration: score matching, and then polishing."""

import copy
import time
from contextlib import suppress
from pathlib import Path

import torch

from scorefield.analysis.weights import effective_share
from scorefield.diffusion.data import TrainingData
from scorefield.diffusion.matching import ROUND_STEPS, ScoreMatching, matching_bytes
from scorefield.diffusion.model import Model
from scorefield.diffusion.polishing import POLISHING_CAP, Polishing, polishing_bytes
from scorefield.diffusion.probes import fresh_log_weights, probe
from scorefield.diffusion.score import Diffusion, architecture_for, copy_parameters
from scorefield.diffusion.selection import Selection
from scorefield.diffusion.stage import Stage
from scorefield.errors import NumericalError
from scorefield.memory import check_fits
from scorefield.physics.action import Action
from scorefield.runtime import State, full_precision, generator_state, restore_generator, seeded_generator
from scorefield.specs.recipe import SCORE_UPDATES
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_FEWEST_DRAWS = 16
_FINAL_PATH_STEPS = 256
_FINAL_WIDTH = 1.6
_TYPICAL_STEPS = 32
"""Of a flow. An estimate may need more, but a bias in fitting the prior costs only ESS."""
_UPDATES_BETWEEN_JUDGEMENTS = 1000
_DIVERGED = 4
"""A model's KL divergence over the least so far. A healthy training at its peak rate wavers by a factor of 2 or 3."""
_MOST_SETBACKS = 20
_WARM_SHARE = 1 / 3
"""Of the updates or the time, the most that score matching takes in a warm start."""
_WARM_SCORE_UPDATES = (2, 400)
"""The most is not the default, so that the recorded number repeats the training."""


class Training:
    """Call `advance` until `done`, then `finish`. Only a `d-` target takes an `ensemble`.

    The model is judged now and then and after each stage, and the best one is what `finish` gives; `init` competes
    too. A stage that diverges goes back to its best point. Without `select` a method is left to itself: its last model
    counts, and a divergence is an error.
    """

    def __init__(
        self,
        settings: TrainSettings,
        device: torch.device,
        ensemble: Path | None = None,
        init: Model | None = None,
        select: bool = True,
    ) -> None:
        started = time.perf_counter()
        settings.check_ensemble(given=ensemble is not None)
        if init:
            settings.check_init(init.theory, init.training.recipe)
        self._goes_on = bool(init and init.theory.matches(settings.theory))
        """Whether `init` is of this same theory."""
        self._is_warm = bool(
            init and init.diffusion.polished and settings.polish and settings.score_updates == SCORE_UPDATES
        )
        """Whether score matching is cut short, so that polishing is reached within any budget."""
        if self._is_warm:
            settings = settings.model_copy(update={"score_updates": self._warm_score_updates(settings.updates)})
        self._settings = settings
        _check_memory(settings, device)
        self._init, action = init, Action(settings.theory, device)
        self._model = Diffusion(action, architecture_for(action, settings), seeded_generator(settings.seed, "weights"))
        self._model.requires_grad_(False)
        self._selection, self._selects = Selection(self._model, settings.seed), select
        if init:
            self._start_from(init)
        self._generator = seeded_generator(settings.seed, "training", device)
        data = TrainingData(ensemble, settings) if ensemble else None
        self._matching = ScoreMatching(self._model, settings, data, self._generator)
        self._stage: Stage = self._matching
        self._fallback = self._snapshot()
        self.sites_per_update = self._matching.sites_per_update
        self._stage_started = self._seconds = time.perf_counter() - started

    @property
    def done(self) -> bool:
        return self._stage.annealing.done and not self._polishing_is_next

    @full_precision()
    def advance(self) -> None:
        """Make one update."""
        if self._stage.annealing.done:
            started = time.perf_counter()
            if self._matching.learned > _WARM_SCORE_UPDATES[0]:
                self._judge()
            self._start_polishing()
            self._choose_start_of_polishing()
            self._fallback = self._snapshot()
            self._stage_started = self._seconds = self._seconds + time.perf_counter() - started
        started, annealing = time.perf_counter(), self._stage.annealing
        if annealing.completed and annealing.completed % _UPDATES_BETWEEN_JUDGEMENTS == 0:
            self._judge()
        try:
            with torch.enable_grad():
                self._stage.update()
        except NumericalError as error:
            if not self._selects or (annealing.setbacks >= _MOST_SETBACKS and not self._selection.best):
                raise NumericalError(f"training has diverged after {self._updates} updates: {error}") from error
            self._go_back()
        self._seconds += time.perf_counter() - started
        annealing.count_update(self._stage.ess, self._seconds_if_half_way)

    @property
    def progress(self) -> Progress:
        stage = self._stage
        expected = stage.annealing.expected_total(self._stage_started, self._seconds_if_half_way)
        fills_its_stage = self._is_warm or expected == self._settings.score_updates
        if self._settings.polish and stage is self._matching and fills_its_stage:
            expected += POLISHING_CAP
        return Progress(
            stage="training",
            completed=self._updates,
            total=self._settings.updates or self._updates - stage.annealing.completed + expected,
            metrics={"ess": stage.ess or self._matching.ess, "loss": float(stage.loss)},
        )

    def state(self) -> State:
        return {
            "model": self._model.state_dict(),
            "matching": self._matching.state(),
            "polishing": None if self._stage is self._matching else self._stage.state(),
            "selection": self._selection.state(),
            "fallback": self._fallback,
            "generator": generator_state(self._generator),
            "seconds": [self._seconds, self._stage_started],
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a training with the same settings."""
        if "selection" not in state:  # the checkpoint of release 0.1.0, from which training starts again
            return
        self._matching.restore(state["matching"])
        if state["polishing"]:
            self._start_polishing()
            self._stage.restore(state["polishing"])
        self._model.load_state_dict(state["model"])
        self._selection.restore(state["selection"])
        self._fallback = state["fallback"]
        restore_generator(self._generator, state["generator"])
        self._seconds, self._stage_started = state["seconds"]

    def model_so_far(self) -> Model:
        """With the ESS of its latest round. It changes with the next `advance`."""
        return self._as_model(self._model, self._stage.ess, self._stage.ess_draws)

    @full_precision()
    def finish(self) -> Model:
        """Take the best model, and measure its ESS on fresh draws, which have had no part in choosing it."""
        started, draws = time.perf_counter(), self._final_draws(self._updates)
        self._stage.conclude()
        model = self._final_model(draws)
        log_weights = fresh_log_weights(model, draws, self._generator, _FINAL_PATH_STEPS)
        self._seconds += time.perf_counter() - started
        return self._as_model(model, effective_share(log_weights), draws)

    @property
    def _updates(self) -> int:
        return sum(stage.annealing.completed for stage in {self._matching, self._stage})

    @property
    def _polishing_is_next(self) -> bool:
        """It gets whatever is left of the updates or the time, unless score matching has reached the target."""
        settings = self._settings
        if not settings.polish or self._stage is not self._matching:
            return False
        if settings.updates:
            return settings.updates > settings.score_updates
        return self._stage.annealing.stopped_by == "cap" or self._is_warm

    @full_precision()
    def _start_from(self, init: Model) -> None:
        earlier = init.diffusion
        copy_parameters(earlier.network, self._model.network)
        if self._goes_on:
            self._selection.offer(
                Diffusion.from_weights(self._model.action, earlier.architecture, earlier.state_dict())
            )
            if not earlier.polished:  # or else its prior is that of a later start
                self._model.prior.load_state_dict(earlier.prior.state_dict())

    def _warm_score_updates(self, updates: int | None) -> int:
        """A polished model of this theory needs none, and of another only enough to find where the zero mode lies."""
        fewest, most = _WARM_SCORE_UPDATES
        affordable = 2 * int(_WARM_SHARE * updates / 2) if updates else most
        return fewest if self._goes_on else min(max(fewest, affordable), most)

    def _start_polishing(self) -> None:
        earlier = self._init if self._goes_on else None
        self._stage = Polishing(self._model, self._settings, self._matching.zero_modes, self._generator, earlier)

    def _choose_start_of_polishing(self) -> None:
        """The polished flow of a nearby theory is far ahead of the score's, and that of a distant one far behind."""
        if self._goes_on or not self._init or not self._init.diffusion.polished:
            return
        self._stage.conclude()
        own = self._selection.offer(self._model)[1]
        copy_parameters(self._init.diffusion.polished, self._model.flow_network)
        if self._selection.offer(self._model)[1] >= own:
            copy_parameters(self._model.network, self._model.flow_network)

    def _judge(self) -> None:
        if not self._selects:
            return
        self._stage.conclude()
        is_best, divergence = self._selection.offer(self._model)
        if is_best:
            self._fallback = self._snapshot()
        elif divergence >= _DIVERGED * self._selection.least:
            self._go_back()

    def _snapshot(self) -> State:
        return copy.deepcopy({"model": self._model.state_dict(), "stage": self._stage.state()})

    def _go_back(self) -> None:
        self._model.load_state_dict(self._fallback["model"])
        self._stage.go_back(copy.deepcopy(self._fallback["stage"]))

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
        if self._settings.fit_prior:
            model.prior.refit(*probe(model, draws, _FINAL_WIDTH, self._generator, _TYPICAL_STEPS))
        return model

    def _as_model(self, diffusion: Diffusion, ess: float, ess_draws: int) -> Model:
        matched = {} if self._stage is self._matching else {"score_updates": self._matching.annealing.completed}
        record = TrainingRecord(
            ess=ess,
            ess_draws=ess_draws,
            seconds=self._seconds,
            updates=self._updates,
            seed=self._settings.seed,
            stopped_by=self._stage.annealing.stopped_by,
            loss=float(self._stage.loss),
            recipe=self._settings.recipe.model_copy(update=matched),
            init=self._init and self._init.theory,
        )
        header = ModelHeader(theory=self._settings.theory, architecture=diffusion.architecture, training=record)
        return Model(header, diffusion)

    def _final_draws(self, updates: int) -> int:
        """In proportion to the updates, so that a short training also ends quickly."""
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
        passes = final * self._final_draws(self._updates + self._stage.annealing.completed)
        if self._selection.best or self._init:
            # The last model is judged, after the pilots of step control, and perhaps one more model too.
            passes += 4 * _TYPICAL_STEPS * self._selection.draws
        share = _WARM_SHARE if self._is_warm and self._stage is self._matching else 1
        second_half = (self._seconds - self._stage_started) * self._stage.slowdown
        return (self._seconds + second_half) / share + passes * seconds_per_pass


def _check_memory(settings: TrainSettings, device: torch.device) -> None:
    work = f"with {settings.channels} channels on {settings.theory.volume:,} sites"
    check_fits(matching_bytes(settings), device, f"training {work}", "use fewer channels or a smaller batch or lattice")
    if settings.polish and (settings.updates is None or settings.updates > settings.score_updates):
        remedy = "use fewer channels or a smaller lattice, or set polish=false"
        check_fits(polishing_bytes(settings, device), device, f"polishing {work}", remedy)
