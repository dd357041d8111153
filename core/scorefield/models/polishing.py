"""Polishing: a flow by levels is fitted to the weights that it gives.

Score matching ties the velocity at each σ to the exact score there, which one site-wise layer cannot hold. The weights
ask less: any velocity serves that ends at the theory. So the flow descends the path gradient of KL(q ‖ p),

    ⟨(∇ ln q + ∇S)(φ) · ∂φ/∂θ⟩,

whose noise vanishes with the variance of ln w. ∇ ln q is carried along the flow by ds/dt = −∇(s·v + ∇·v).

The integrator's error in s biases that gradient. As the flow gets better the true force shrinks and the error grows,
and once the bias leads the way it makes the flow stiffer still, until training diverges. So the steps are not fixed,
but follow the error.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from scorefield.analysis.weights import effective_share
from scorefield.errors import NumericalError
from scorefield.kernels.flows import carry_with_score, fields_at_once, has_fast_flow
from scorefield.kernels.tableau import Tableau
from scorefield.memory import available_bytes
from scorefield.models.cost import update_seconds
from scorefield.models.fit import Fit
from scorefield.models.learning_rate import RateSchedule
from scorefield.models.levels import SIGMAS, Unfolded
from scorefield.models.noise import widening
from scorefield.models.prior import TwoHumps
from scorefield.models.score import Diffusion
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ADAMS_MOULTON
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import State
from scorefield.specs.parts import Scheme
from scorefield.specs.recipe import Variable
from scorefield.specs.records import LevelSizes
from scorefield.specs.settings import TrainSettings
from scorefield.theories.base import LatticeTheory

_SOLVER = replace(ADAMS_MOULTON, memory=3, refines_start=False)
"""At the few steps of training, a higher order errs more."""
_SIZES: dict[Variable, tuple[int, int, int]] = {"field": (0, 16, 3), "auxiliary": (2, 24, 4)}
"""The channels that a level has over the score network, its units and its terms in time."""
_ZERO_MODE_WIDTH = 1.3
"""The zero mode's noise is this wide, to teach the tails. A perfect flow has no force, so no weights are needed."""
_SITES_PER_UPDATE, _MOST_DRAWS = {"cpu": 2**11, "cuda": 2**18}, {"cpu": 64, "cuda": 256}
"""Up to so many sites, a GPU's update takes about as long as its launches."""
_FEWEST_BATCHES = 2
_ROUND_DRAWS = 512
_POINTS_OF_A_RANGE = 33
_GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples fill the range evenly over any few updates."""
_SUFFICIENT_ESS = 0.998
"""Half way, at the peak rate. Annealing then divides the variance of ln w by about four."""
_DEFAULT_SECONDS, _DEFAULT_UPDATES = 70, (400, 3000)
"""The cap is what that time buys at the usual steps, within these bounds. More steps lower it."""
_OPEN_CAP = 30_000
_LOSS_SHARE = 0.03
_LARGEST_FORCE = 9.0
"""A draw's squared force, over the running mean. Draws that start where the two vacua part have far more."""
_OF_PAIRS, _FEWEST_FOR_PAIRS = 0.25, 16
_LARGEST_LOSS_FOR_PAIRS = 1.0
"""A flow that is further from the theory needs all its freedom, or it never learns rare domain walls."""
_RATE, _RAMP_UPDATES = 5e-3, 10
_SITES_AT_FULL_RATE, _SITES_AT_ONE_RATE = 256, 1024
"""The rate falls with the size of the lattice up to the second, and from there on with that of each level."""
_UPDATES_AT_FULL_RATE = 1000
"""From here on the rate falls as 1/√updates, so that a long or a resumed polishing does not shake what it has."""
_UPDATES_BETWEEN_CHECKS = 50
_FORCE_ERRORS = (0.002, 0.01)
"""The range in which the steps hold the force's squared error, over its square. At 16², λ = 0.5 and fixed steps,
polishing still gains at 0.005, and runs away from 0.05 on."""
_STEP_FACTORS = (1.2, 2)
_ORDER_OF_THE_ERROR = 7
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 12, 13, 96


