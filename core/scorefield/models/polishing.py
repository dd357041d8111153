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

import torch
from torch import Tensor, nn

from scorefield.analysis.weights import effective_share
from scorefield.errors import NumericalError
from scorefield.kernels.flows import carry_with_score
from scorefield.memory import available_bytes
from scorefield.models.fit import Fit
from scorefield.models.learning_rate import RateSchedule
from scorefield.models.model import Model
from scorefield.models.prior import TwoHumps
from scorefield.models.score import Diffusion, copy_parameters
from scorefield.parts.grids import noise_grid
from scorefield.parts.ode import ADAMS_MOULTON
from scorefield.parts.schedules import SCHEDULES
from scorefield.runtime import State
from scorefield.specs.parts import Scheme
from scorefield.specs.settings import TrainSettings

_SCHEME = Scheme(solver="adams-moulton", schedule="vp", grid="uniform")
"""This scheme evaluates the velocity once at each point of the grid, in order."""
_START = 2.0
"""The flow's first σ, over the width of the widest mode but the zero mode."""
_ZERO_MODE_WIDTH = 1.3
"""The zero mode's noise is this wide, to teach the tails. A perfect flow has no force, so no weights are needed."""
_SITES_PER_UPDATE = {"cpu": 2**11, "cuda": 2**16}
_FEWEST_DRAWS, _MOST_DRAWS = 2, 64
_ROUND_DRAWS = 256
_LOSS_SHARE = 0.03
_LARGEST_FORCE = 9.0
"""A draw's squared force, over the running mean. Draws that start where the two vacua part have far more."""
POLISHING_CAP = 600
_RATE = 5e-3
_UPDATES_AT_FULL_RATE = 1000
"""From here on the rate falls as 1/√updates, so that a long or a resumed polishing does not shake what it has."""
_UPDATES_BETWEEN_CHECKS = 100
_FORCE_ERRORS = (0.002, 0.01)
"""The range in which the steps hold the force's squared error, over its square. At 16², λ = 0.5 and fixed steps,
polishing still gains at 0.005, and runs away from 0.05 on."""
_STEP_FACTOR = 1.2
_MOST_STEPS = 96


