"""Polishing: a copy of the score network is fitted to the weights that its flow gives.

Score matching ties the velocity at each σ to the exact score there, which one site-wise layer cannot hold. The weights
ask less: any velocity serves that ends at the theory. So the copy descends the path gradient of KL(q ‖ p),

    ⟨(∇ ln q + ∇S)(φ) · ∂φ/∂θ⟩,

whose noise vanishes with the variance of ln w. ∇ ln q is carried along the flow by ds/dt = −∇(s·v + ∇·v).

The integrator's error in s biases that gradient. As the flow gets better the true force shrinks and the error grows,
and once the bias leads the way it makes the flow stiffer still, until training diverges. So the steps are not fixed,
but follow the error.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from scorefield.actions.base import Action
from scorefield.analysis.weights import effective_share
from scorefield.errors import NumericalError
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.flows import carry_with_score, fields_at_once
from scorefield.kernels.tableau import Tableau
from scorefield.memory import available_bytes
from scorefield.models import penalties
from scorefield.models.cost import update_seconds
from scorefield.models.fit import Fit
from scorefield.models.flow import Flow
from scorefield.models.learning_rate import RateSchedule
from scorefield.models.matching import ROUND_STEPS
from scorefield.models.model import Model
from scorefield.models.noise import noise_with, stratified_normal
from scorefield.models.prior import TwoHumps
from scorefield.models.score import Diffusion, copy_parameters
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ADAMS_MOULTON
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import State, seeded_generator
from scorefield.specs.parts import Scheme
from scorefield.specs.settings import TrainSettings

_SCHEME = Scheme(solver="adams-moulton", schedule="vp", grid="uniform")
_SOLVER = replace(ADAMS_MOULTON, refines_start=False)
"""At the few steps of training, the other start errs so much on draws between the vacua that the flow loses them."""
_START = 2.0
"""The flow's first σ, over the width of the widest mode but the zero mode."""
_ZERO_MODE_WIDTH = 1.3
"""The zero mode's noise is this wide, to teach the tails. A perfect flow has no force, so no weights are needed."""
_SITES_PER_UPDATE = {"cpu": 2**11, "cuda": 2**16}
_FEWEST_BATCHES, _MOST_DRAWS = 2, 64
_ROUND_DRAWS = 512
_POINTS_OF_A_RANGE, _POINTS_FOR_HUMPS, _DRAWS_FOR_HUMPS = 33, 9, 64
_GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples fill the range evenly over any few updates."""
_SUFFICIENT_ESS = 0.998
"""Half way, at the peak rate. Annealing then divides the variance of ln w by about four."""
_DEFAULT_SECONDS, _DEFAULT_UPDATES = 70, (600, 3000)
"""The cap is what that time buys, within these bounds."""
_OPEN_CAP = 30_000
_LOSS_SHARE = 0.03
_LARGEST_FORCE = 9.0
"""A draw's squared force, over the running mean. Draws that start where the two vacua part have far more."""
_RATE = 7e-3
_UPDATES_AT_FULL_RATE = 1000
"""From here on the rate falls as 1/√updates, so that a long or a resumed polishing does not shake what it has."""
_UPDATES_BETWEEN_CHECKS = 100
_FORCE_ERRORS = (0.002, 0.01)
"""The range in which the steps hold the force's squared error, over its square. At 16², λ = 0.5 and fixed steps,
polishing still gains at 0.005, and runs away from 0.05 on."""
_STEP_FACTOR = 1.2
_FEWEST_STEPS, _MOST_STEPS = 12, 96


class _Point(NamedTuple):
    """One coupling that the model is to serve."""

    action: Action
    variances: Tensor
    """G of each shell."""


def polishing_cap(volume: int) -> int:
    """The most updates of a polishing whose length is not given. It is even."""
    return 2 * round(min(max(_DEFAULT_UPDATES[0], _DEFAULT_SECONDS / update_seconds(volume)), _DEFAULT_UPDATES[1]) / 2)


