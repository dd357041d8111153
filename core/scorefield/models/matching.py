"""Score matching: the paper's Algorithm 1, for any network and target."""

import copy
import math
import time
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.analysis.weights import effective_share
from scorefield.models.data import TrainingData
from scorefield.models.fit import Fit
from scorefield.models.flow import Flow
from scorefield.models.learning_rate import RateSchedule
from scorefield.models.noise import noise_with, stratified_normal
from scorefield.models.path import ReversePath, noises_from
from scorefield.models.score import Diffusion
from scorefield.models.target import score_loss
from scorefield.runtime import State, noise_from
from scorefield.specs.settings import TrainSettings

ROUND_STEPS = 20
_NOISE_LEVELS = 8
_PAIRS_TIMES_ROOT_VOLUME = {"spectral": 80, "unet": 32}
_DRAWS_PER_PAIR = {"spectral": 1.28, "unet": 0.4}
"""Size of a buffer, over the pairs at one noise level in all updates of its round."""
_FEWEST_DRAWS = 16
_ROUND_SHARE = 0.3
"""Share of each round in the running Fisher information and zero-mode prior."""
_FIRST_PRIOR_FIT = 100
_WARM_ROUNDS = 100
_DATA_VARIANCE_BOUNDS = (0.25, 10.0)
_SPECTRAL_CAP = 2400
_ESS_FOR_POLISHING = 0.75
"""From a model that is this good half way, polishing gains faster."""


class Buffer(NamedTuple):
    """One round's fields."""

    modes: Tensor  # (N, *shape)
    gradient: Tensor  # ∂S/∂φ_k, (N, *shape)


def data_variance(fields: Tensor, rounds_done: int) -> Tensor:
    """σ²_data of Eq. 11: 1 for the first 100 rounds, and then the buffer's variance, kept within [0.25, 10]."""
    return fields.var().clamp(*_DATA_VARIANCE_BOUNDS) if rounds_done >= _WARM_ROUNDS else fields.new_ones(())


def matching_schedule(settings: TrainSettings, most_before_polishing: int | None) -> RateSchedule:
    """The UNet starts from nothing, and needs more rounds to find a larger lattice's magnetization. On the smallest
    lattices it finds that early, and then gains from less noise.

    With `most_before_polishing`, score matching may end sooner. Without, it takes all of the recipe's `score_updates`.
    """
    unet, volume = settings.network == "unet", settings.theory.field_size
    rate = settings.learning_rate or (2e-3 if unet and volume <= 16 else 4e-3)
    if settings.polish:
        most = min(most_before_polishing or settings.score_updates, settings.updates or settings.score_updates)
        sufficient = _ESS_FOR_POLISHING if most_before_polishing else math.inf
        return RateSchedule(lambda _: rate, None, settings.max_seconds, most, sufficient, is_bounded=True)
    cap = min(24_000, max(5000, 2000 * round(math.sqrt(volume) - 2))) if unet else _SPECTRAL_CAP
    return RateSchedule(lambda _: rate, settings.updates, settings.max_seconds, cap)


def matching_bytes(settings: TrainSettings) -> int:
    """About the peak memory of an update: the noised fields' activations, the filters and the buffer.

    The spectral network's figures were measured on a CPU at 96². The UNet's is a rough count of its layers.
    """
    fields, channels = 2 * _NOISE_LEVELS * _pairs(settings, settings.batch_size), settings.channels
    per_field = 140 + 20 * channels if settings.network == "spectral" else 100 + 250 * channels
    return settings.theory.field_size * (fields * per_field + 1600 + 50 * channels + 40 * (settings.buffer_size or 0))


def _pairs(settings: TrainSettings, batch_size: int | None = None) -> int:
    """How many pairs of fields each noise level has. A larger lattice averages over more sites, and needs fewer."""
    if batch_size:
        return batch_size // (2 * _NOISE_LEVELS)
    return max(1, min(32, round(_PAIRS_TIMES_ROOT_VOLUME[settings.network] / math.sqrt(settings.theory.field_size))))