class Polishing(Fit):
    """Its loss is |∇ ln w|² in whitened modes.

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
    ) -> None:
        """`zero_modes` are φ_0 of draws from the model so far. A polished `earlier` one, of this theory, goes on."""
        self._model, self._generator, self._variances = model, generator, model.variances.double()
        self._lattice = lattice = model.action.lattice
        zero, lowest = model.network.variances[:2].tolist()
        start = min(model.architecture.sigma_max, _START * math.sqrt(max(1, lowest)))
        model.add_polished(start)
        self._humps, age = TwoHumps(zero_modes / math.sqrt(zero + start**2), start**2 / (zero + start**2)), 0
        if earlier and earlier.diffusion.polished:
            copy_parameters(earlier.diffusion.polished, model.flow_network)
            self._humps, age = earlier.diffusion.prior.as_two_humps().to(lattice.device), earlier.training.updates

        def rate(completed: int) -> float:
            """The rate is lower on a large lattice, as noise in the weights adds to the variance of ln w per site."""
            return _RATE / math.sqrt(max(1, lattice.volume / 16**2, (age + completed) / _UPDATES_AT_FULL_RATE))

        updates = settings.updates and settings.updates - settings.score_updates
        rate_schedule = RateSchedule(rate, updates, settings.max_seconds, POLISHING_CAP)
        super().__init__(_soap(nn.ModuleList([model.flow_network, self._humps])), rate_schedule, lattice.device)

        self._draws, self._fewest_steps = _draws_and_steps(lattice.volume, lattice.device)
        self.steps = self._highest_steps = self._fewest_steps
        self._steps_taken = 0
        affordable = self.steps * available_bytes(lattice.device) // polishing_bytes(settings, lattice.device)
        self._most_steps = min(max(self.steps, affordable), _MOST_STEPS)
        self._log_weights = self._variances.new_empty(0)

    def update(self) -> None:
        noise = torch.randn((self._draws, *self._lattice.shape), generator=self._generator, device=self._lattice.device)
        self._lattice.zero_mode(noise).mul_(_ZERO_MODE_WIDTH)
        if self.learned % _UPDATES_BETWEEN_CHECKS == _UPDATES_BETWEEN_CHECKS - 1:
            self.adapt_steps(noise)
        end, force, log_weights = self.follow(noise, self.steps)
        self._steps_taken += self.steps
        squares = force.square().sum(self._lattice.axes)
        if self.learned:
            kept = (_LARGEST_FORCE * self.loss / squares).clamp(max=1)
            force, squares = force * self._lattice.spread(kept.sqrt()), squares * kept
        self.loss.lerp_(squares.mean(), max(_LOSS_SHARE, 1 / (1 + self.learned)))
        self._descend((end * force).sum() / self._draws)

        self._log_weights = torch.cat([self._log_weights, log_weights])
        if len(self._log_weights) >= _ROUND_DRAWS:
            self._close_round()

    @property
    def slowdown(self) -> float:
        return self._highest_steps * self.learned / self._steps_taken if self.learned else 1.0

    def conclude(self) -> None:
        self._model.prior.become(self._humps)

    def follow(self, noise: Tensor, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """From noise (N, *shape): the flow's whitened end, with its graph; −∇ ln w there; and ln w plus a constant."""
        model, lattice = self._model, self._lattice
        sigmas = noise_grid(_SCHEME, self._variances, *model.flow_range, steps)
        tableau = ADAMS_MOULTON.tableau(SCHEDULES[_SCHEME.schedule], sigmas)
        start, zero_modes = noise.clone(), self._humps(lattice.zero_mode(noise))
        lattice.zero_mode(start).copy_(zero_modes)
        with torch.no_grad():
            score, scale = -noise, model.variances.sqrt()
            lattice.zero_mode(score).copy_(self._humps.score(zero_modes))
        velocity = model.velocity(model.variances.new_tensor(sigmas))
        change, score_change, log_determinant = carry_with_score(velocity, tableau, start, score)
        end = start + change
        with torch.no_grad():
            log_start = self._humps.log_density(zero_modes) - noise.double().flatten(1)[:, 1:].square().sum(1) / 2
            log_weights = log_determinant - log_start - model.action.of_modes(scale * end)
            return end, score + score_change + scale * model.action.mode_gradient(scale * end), log_weights

    def state(self) -> State:
        return super().state() | {
            "humps": self._humps.state_dict(),
            "log_weights": self._log_weights,
            "steps": [self.steps, self._highest_steps, self._most_steps, self._steps_taken],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._humps.load_state_dict(state["humps"])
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
            self.steps = max(math.ceil(self.steps / _STEP_FACTOR), self._fewest_steps)

    def _close_round(self) -> None:
        log_weights, self._log_weights = self._log_weights, self._log_weights[:0]
        if not log_weights.isfinite().all():
            raise NumericalError("the weights of the draws are not finite")
        self.ess, self.ess_draws = effective_share(log_weights.numpy(force=True)), len(log_weights)


def polishing_bytes(settings: TrainSettings, device: torch.device) -> int:
    """About the peak memory of an update, counted from what it keeps: every step's activations and filters."""
    volume, channels = settings.theory.volume, settings.channels
    draws, steps = _draws_and_steps(volume, device)
    return volume * (steps + 1) * (draws * (150 + 8 * channels) + 20 * channels)


def _draws_and_steps(volume: int, device: torch.device) -> tuple[int, int]:
    draws = max(_FEWEST_DRAWS, min(_SITES_PER_UPDATE[device.type] // volume, _MOST_DRAWS))
    return draws, min(max(12, round(2 * math.log2(volume)) - 2), 28)


def _soap(learner: nn.Module) -> torch.optim.Optimizer:
    """Adam in the eigenbases of each layer's gradients. Here that more than halves the variance of ln w."""
    from pytorch_optimizer import SOAP

    parameters = list(learner.requires_grad_(True).parameters())
    soap = SOAP(parameters, betas=(0.9, 0.99), weight_decay=0, max_precondition_dim=512, precondition_1d=True)

    def lay_out_bases_by_rows(*_: object) -> None:
        """Lay the bases out as a checkpoint does, so that a resumed training rounds alike."""
        for state in soap.state.values():
            state["Q"] = [basis.contiguous() if len(basis) else basis for basis in state["Q"]]

    soap.register_step_post_hook(lay_out_bases_by_rows)
    return soap