class Polishing(Fit):
    """Its loss is |∇ ln w|² in whitened modes. For a range of the coupling, each update is at one point of it.

    The polished flow starts at less noise than the score's, where only the zero mode still stands out, and that mode
    starts from two humps. So the flow need not part the two vacua, which would make it stiff.
    """

    def __init__(
        self,
        model: Diffusion,
        settings: TrainSettings,
        zero_modes: Tensor,
        generator: torch.Generator,
        earlier: Model | None = None,
        is_open: bool = False,
    ) -> None:
        """`zero_modes` are φ_0 of draws from the model so far. A polished `earlier` one, of this theory, goes on.

        Of the settings' `updates`, their `score_updates` are spent. If it `is_open`, its caller says when to stop.
        """
        self._model, self._generator, volume = model, generator, settings.theory.volume
        self._lattice = lattice = model.action.lattice
        self._points = [_Point(each.action, each.network.variances) for each in model.across(_POINTS_OF_A_RANGE)]
        self._humps, age = model.span.humps if model.span else nn.Parameter(zero_modes.new_zeros(2)), 0
        start = min(model.architecture.sigma_max, _START * math.sqrt(max(1, float(model.network.variances[1]))))
        self._start_humps(zero_modes, start)
        model.add_polished(start)
        if earlier and earlier.diffusion.polished:
            take_polished(earlier.diffusion, model)
            old, age = earlier.diffusion, earlier.training.updates
            self._humps.data.copy_(old.span.humps if old.span else torch.stack(old.prior.as_two_humps()))

        def rate(completed: int) -> float:
            """The rate is lower on a large lattice, as noise in the weights adds to the variance of ln w per site."""
            return _RATE / math.sqrt(max(1, math.sqrt(volume) / 16, (age + completed) / _UPDATES_AT_FULL_RATE))

        updates = settings.updates and settings.updates - settings.score_updates
        cap, sufficient = (_OPEN_CAP, math.inf) if is_open else (polishing_cap(volume), _SUFFICIENT_ESS)
        rate_schedule = RateSchedule(rate, updates, settings.max_seconds, cap, sufficient)
        learning = [*model.flow_network.parameters(), self._humps, *([model.span.shifts] if model.span else [])]
        super().__init__(_soap(learning), rate_schedule, lattice.device)

        self._draws, self.steps = _draws_per_update(lattice.shape, lattice.device), _FEWEST_STEPS
        self._highest_steps, self._steps_taken = self.steps, 0
        affordable = self.steps * available_bytes(lattice.device) // polishing_bytes(settings, lattice.device)
        self._most_steps = min(max(self.steps, affordable), _MOST_STEPS)
        self._log_weights = zero_modes.new_empty(0, dtype=torch.float64)
        self._grid = cache(self._find_grid)

    def update(self) -> None:
        noise = torch.randn((self._draws, *self._lattice.shape), generator=self._generator, device=self._lattice.device)
        zero_modes = self._lattice.zero_mode(noise).mul_(_ZERO_MODE_WIDTH)
        is_close = bool(self.learned and self.loss < penalties.LARGEST_LOSS)
        if is_paired := is_close and self._draws >= penalties.FEWEST_FOR_PAIRS:
            zero_modes[1::2] = zero_modes[:-1:2]
        if self.learned % _UPDATES_BETWEEN_CHECKS == _UPDATES_BETWEEN_CHECKS - 1:
            self.adapt_steps(noise)
        end, force, log_weights, velocity = self.follow(noise, self.steps)
        self._steps_taken += self.steps
        squares = force.square().sum(self._lattice.axes)
        if self.learned:
            kept = (_LARGEST_FORCE * self.loss / squares).clamp(max=1)
            force, squares = force * self._lattice.spread(kept.sqrt()), squares * kept
        self.loss.lerp_(squares.mean(), max(_LOSS_SHARE, 1 / (1 + self.learned)))
        objective = (end * force).sum() / self._draws
        if is_close:
            objective += penalties.large_phases(velocity, self.loss)
        if is_paired:
            objective += penalties.parted_pairs(self._lattice.zero_mode(end))
        self._descend(objective)

        if self._model.span:  # each coupling has its own Z
            log_weights -= log_weights.mean()
        self._log_weights = torch.cat([self._log_weights, log_weights])
        if len(self._log_weights) >= _ROUND_DRAWS:
            self._close_round()

    @property
    def slowdown(self) -> float:
        return self._highest_steps * self.learned / self._steps_taken if self.learned else 1.0

    def conclude(self) -> None:
        if not self._model.span:
            self._model.prior.become(TwoHumps(*self._humps.detach()))

    def follow(self, noise: Tensor, steps: int) -> tuple[Tensor, Tensor, Tensor, Coefficients]:
        """From noise (N, *shape): the whitened end, with its graph; −∇ ln w there; ln w + const; and the velocity."""
        model, lattice, (sigmas, tableau) = self._model, self._lattice, self._grid(steps)
        action, variances = self._points[int(self.learned * _GOLDEN % 1 * len(self._points))]
        if model.span:
            humps = TwoHumps(*model.span.basis(coupling := action.theory.coupling_value) @ self._humps)
            replaced = model.span.biases(model.flow_network, coupling) | {"variances": variances}
        else:
            humps, replaced = TwoHumps(*self._humps), {}

        start, score, zero_modes = noise.clone(), -noise, humps.draw(lattice.zero_mode(noise))
        lattice.zero_mode(start).copy_(zero_modes)
        with torch.no_grad():
            lattice.zero_mode(score).copy_(humps.score(zero_modes))
        velocity = model.velocity(sigmas, **replaced)
        change, score_change, log_determinant = carry_with_score(velocity, tableau, start, score)
        end = start + change
        with torch.no_grad():
            log_start = humps.log_density(zero_modes) - noise.double().flatten(1)[:, 1:].square().sum(1) / 2
            modes = (scale := variances.sqrt()[lattice.shell]) * end
            log_weights = log_determinant - log_start - action.of_modes(modes)
            return end, score + score_change + scale * action.mode_gradient(modes), log_weights, velocity

    def state(self) -> State:
        return super().state() | {
            "humps": self._humps.detach(),
            "log_weights": self._log_weights,
            "steps": [self.steps, self._highest_steps, self._most_steps, self._steps_taken],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._humps.data.copy_(state["humps"])
        self._log_weights = state["log_weights"]
        self.steps, self._highest_steps, self._most_steps, self._steps_taken = state["steps"]

    @torch.no_grad()
    def adapt_steps(self, noise: Tensor) -> None:
        """Hold the force on these draws against that with twice the steps.

        In the second half the steps stay within those of the first, so that its time can be foreseen.
        """
        force, finer = (self.follow(noise, steps)[1].flatten(1) for steps in (self.steps, 2 * self.steps))
        error = float(((force - finer).square().sum(1) / finer.square().sum(1)).quantile(0.5))
        if error > _FORCE_ERRORS[1]:
            most = self._highest_steps if self.rate_schedule.is_past_half_way else self._most_steps
            self.steps = min(math.ceil(self.steps * _STEP_FACTOR), most)
            self._highest_steps = max(self._highest_steps, self.steps)
        elif error < _FORCE_ERRORS[0]:
            self.steps = max(math.ceil(self.steps / _STEP_FACTOR), _FEWEST_STEPS)

    @torch.no_grad()
    def _start_humps(self, zero_modes: Tensor, sigma: float) -> None:
        """Match the zero modes that the score's flow gives, with the noise σ on top."""

        def matching(model: Diffusion, zero_modes: Tensor) -> Tensor:
            total = float(model.network.variances[0]) + sigma**2
            return torch.stack(TwoHumps.matching(zero_modes / math.sqrt(total), sigma**2 / total))

        if not (span := self._model.span):
            self._humps.copy_(matching(self._model, zero_modes))
            return
        generator, found = seeded_generator(0, "humps", self._lattice.device), []
        noise = noise_with(stratified_normal(_DRAWS_FOR_HUMPS, generator), self._lattice, generator)
        for model in self._model.across(_POINTS_FOR_HUMPS):
            fields = Flow(model, ROUND_STEPS).draw(noise)[0]
            found.append(matching(model, self._lattice.zero_mode(self._lattice.transform(fields))))
        span.fit_humps(span.points(_POINTS_FOR_HUMPS), torch.stack(found))

    def _find_grid(self, steps: int) -> tuple[Tensor, Tableau]:
        variances = self._model.variances
        sigmas = noise_grid(_SCHEME, variances.double(), *self._model.flow_range, steps)
        levels, tableau = _SOLVER.stages(SCHEDULES[_SCHEME.schedule], sigmas)
        return variances.new_tensor(levels), tableau

    def _close_round(self) -> None:
        log_weights, self._log_weights = self._log_weights, self._log_weights[:0]
        if not log_weights.isfinite().all():
            raise NumericalError("the weights of the draws are not finite")
        self.ess, self.ess_draws = effective_share(log_weights.numpy(force=True)), len(log_weights)


def take_polished(source: Diffusion, model: Diffusion) -> None:
    """Give a model's flow the weights of another's, and their dependence on the coupling if both have one range."""
    copy_parameters(source.flow_network, model.flow_network)
    if source.span and model.span:
        model.span.shifts.data.copy_(source.span.shifts)


def polishing_bytes(settings: TrainSettings, device: torch.device) -> int:
    """About the peak memory of an update. torch keeps every step's activations and filters, and the loop its points."""
    volume, channels, shape = settings.theory.volume, settings.channels, settings.theory.shape
    per_draw = 8 + channels if fields_at_once(shape, device) > 1 else 150 + 8 * channels
    return volume * (2 * _FEWEST_STEPS + 1) * (_draws_per_update(shape, device) * per_draw + 20 * channels)


def _draws_per_update(shape: tuple[int, ...], device: torch.device) -> int:
    """It does not depend on the number of threads, or the model would."""
    fitting = min(_SITES_PER_UPDATE[device.type] // math.prod(shape), _MOST_DRAWS)
    return (
        _FEWEST_BATCHES * at_once if (at_once := fields_at_once(shape, device)) > 1 else max(_FEWEST_BATCHES, fitting)
    )


def _soap(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    """Adam in the eigenbases of each layer's gradients. Here that more than halves the variance of ln w."""
    from pytorch_optimizer import SOAP

    for parameter in parameters:
        parameter.requires_grad_(True)
    soap = SOAP(parameters, betas=(0.9, 0.99), weight_decay=0, max_precondition_dim=512, precondition_1d=True)

    def lay_out_bases_by_rows(*_: object) -> None:
        """Lay the bases out as a checkpoint does, so that a resumed training rounds alike."""
        for state in soap.state.values():
            state["Q"] = [basis.contiguous() if len(basis) else basis for basis in state["Q"]]

    soap.register_step_post_hook(lay_out_bases_by_rows)
    return soap