class ScoreMatching(Fit):
    """Each round fills a buffer from the model, or for a `d-` target from `data`, and makes updates toward the target
    on it. The theory's own distribution is a fixed point of this. The model is the moving average of what learns.
    """

    def __init__(
        self,
        model: Diffusion,
        settings: TrainSettings,
        data: TrainingData | None,
        generator: torch.Generator,
        rate_schedule: RateSchedule,
    ) -> None:
        self._model, self._settings, self._data, self._generator = model, settings, data, generator
        self._action = action = model.action
        self._learner = copy.deepcopy(model, {id(action): action, id(action.lattice): action.lattice})
        self._learner.network.requires_grad_(True)
        optimizer = torch.optim.Adam(self._learner.network.parameters(), betas=(0.9, 0.99), fused=True)
        super().__init__(optimizer, rate_schedule, action)

        volume, self.pairs = settings.theory.field_size, _pairs(settings, settings.batch_size)
        self.sites_per_update = 2 * self.pairs * _NOISE_LEVELS * volume
        wanted = round(_DRAWS_PER_PAIR[settings.network] * _pairs(settings) * settings.updates_per_round)
        self.ess_draws = settings.buffer_size or max(_FEWEST_DRAWS, min(wanted, 2**19 // volume))
        self.seconds_per_draw = 0.0
        self._buffer = Buffer(torch.empty(0), torch.empty(0))
        self._fisher = (1 / action.gaussian_variances).float()

    def update(self) -> None:
        """Fill a new buffer first, if one is due."""
        if self.learned % self._settings.updates_per_round == 0:
            self._start_round()
        loss, gradient = self._replay(self._loss_and_gradient, *self._buffer, self._fisher, self._generator)
        self._descend(loss, gradient)

        share = max(self._settings.averaging, 1 / self.learned)
        with torch.no_grad():
            self.loss.lerp_(loss, share)
            torch._foreach_lerp_(list(self._model.network.parameters()), self._parameters, share)

    @property
    def modes(self) -> Tensor:
        """Those of the latest round's fields, (N, *shape)."""
        if not self.learned:
            self._start_round()
        return self._buffer.modes

    def state(self) -> State:
        learner = self._learner.network.state_dict()
        return super().state() | {"learner": learner, "round": [self._buffer, self._fisher, self.seconds_per_draw]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._learner.network.load_state_dict(state["learner"])
        buffer, self._fisher, self.seconds_per_draw = state["round"]
        self._buffer = Buffer(*buffer)

    def _loss_and_gradient(
        self, modes: Tensor, gradient: Tensor, fisher: Tensor, generator: torch.Generator
    ) -> list[Tensor]:
        rows = torch.randint(len(modes), (_NOISE_LEVELS, self.pairs), generator=generator, device=modes.device)
        return self._gradients(
            score_loss(self._learner, self._settings, modes[rows], gradient[rows], fisher, generator)
        )

    def _start_round(self) -> None:
        lattice = self._action.lattice
        if not self.learned and self._model.default_weights == "flow":  # so that compiling is not timed as drawing
            Flow(self._model, 1).draw(self._fisher.new_zeros((1, *lattice.shape)))
        started = time.perf_counter()
        fields = self._draw_round()  # which a `d-` target needs only for the ESS and the prior
        self.seconds_per_draw = (time.perf_counter() - started) / len(fields)
        if self._data:
            fields = self._data.draw(len(fields), self._generator)
            fields = self._action.from_theory(fields, noise_from(self._generator, len(fields)))

        modes = lattice.transform(fields)
        self._buffer = Buffer(modes, self._action.mode_gradient(modes))
        if self._settings.blend == "scalar":
            self._fisher = 1 / data_variance(fields, self.learned // self._settings.updates_per_round)
        else:
            self._fisher.lerp_(lattice.shell_mean(self._buffer.gradient.square().mean(0))[lattice.shell], _ROUND_SHARE)

    def _draw_round(self) -> Tensor:
        lattice = self._action.lattice
        if self._settings.buffer == "sde":
            noises = noises_from(self._generator, (self.ess_draws, *lattice.shape))
            fields, log_weights = ReversePath(self._model, self._settings.sde_steps).weigh(noises)
        else:
            normal = stratified_normal(self.ess_draws, self._generator, lattice.components)
            fields, log_weights = Flow(self._model, ROUND_STEPS).weigh(noise_with(normal, lattice, self._generator))
            if self._settings.fit_prior and self.learned >= _FIRST_PRIOR_FIT:
                self._model.prior.refit(normal, log_weights, _ROUND_SHARE)
        self.ess = effective_share(log_weights.numpy(force=True))
        return fields
