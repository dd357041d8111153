"""Training as an iteration: the paper's Algorithm 1, for any network and target."""

import copy
import math
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.analysis.weights import effective_share
from scorefield.diffusion.annealing import Annealing
from scorefield.diffusion.data import TrainingData
from scorefield.diffusion.flow import Flow
from scorefield.diffusion.model import Model
from scorefield.diffusion.path import ReversePath, noises_from
from scorefield.diffusion.score import Diffusion, architecture_for
from scorefield.diffusion.target import score_loss
from scorefield.errors import NumericalError
from scorefield.physics.action import Action
from scorefield.runtime import State, full_precision, generator_state, restore_generator, seeded_generator
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import TrainSettings

_NOISE_LEVELS = 8
_PAIRS_TIMES_ROOT_VOLUME = {"spectral": 80, "unet": 32}
_DRAWS_PER_PAIR = {"spectral": 1.28, "unet": 0.4}
"""Size of a buffer, over the pairs at one noise level in all updates of its round."""
_FEWEST_DRAWS = 16
_FLOW_STEPS = 20
_FINAL_PATH_STEPS = 256
_ROUND_SHARE = 0.3
"""Share of each round in the running Fisher information and zero-mode prior."""
_FIRST_PRIOR_FIT = 100
_FINAL_WIDTH = 1.6
_WARM_ROUNDS = 100
_DATA_VARIANCE_BOUNDS = (0.25, 10.0)


class Buffer(NamedTuple):
    """One round's fields."""

    modes: Tensor  # (N, *shape)
    gradient: Tensor  # ∂S/∂φ_k, (N, *shape)


def data_variance(fields: Tensor, rounds_done: int) -> Tensor:
    """σ²_data of Eq. 11: 1 for the first 100 rounds, and then the buffer's variance, kept within [0.25, 10]."""
    return fields.var().clamp(*_DATA_VARIANCE_BOUNDS) if rounds_done >= _WARM_ROUNDS else fields.new_ones(())


