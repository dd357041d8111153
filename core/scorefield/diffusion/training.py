"""Data-free training as an iteration: the model learns from the action's gradient at its own draws."""

import copy
import math
import time
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.analysis.weights import effective_share
from scorefield.diffusion.flow import Diffusion, Flow
from scorefield.diffusion.model import Model
from scorefield.diffusion.schedule import Schedule
from scorefield.diffusion.target import score_loss
from scorefield.errors import NumericalError
from scorefield.physics.action import Action
from scorefield.runtime import State, full_precision, generator_state, restore_generator, seeded_generator
from scorefield.specs.records import Architecture, ModelHeader, TrainingRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_NOISE_LEVELS = 8
_UPDATES_PER_ROUND = 50
_BUFFER_PER_PAIR = 64
_FEWEST_DRAWS = 16
_FLOW_STEPS = 6
_AVERAGING = 0.03
"""Share of each update in the moving average of the weights, which is what draws and is kept."""
_ROUND_SHARE = 0.3
"""Share of each round in the running Fisher information and zero-mode prior."""
_FIRST_PRIOR_FIT = 100
_FINAL_WIDTH = 1.6


class Buffer(NamedTuple):
    """One round's draws."""

    modes: Tensor  # (N, *shape)
    gradient: Tensor  # ∂S/∂φ_k, (N, *shape)