class _Followed(NamedTuple):
    """A batch at the end of the flow. Modes are flattened, and in units of their widths at its start."""

    end: Tensor
    """With its graph, (N, V)."""
    force: Tensor
    """−∇ ln w there."""
    log_weights: Tensor
    """Up to a constant."""


def level_sizes(settings: TrainSettings) -> LevelSizes:
    """A site that is far from Gaussian needs a wider flow."""
    more, units, times = _SIZES[settings.variable or "field"]
    return LevelSizes(channels=settings.channels + more, units=units, times=times)


def polishing_cap(settings: TrainSettings) -> int:
    """The most updates of a polishing whose length is not given. It is even."""
    affordable = _DEFAULT_SECONDS / update_seconds(settings.theory.shape, settings.variable)
    return 2 * round(min(max(_DEFAULT_UPDATES[0], affordable), _DEFAULT_UPDATES[1]) / 2)


class Polishing(Fit):
    """Its loss is |∇ ln w|² in whitened modes. For a range of the coupling, each update is at one point of it."""

    def __init__(
        self, model: Diffusion, settings: TrainSettings, generator: torch.Generator, age: int = 0, is_open: bool = False
    ) -> None:
        """Fit the model's `flow`, which has had `age` updates on this theory.

        Of the settings' `updates`, their `score_updates` are spent. If it `is_open`, its caller says when to stop.
        """
        assert model.flow
        self._model, self._flow, self._generator, volume = model, model.flow, generator, settings.theory.volume
        self._lattice = lattice = model.action.lattice
        self._actions = [model.action_at(each) for each in model.couplings(_POINTS_OF_A_RANGE)] or [model.action]
        self._bases = [model.span.basis(each.theory.coupling_value) for each in self._actions] if model.span else []

        def rate(completed: int) -> float:
            slowing = math.sqrt(min(volume, _SITES_AT_ONE_RATE) / _SITES_AT_FULL_RATE)
            return _RATE / math.sqrt(max(1, slowing, (age + completed) / _UPDATES_AT_FULL_RATE))

        updates = settings.updates and settings.updates - settings.score_updates
        cap, sufficient = (_OPEN_CAP, math.inf) if is_open else (polishing_cap(settings), _SUFFICIENT_ESS)
        rate_schedule = RateSchedule(rate, updates, settings.max_seconds, cap, sufficient, ramp=_RAMP_UPDATES)
        self._most_effort = 1 if is_open else cap / _DEFAULT_UPDATES[0]
        super().__init__(_soap(_groups(model)), rate_schedule, model.action)

        self._draws, self.steps = _draws_per_update(settings.theory, lattice.device), _FEWEST_STEPS
        self._highest_steps, self._steps_taken = self.steps, 0
        affordable = self.steps * available_bytes(lattice.device) // polishing_bytes(settings, lattice.device)
        self._most_steps = min(max(self.steps, affordable), _MOST_STEPS)
        self._log_weights = self.loss.new_empty(0, dtype=torch.float64)
        self._grid = cache(self._find_grid)

    def update(self) -> None:
        noise = self._noise()
        zero_modes = self._lattice.zero_modes(noise).mul_(widening(_ZERO_MODE_WIDTH, self._lattice.components))
        if is_paired := self._draws >= _FEWEST_FOR_PAIRS and self.learned and self.loss < _LARGEST_LOSS_FOR_PAIRS:
            zero_modes[1::2] = zero_modes[:-1:2]
        if self.learned % _UPDATES_BETWEEN_CHECKS == 0:
            self.adapt_steps(noise)
        largest = _LARGEST_FORCE * self.loss if self.learned else torch.full_like(self.loss, math.inf)
        loss, log_weights, *slope = self._replay(self._assess, noise, largest, self.steps, self._point, bool(is_paired))
        self._steps_taken += self.steps
        self.loss.lerp_(loss, max(_LOSS_SHARE, 1 / (1 + self.learned)))
        self._descend(*slope)

        if self._model.span:  # each coupling has its own Z
            log_weights -= log_weights.mean()
        self._log_weights = torch.cat([self._log_weights, log_weights])
        if len(self._log_weights) >= _ROUND_DRAWS:
            self._close_round()

    @property
    def slowdown(self) -> float:
        return self._highest_steps * self.learned / self._steps_taken if self.learned else 1.0

    @property
    def effort(self) -> float:
        return min(max(1, self._steps_taken / (_USUAL_STEPS * max(1, self.learned))), self._most_effort)

    def conclude(self) -> None:
        if not self._model.span:
            self._model.prior.become(self._flow.start.law)

    def follow(self, noise: Tensor, steps: int, point: int = 0) -> _Followed:
        """Carry standard normal modes (N, *shape) through all levels, with their score and their density.

        A model of a range is taken at that one of its points.
        """
        flow, span = self._flow, self._model.span
        sigmas, tableaus = zip(*(self._grid(round(level.pace * steps)) for level in flow.levels), strict=True)
        action, weights = self._actions[point], span.weights(flow, self._bases[point]) if span else None
        unfolded: Unfolded = functional_call(flow, weights, (sigmas,)) if weights else flow(sigmas)
        count, widths, noise = self._lattice.components, unfolded.widths.flatten(), noise.flatten(1)
        humps, others = TwoHumps(unfolded.humps[0], unfolded.humps[1], count), noise[:, count:]

        zero_modes, fixed_widths = humps.draw(noise[:, :count]), widths.detach()
        modes = torch.cat([zero_modes, others], 1) * widths
        with torch.no_grad():
            score = torch.cat([humps.score(zero_modes), -others], 1) / widths
            log_density = humps.log_density(zero_modes.norm(dim=1)) - others.double().square().sum(1) / 2
            log_density -= widths.double().log().sum()
        for level, velocity, tableau in zip(flow.levels, unfolded.velocities, tableaus, strict=True):
            parts = (each.index_select(1, level.modes).view(-1, *level.lattice.shape) for each in (modes, score))
            change, score_change, log_determinant = carry_with_score(velocity, tableau, *parts)
            modes = modes.index_add(1, level.modes, change.flatten(1))
            score.index_add_(1, level.modes, score_change.flatten(1))
            log_density -= log_determinant
        with torch.no_grad():
            end = modes.view(-1, *self._lattice.shape)
            force, log_weights = score + action.mode_gradient(end).flatten(1), -action.of_modes(end) - log_density
        return _Followed(modes / fixed_widths, force * fixed_widths, log_weights)

    def state(self) -> State:
        return super().state() | {
            "log_weights": self._log_weights,
            "steps": [self.steps, self._highest_steps, self._most_steps, self._steps_taken],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._log_weights = state["log_weights"]
        self.steps, self._highest_steps, self._most_steps, self._steps_taken = state["steps"]

    @torch.no_grad()
    def adapt_steps(self, noise: Tensor) -> None:
        """Hold the force on these draws against that with twice the steps.

        In the second half the steps stay within those of the first, so that its time can be foreseen.
        """
        force, finer = (self.follow(noise, steps, self._point).force for steps in (self.steps, 2 * self.steps))
        error = float(((force - finer).square().sum(1) / finer.square().sum(1)).nan_to_num(1, 1).quantile(0.5))
        if error > _FORCE_ERRORS[1]:
            most = self._highest_steps if self.rate_schedule.is_past_half_way else self._most_steps
            factor = min(
                max(_STEP_FACTORS[0], (error / _FORCE_ERRORS[1]) ** (1 / _ORDER_OF_THE_ERROR)), _STEP_FACTORS[1]
            )
            self.steps = min(math.ceil(self.steps * factor), most)
            self._highest_steps = max(self._highest_steps, self.steps)
        elif error < _FORCE_ERRORS[0]:
            self.steps = max(math.ceil(self.steps / _STEP_FACTORS[0]), _FEWEST_STEPS)

    @property
    def _point(self) -> int:
        return int(self.learned * _GOLDEN % 1 * len(self._actions))

    def _assess(self, noise: Tensor, largest: Tensor, steps: int, point: int, is_paired: bool) -> list[Tensor]:
        """The loss, the log-weights and the `_gradients` of one batch. No squared force counts for over `largest`."""
        end, force, log_weights = self.follow(noise, steps, point)
        squares = force.square().sum(1)
        kept = (largest / squares).clamp(max=1)
        objective = (end * force * kept.sqrt()[:, None]).sum() / len(noise)
        if is_paired:
            objective = objective + _parted_pairs(end[:, : self._lattice.components])
        return [(squares * kept).mean(), log_weights, *self._gradients(objective)]

    def _noise(self) -> Tensor:
        return torch.randn((self._draws, *self._lattice.shape), generator=self._generator, device=self._lattice.device)

    def _find_grid(self, steps: int) -> tuple[Tensor, Tableau]:
        scheme, unit = Scheme(mode="ode"), self._flow.unit
        levels, tableau = _SOLVER.stages(SCHEDULES[scheme.schedule], noise_grid(scheme, torch.ones(()), *SIGMAS, steps))
        return unit.new_tensor(levels), tableau

    def _close_round(self) -> None:
        log_weights, self._log_weights = self._log_weights, self._log_weights[:0]
        if not log_weights.isfinite().all():
            raise NumericalError("the weights of the draws are not finite")
        self.ess, self.ess_draws = effective_share(log_weights.numpy(force=True)), len(log_weights)


def _parted_pairs(ends: Tensor) -> Tensor:
    """Many flows end at the theory. This penalty prefers one in which m follows the zero mode's start, as controls do.

    `ends` (N, components) are the zero modes of pairs of draws, each pair from one start. The penalty is in proportion
    to the share of the variance of |z_0| that the start leaves open, beside a KL divergence of about Var(ln w)/2.
    """
    sizes: Tensor = ends.norm(dim=1)
    apart = ends[1::2] - ends[:-1:2] if ends.shape[1] == 1 else sizes[1::2] - sizes[:-1:2]
    return _OF_PAIRS * apart.square().mean() / (4 * sizes.detach().var())


def polishing_bytes(settings: TrainSettings, device: torch.device) -> int:
    """About the peak memory of an update. torch keeps every step's activations and filters, and the loop its points."""
    theory, channels = settings.theory, level_sizes(settings).channels
    per_draw = 8 + channels if has_fast_flow(theory.shape, theory.site_size, device) else 150 + 8 * channels
    return theory.field_size * (2 * _FEWEST_STEPS + 1) * (_draws_per_update(theory, device) * per_draw + 20 * channels)


def _draws_per_update(theory: LatticeTheory, device: torch.device) -> int:
    """It does not depend on the number of threads, or the model would."""
    if (at_once := fields_at_once(theory.shape, theory.site_size, device)) > 1:
        return _FEWEST_BATCHES * at_once
    fewest = _FEWEST_FOR_PAIRS if has_fast_flow(theory.shape, theory.site_size, device) else _FEWEST_BATCHES
    return max(fewest, min(_SITES_PER_UPDATE[device.type] // theory.field_size // 2 * 2, _MOST_DRAWS[device.type]))


def _groups(model: Diffusion) -> list[dict[str, Any]]:
    """What learns, with each part's share of the rate.

    Noise in a level's weights adds to the variance of ln w at each of its sites, so a large level learns slowly. The
    coarse ones, which have the most to learn after a change of size, need not.
    """
    assert model.flow
    flow, span, groups = model.flow, model.span, []
    for part, sites in [
        (flow.start, model.action.lattice.volume),
        *((each, each.lattice.volume) for each in flow.levels),
    ]:
        own = list(part.requires_grad_(True).parameters())
        shifts = [span.shift_of(flow, each).requires_grad_(True) for each in own] if span else []
        groups.append({"params": own + shifts, "share": math.sqrt(min(1, _SITES_AT_ONE_RATE / sites))})
    return groups


def _soap(groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    """Adam in the eigenbases of each layer's gradients. Here that more than halves the variance of ln w."""
    from pytorch_optimizer import SOAP

    soap = SOAP(groups, betas=(0.9, 0.99), weight_decay=0, max_precondition_dim=512, precondition_1d=True)

    def lay_out_bases_by_rows(*_: object) -> None:
        """Lay the bases out as a checkpoint does, so that a resumed training rounds alike."""
        for state in soap.state.values():
            state["Q"] = [basis.contiguous() if len(basis) else basis for basis in state["Q"]]

    soap.register_step_post_hook(lay_out_bases_by_rows)
    return soap