class Training:
    """Call `advance` until `done`, then `finish`.

    Each round fills a buffer from the averaged model, or for a `d-` target from `ensemble`, and makes updates toward
    the target on it. The theory's own distribution is a fixed point of this.
    """

    def __init__(self, settings: TrainSettings, device: torch.device, ensemble: Path | None = None) -> None:
        started, volume = time.perf_counter(), settings.theory.volume
        settings.check_ensemble(given=ensemble is not None)
        self._settings, self._data = settings, ensemble and TrainingData(ensemble, settings)
        self._action = action = Action(settings.theory, device)
        architecture = architecture_for(action, settings)
        self._learner = Diffusion(action, architecture, seeded_generator(settings.seed, "weights"))
        self._average = copy.deepcopy(self._learner, {id(action): action, id(action.lattice): action.lattice})
        self._average.requires_grad_(False)
        self._optimizer = torch.optim.Adam(self._learner.parameters(), betas=(0.9, 0.99), fused=True)
        self._generator = seeded_generator(settings.seed, "training", device)
        self._annealing = Annealing(settings)

        # A larger lattice averages over more sites in each field, and so needs fewer fields.
        pairs = max(1, min(32, round(_PAIRS_TIMES_ROOT_VOLUME[settings.network] / math.sqrt(volume))))
        self._pairs = settings.batch_size // (2 * _NOISE_LEVELS) if settings.batch_size else pairs
        self.sites_per_update = 2 * self._pairs * _NOISE_LEVELS * volume
        wanted = round(_DRAWS_PER_PAIR[settings.network] * pairs * settings.updates_per_round)
        self._buffer_size = settings.buffer_size or max(_FEWEST_DRAWS, min(wanted, 2**19 // volume))
        self._buffer = Buffer(torch.empty(0), torch.empty(0))
        self._fisher = (1 / action.gaussian_variances).float()
        self._loss = torch.zeros((), device=device)
        self._ess, self._ess_draws, self._seconds_per_draw = 0.0, self._buffer_size, 0.0
        self._setup_seconds = self._seconds = time.perf_counter() - started

    @property
    def done(self) -> bool:
        return self._annealing.done

    @full_precision()
    @torch.enable_grad()
    def advance(self) -> None:
        """Make one update, after filling a new buffer if one is due."""
        started = time.perf_counter()
        if self._annealing.completed % self._settings.updates_per_round == 0:
            self._start_round()
        self._update()
        self._seconds += time.perf_counter() - started
        self._annealing.count_update(self._ess, self._seconds_if_half_way)

    @property
    def progress(self) -> Progress:
        return Progress(
            stage="training",
            completed=self._annealing.completed,
            total=self._annealing.expected_total(self._seconds_if_half_way),
            metrics={"ess": self._ess, "loss": self._checked_loss()},
        )

    def state(self) -> State:
        self._checked_loss()  # a diverged training is not worth going on from
        annealing = self._annealing
        return {
            "learner": self._learner.state_dict(),
            "average": self._average.state_dict(),
            "moments": list(self._optimizer.state_dict()["state"].items()),
            "generator": generator_state(self._generator),
            "schedule": [annealing.completed, annealing.total, annealing.stopped_by],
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
        self._annealing.completed, self._annealing.total, self._annealing.stopped_by = state["schedule"]
        self._buffer = Buffer(*state["buffer"])
        self._fisher, self._loss, self._ess = state["running"]
        self._seconds, self._setup_seconds, self._seconds_per_draw = state["seconds"]

    def model_so_far(self) -> Model:
        """The moving average, with the ESS of its latest round. It changes with the next `advance`."""
        record = TrainingRecord(
            ess=self._ess,
            ess_draws=self._ess_draws,
            seconds=self._seconds,
            updates=self._annealing.completed,
            seed=self._settings.seed,
            stopped_by=self._annealing.stopped_by,
            loss=self._checked_loss(),
            recipe=self._settings.recipe,
        )
        header = ModelHeader(theory=self._settings.theory, architecture=self._average.architecture, training=record)
        return Model(header, self._average)

    @full_precision()
    def finish(self) -> Model:
        """Fit the prior once more, finely and far into its tails, and measure the ESS on fresh draws."""
        self._checked_loss()
        started, draws = time.perf_counter(), self._final_draws(self._annealing.completed)
        if self._settings.fit_prior:
            self._average.prior.refit(*self._weigh_only(draws, _FINAL_WIDTH))
        if self._average.default_weights == "flow":
            _, log_weights = self._weigh_only(draws, 1.0)
        else:
            _, log_weights = self._draw_paths(draws, _FINAL_PATH_STEPS)
        self._ess, self._ess_draws = effective_share(log_weights.numpy(force=True)), draws
        self._seconds += time.perf_counter() - started
        return self.model_so_far()

    def _start_round(self) -> None:
        lattice, started = self._action.lattice, time.perf_counter()
        fields = self._draw_round()  # which a `d-` target needs only for the ESS and the prior
        self._seconds_per_draw = (time.perf_counter() - started) / len(fields)
        if self._data:
            fields = self._data.draw(self._buffer_size, self._generator)

        modes = lattice.transform(fields)
        self._buffer = Buffer(modes, self._action.mode_gradient(modes))
        if self._settings.blend == "scalar":
            self._fisher = 1 / data_variance(fields, self._annealing.completed // self._settings.updates_per_round)
        else:
            self._fisher.lerp_(lattice.shell_mean(self._buffer.gradient.square().mean(0))[lattice.shell], _ROUND_SHARE)

    def _draw_round(self) -> Tensor:
        if self._settings.buffer == "sde":
            fields, log_weights = self._draw_paths(self._buffer_size, self._settings.sde_steps)
        else:
            noise = self._noise(self._stratified_normal(self._buffer_size))
            fields, log_weights = Flow(self._average, _FLOW_STEPS).weigh(noise)
            if self._settings.fit_prior and self._annealing.completed >= _FIRST_PRIOR_FIT:
                self._average.prior.refit(self._action.lattice.zero_mode(noise), log_weights, _ROUND_SHARE)
        self._ess = effective_share(log_weights.numpy(force=True))
        return fields

    def _update(self) -> None:
        modes, gradient = self._buffer
        rows = torch.randint(len(modes), (_NOISE_LEVELS, self._pairs), generator=self._generator, device=modes.device)
        loss = score_loss(self._learner, self._settings, modes[rows], gradient[rows], self._fisher, self._generator)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._learner.parameters(), 1.0, foreach=True)
        self._optimizer.param_groups[0]["lr"] = self._annealing.learning_rate
        self._optimizer.step()

        share = max(self._settings.averaging, 1 / (1 + self._annealing.completed))
        with torch.no_grad():
            self._loss.lerp_(loss, share)
            for average, latest in zip(self._average.parameters(), self._learner.parameters(), strict=True):
                average.lerp_(latest, share)

    def _draw_paths(self, draws: int, steps: int) -> tuple[Tensor, Tensor]:
        return ReversePath(self._average, steps).weigh(
            noises_from(self._generator, (draws, *self._action.lattice.shape))
        )

    def _weigh_only(self, draws: int, width: float) -> tuple[Tensor, Tensor]:
        """The zero mode's noise, of the given width, and ln w of the flow's draws from there; no fields are kept."""
        flow, normal = Flow(self._average, _FLOW_STEPS), width * self._stratified_normal(draws)
        return normal, torch.cat(
            [flow.weigh(self._noise(batch))[1] for batch in normal.split(self._average.batch_size)]
        )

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
        if self._average.default_weights == "path":
            return min(max(_FEWEST_DRAWS, updates // 6), 1024)
        per_update = min(self._pairs / 4, max(1 / 16, 2**11 / self._settings.theory.volume))
        return min(max(_FEWEST_DRAWS, int(updates * per_update)), 8192)

    @property
    def _seconds_if_half_way(self) -> float:
        settings = self._settings
        by_path = self._average.default_weights == "path"
        # What each way of drawing costs, in passes through the network.
        flow = _FLOW_STEPS * (1 + settings.theory.volume if by_path else 1)
        final = settings.fit_prior * flow + (_FINAL_PATH_STEPS if by_path else flow)
        seconds_per_pass = self._seconds_per_draw / (flow if settings.buffer == "flow" else settings.sde_steps)
        finishing = final * self._final_draws(2 * self._annealing.completed) * seconds_per_pass
        return 2 * self._seconds - self._setup_seconds + finishing

    def _checked_loss(self) -> float:
        if not math.isfinite(loss := float(self._loss)):
            raise NumericalError(f"training has diverged: the loss is {loss} after {self._annealing.completed} updates")
        return loss