class Training:
    """Call `advance` until `done`, then `finish`.

    Each round draws a buffer from the averaged model, refits the zero mode's prior to its weights, and makes
    updates toward the CVSI target on it. The theory's own distribution is a fixed point of this.
    """

    def __init__(self, settings: TrainSettings, device: torch.device) -> None:
        started = time.perf_counter()
        self._settings = settings
        self._action = action = Action(settings.theory, device)
        variances = action.gaussian_variances()
        architecture = Architecture(
            sigma_min=0.1 * math.sqrt(variances.min()), sigma_max=6 * math.sqrt(variances.max())
        )
        self._learner = Diffusion(action, architecture, seeded_generator(settings.seed, "weights"))
        self._average = copy.deepcopy(self._learner, {id(action): action, id(action.lattice): action.lattice})
        self._average.requires_grad_(False)
        self._optimizer = torch.optim.Adam(self._learner.parameters(), betas=(0.9, 0.99), fused=True)
        self._generator = seeded_generator(settings.seed, "training", device)
        self._schedule = Schedule(settings)

        # A larger lattice averages over more sites in each field, and so needs fewer fields.
        self._pairs = max(1, min(32, round(80 / math.sqrt(settings.theory.volume))))
        self.sites_per_update = 2 * self._pairs * _NOISE_LEVELS * settings.theory.volume
        self._buffer_size = min(_BUFFER_PER_PAIR * self._pairs, max(_FEWEST_DRAWS, 2**19 // settings.theory.volume))
        self._buffer = Buffer(torch.empty(0), torch.empty(0))
        self._fisher = (1 / variances).float()
        self._loss = torch.zeros((), device=device)
        self._ess = self._seconds_per_draw = 0.0
        self._setup_seconds = self._seconds = time.perf_counter() - started

    @property
    def done(self) -> bool:
        return self._schedule.done

    @full_precision()
    @torch.enable_grad()
    def advance(self) -> None:
        """Make one update, after drawing a new buffer if one is due."""
        started = time.perf_counter()
        if self._schedule.completed % _UPDATES_PER_ROUND == 0:
            self._start_round()
        self._update()
        self._seconds += time.perf_counter() - started
        self._schedule.count_update(self._ess, self._seconds_if_half_way)

    @property
    def progress(self) -> Progress:
        return Progress(
            stage="training",
            completed=self._schedule.completed,
            total=self._schedule.expected_total(self._seconds_if_half_way),
            metrics={"ess": self._ess, "loss": self._checked_loss()},
        )

    def state(self) -> State:
        self._checked_loss()  # a diverged training is not worth going on from
        schedule = self._schedule
        return {
            "learner": self._learner.state_dict(),
            "average": self._average.state_dict(),
            "moments": list(self._optimizer.state_dict()["state"].items()),
            "generator": generator_state(self._generator),
            "schedule": [schedule.completed, schedule.total, schedule.stopped_by],
            "buffer": self._buffer,
            "running": [self._fisher, self._loss, self._ess],
            "seconds": [self._seconds, self._setup_seconds, self._seconds_per_draw],
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a training with the same settings."""
        self._learner.load_state_dict(state["learner"])
        self._average.load_state_dict(state["average"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": dict(state["moments"])})
        restore_generator(self._generator, state["generator"])
        self._schedule.completed, self._schedule.total, self._schedule.stopped_by = state["schedule"]
        self._buffer = Buffer(*state["buffer"])
        self._fisher, self._loss, self._ess = state["running"]
        self._seconds, self._setup_seconds, self._seconds_per_draw = state["seconds"]

    @full_precision()
    def finish(self) -> Model:
        """Fit the prior once more, finely and far into its tails, and measure the ESS on fresh draws."""
        started, loss = time.perf_counter(), self._checked_loss()
        draws = self._final_draws(self._schedule.completed)
        normal, log_weights = self._weigh_only(draws, _FINAL_WIDTH)
        self._average.prior.refit(normal, log_weights)
        _, log_weights = self._weigh_only(draws, 1.0)
        record = TrainingRecord(
            ess=effective_share(log_weights.numpy(force=True)),
            ess_draws=draws,
            seconds=self._seconds + time.perf_counter() - started,
            updates=self._schedule.completed,
            seed=self._settings.seed,
            stopped_by=self._schedule.stopped_by,
            loss=loss,
        )
        header = ModelHeader(theory=self._settings.theory, architecture=self._average.architecture, training=record)
        return Model(header, self._average)

    def _start_round(self) -> None:
        lattice, started = self._action.lattice, time.perf_counter()
        noise = self._noise(self._stratified_normal(self._buffer_size))
        fields, log_weights = Flow(self._average, _FLOW_STEPS).weigh(noise)
        self._seconds_per_draw = (time.perf_counter() - started) / len(noise)
        self._ess = effective_share(log_weights.numpy(force=True))
        if self._schedule.completed >= _FIRST_PRIOR_FIT:
            self._average.prior.refit(lattice.zero_mode(noise), log_weights, _ROUND_SHARE)

        modes = lattice.transform(fields)
        self._buffer = Buffer(modes, self._action.mode_gradient(modes))
        fisher = lattice.shell_mean(self._buffer.gradient.square().mean(0))[lattice.shell]
        self._fisher.lerp_(fisher, _ROUND_SHARE)

    def _update(self) -> None:
        modes, gradient = self._buffer
        rows = torch.randint(len(modes), (_NOISE_LEVELS, self._pairs), generator=self._generator, device=modes.device)
        loss = score_loss(self._learner, modes[rows], gradient[rows], self._fisher, self._generator)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._learner.parameters(), 1.0, foreach=True)
        self._optimizer.param_groups[0]["lr"] = self._schedule.learning_rate
        self._optimizer.step()

        share = max(_AVERAGING, 1 / (1 + self._schedule.completed))
        with torch.no_grad():
            self._loss.lerp_(loss, share)
            for average, latest in zip(self._average.parameters(), self._learner.parameters(), strict=True):
                average.lerp_(latest, share)

    def _weigh_only(self, draws: int, width: float) -> tuple[Tensor, Tensor]:
        """The zero mode's noise, of the given width, and ln w of the draws that start there; no fields are kept."""
        flow, normal = Flow(self._average, _FLOW_STEPS), width * self._stratified_normal(draws)
        return normal, torch.cat([flow.weigh(self._noise(batch))[1] for batch in normal.split(flow.batch_size)])

    def _stratified_normal(self, count: int) -> Tensor:
        """|u| for a standard normal u, once from each of `count` equally likely intervals. The sign never matters."""
        device = self._action.lattice.device
        within = torch.rand(count, generator=self._generator, device=device, dtype=torch.float64)
        negative: Tensor = torch.special.ndtri((torch.arange(count, device=device) + 1 - within) / (2 * count))
        return -negative.float()

    def _noise(self, zero_modes: Tensor) -> Tensor:
        lattice = self._action.lattice
        noise = torch.randn((len(zero_modes), *lattice.shape), generator=self._generator, device=lattice.device)
        lattice.zero_mode(noise).copy_(zero_modes)
        return noise

    def _final_draws(self, updates: int) -> int:
        """In proportion to the updates, so that a short training also ends quickly."""
        return min(max(_FEWEST_DRAWS, updates * self._buffer_size // 256), 8192)

    @property
    def _seconds_if_half_way(self) -> float:
        finishing = 2 * self._final_draws(2 * self._schedule.completed) * self._seconds_per_draw
        return 2 * self._seconds - self._setup_seconds + finishing

    def _checked_loss(self) -> float:
        if not math.isfinite(loss := float(self._loss)):
            raise NumericalError(f"training has diverged: the loss is {loss} after {self._schedule.completed} updates")
        return loss
