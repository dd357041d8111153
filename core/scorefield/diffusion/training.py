"""Training as an iteration: score matching, and then polishing."""

import math
import time
from pathlib import Path

import torch

from scorefield.analysis.weights import effective_share
from scorefield.diffusion.data import TrainingData
from scorefield.diffusion.matching import ROUND_STEPS, ScoreMatching
from scorefield.diffusion.model import Model
from scorefield.diffusion.path import ReversePath, noises_from
from scorefield.diffusion.polishing import POLISHING_CAP, Polishing
from scorefield.diffusion.probes import PROBE_STEPS, probe
from scorefield.diffusion.score import Diffusion, architecture_for
from scorefield.diffusion.stage import Stage
from scorefield.errors import NumericalError
from scorefield.physics.action import Action
from scorefield.runtime import State, full_precision, generator_state, restore_generator, seeded_generator
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_FEWEST_DRAWS = 16
_FINAL_PATH_STEPS = 256
_FINAL_WIDTH = 1.6


class Training:
    """Call `advance` until `done`, then `finish`. Only a `d-` target takes an `ensemble`."""

    def __init__(
        self, settings: TrainSettings, device: torch.device, ensemble: Path | None = None, init: Model | None = None
    ) -> None:
        started = time.perf_counter()
        settings.check_ensemble(given=ensemble is not None)
        self._settings, self._init, action = settings, init, Action(settings.theory, device)
        self._model = Diffusion(action, architecture_for(action, settings), seeded_generator(settings.seed, "weights"))
        self._model.requires_grad_(False)
        if init:
            settings.check_init(init.theory, init.training.recipe)
            _copy_weights(init.diffusion.network, self._model.network)
        self._generator = seeded_generator(settings.seed, "training", device)
        data = TrainingData(ensemble, settings) if ensemble else None
        self._matching = ScoreMatching(self._model, settings, data, self._generator)
        self._stage: Stage = self._matching
        self.sites_per_update = self._matching.sites_per_update
        self._stage_started = self._seconds = time.perf_counter() - started

    @property
    def done(self) -> bool:
        return self._stage.annealing.done and not self._polishing_is_next

    @full_precision()
    @torch.enable_grad()
    def advance(self) -> None:
        """Make one update."""
        if self._stage.annealing.done:
            self._start_polishing()
        started = time.perf_counter()
        self._stage.update()
        self._seconds += time.perf_counter() - started
        self._stage.annealing.count_update(self._stage.ess, self._seconds_if_half_way)

    @property
    def progress(self) -> Progress:
        stage = self._stage
        expected = stage.annealing.expected_total(self._stage_started, self._seconds_if_half_way)
        if self._settings.polish and stage is self._matching and expected == self._settings.score_updates:
            expected += POLISHING_CAP
        return Progress(
            stage="training",
            completed=self._updates,
            total=self._settings.updates or self._updates - stage.annealing.completed + expected,
            metrics={"ess": stage.ess or self._matching.ess, "loss": self._checked_loss()},
        )

    def state(self) -> State:
        self._checked_loss()  # a diverged training is not worth going on from
        return {
            "model": self._model.state_dict(),
            "matching": self._matching.state(),
            "polishing": None if self._stage is self._matching else self._stage.state(),
            "generator": generator_state(self._generator),
            "seconds": [self._seconds, self._stage_started],
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a training with the same settings."""
        self._matching.restore(state["matching"])
        if state["polishing"]:
            self._start_polishing()
            self._stage.restore(state["polishing"])
        self._model.load_state_dict(state["model"])
        restore_generator(self._generator, state["generator"])
        self._seconds, self._stage_started = state["seconds"]

    def model_so_far(self) -> Model:
        """With the ESS of its latest round. It changes with the next `advance`."""
        record = TrainingRecord(
            ess=self._stage.ess,
            ess_draws=self._stage.ess_draws,
            seconds=self._seconds,
            updates=self._updates,
            seed=self._settings.seed,
            stopped_by=self._stage.annealing.stopped_by,
            loss=self._checked_loss(),
            recipe=self._settings.recipe,
            init=self._init and self._init.theory,
        )
        header = ModelHeader(theory=self._settings.theory, architecture=self._model.architecture, training=record)
        return Model(header, self._model)

    @full_precision()
    def finish(self) -> Model:
        """Fit the prior once more, finely and far into its tails, and measure the ESS on fresh draws."""
        self._checked_loss()
        started, draws, model = time.perf_counter(), self._final_draws(self._updates), self._model.requires_grad_(False)
        self._stage.conclude()
        if self._settings.fit_prior:
            model.prior.refit(*probe(model, draws, _FINAL_WIDTH, self._generator))
        if model.default_weights == "flow":
            _, log_weights = probe(model, draws, 1.0, self._generator)
        else:
            noises = noises_from(self._generator, (draws, *self._settings.theory.shape))
            _, log_weights = ReversePath(model, _FINAL_PATH_STEPS).weigh(noises)
        self._stage.ess, self._stage.ess_draws = effective_share(log_weights.numpy(force=True)), draws
        self._seconds += time.perf_counter() - started
        return self.model_so_far()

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
        return self._stage.annealing.stopped_by == "cap"

    def _start_polishing(self) -> None:
        started = time.perf_counter()
        self._stage = Polishing(self._model, self._settings, self._matching.zero_modes, self._generator)
        if self._init and self._init.diffusion.polished:
            _copy_weights(self._init.diffusion.polished, self._model.flow_network)
        self._stage_started = self._seconds = self._seconds + time.perf_counter() - started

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
        final = settings.fit_prior * PROBE_STEPS * flow_step + (_FINAL_PATH_STEPS if by_path else PROBE_STEPS)
        in_round = ROUND_STEPS * flow_step if settings.buffer == "flow" else settings.sde_steps
        seconds_per_pass = self._matching.seconds_per_draw / in_round
        finishing = final * self._final_draws(self._updates + self._stage.annealing.completed) * seconds_per_pass
        return 2 * self._seconds - self._stage_started + finishing

    def _checked_loss(self) -> float:
        if not math.isfinite(loss := float(self._stage.loss)):
            raise NumericalError(f"training has diverged: the loss is {loss} after {self._updates} updates")
        return loss


@torch.no_grad()
def _copy_weights(source: torch.nn.Module, destination: torch.nn.Module) -> None:
    """Leaves the destination the variances of its own theory."""
    for old, new in zip(source.parameters(), destination.parameters(), strict=True):
        new.copy_(old)
