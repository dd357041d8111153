"""Warm-up: bring chains to equilibrium while tuning the step size and the mass, then time their memory."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.analysis.chains import autocorrelation_time, split_r_hat
from scorefield.runtime import State
from scorefield.samplers.hmc.integrator import LEAPFROG, OMELYAN
from scorefield.samplers.hmc.transition import Chains, Outcome, Transition

MAX_TRAJECTORIES = 10_000
_SETTLING = 20
_SETTLING_SLACK = 1e-3
"""Far from equilibrium the energy is so large that rounding alone would fail the Metropolis test at any step."""
_FIRST_WINDOW = 25
_FEWEST_WINDOWS = 3
_WINDOW_IN_TAU = 20
_LARGEST_R_HAT = 1.1
_FIRST_STEP = 0.3
_ROUNDING = 1e-5
"""Values from single-precision modes that differ by less than this share are taken to be equal."""
_SLOW = {"cpu": 3.5, "cuda": 50}
"""The τ_int from which cluster updates pay. A GPU runs dozens of trajectories while the host does one of them."""
_ACCEPTANCE = {LEAPFROG: 0.8, OMELYAN: 0.88}
_VARIANCE_OVER_FOLDED = 1 / (1 - 2 / math.pi)
"""Var(x)/Var(|x|) for a centred Gaussian."""


def initial_transition(action: Action, plain: bool) -> Transition:
    """Textbook HMC, or Fourier acceleration with the action's stiffness as the mass.

    That mass gives every mode of the best Gaussian unit frequency, so a length of π/2 decorrelates them all. A
    constrained field has no trajectories, and so nothing to tune.
    """
    if action.theory.is_constrained:
        mass = torch.ones(action.lattice.shape, device=action.lattice.device)
        return Transition(action, OMELYAN, mass, step_size=0.0, length=0.0, clusters=True)
    if plain:
        return Transition(action, LEAPFROG, torch.ones_like(action.stiffness), step_size=0.1, length=1.0)
    return Transition(action, OMELYAN, action.stiffness, step_size=_FIRST_STEP, length=math.pi / 2)


@dataclass
class Window:
    """What a stretch of warm-up has seen."""

    length: int
    mode_squares: Tensor | float = 0.0
    gradient_squares: Tensor | float = 0.0
    zero_modes: list[Tensor] = field(default_factory=list)
    actions: list[Tensor] = field(default_factory=list)
    log_step_sizes: list[float] = field(default_factory=list)


class Warmup:
    """Tunes a transition from the trajectories that it is shown, in windows of doubling length.

    The first window repeats until chains have settled, with steps small enough for the worst placed of them. Each
    later one ends by updating the mass, and adding cluster updates if chains are slow, until a window is long against
    τ_int and its chains agree. The transition is then frozen. Without `accelerate`, only the step size is tuned.
    """

    def __init__(self, transition: Transition, accelerate: bool) -> None:
        self.transition = replace(transition, slack=_SETTLING_SLACK)
        self.trajectories = 0
        self.done = False
        self.converged = False
        self.autocorrelation_time = 0.5
        """The worse τ_int of |m| and S in the last window, in trajectories."""
        self._accelerate = accelerate
        self._windows = 0
        self._window = Window(_SETTLING)

    def observe(self, chains: Chains, outcome: Outcome) -> None:
        """Learn from one trajectory of every chain."""
        window = self._window
        self.trajectories += 1
        if self.transition.length:
            self._tune_step_size(outcome)
        window.mode_squares += chains.modes.square().mean(0)
        window.gradient_squares += chains.gradient.square().mean(0)
        lattice, mirror = self.transition.action.lattice, self.transition.action.theory.mirror
        window.zero_modes.append((lattice.zero_modes(chains.modes) - mirror * math.sqrt(lattice.volume)).norm(dim=1))
        window.actions.append(chains.action)
        if len(window.actions) == window.length:
            self._close_window()

    def state(self) -> State:
        transition, window = self.transition, self._window
        series = {"zero_modes": window.zero_modes, "actions": window.actions}
        return {
            "transition": {name: getattr(transition, name) for name in ("mass", "step_size", "slack", "clusters")},
            "counts": [self.trajectories, self._windows],
            "outcome": [self.done, self.converged, self.autocorrelation_time],
            "window": vars(window) | {name: values and torch.stack(values) for name, values in series.items()},
        }

    def restore(self, state: State) -> None:
        self.transition = replace(self.transition, **state["transition"])
        self.trajectories, self._windows = state["counts"]
        self.done, self.converged, self.autocorrelation_time = state["outcome"]
        window = state["window"]
        self._window = Window(**window | {name: list(window[name]) for name in ("zero_modes", "actions")})

    def _tune_step_size(self, outcome: Outcome) -> None:
        """A Robbins–Monro step of ln ε toward the target acceptance."""
        if self._windows == 0:
            change = 1.5 * (float(outcome.acceptance.min()) - 0.7)
        else:
            excess = float(outcome.acceptance.mean()) - _ACCEPTANCE[self.transition.integrator]
            # The penalty keeps steps well clear of the size at which chains in the tails blow up.
            excess -= min(1.0, 50 * float(outcome.divergent.double().mean()))
            change = excess / math.sqrt(1 + len(self._window.actions) / 4)
        step_size = min(self.transition.step_size * math.exp(change), self.transition.length)
        self.transition = replace(self.transition, step_size=step_size)
        self._window.log_step_sizes.append(math.log(step_size))

    def _close_window(self) -> None:
        window = self._window
        if self._windows == 0 and self._still_falling(window):
            self._window = Window(_SETTLING)
            return
        self._windows += 1
        self._window = Window(_FIRST_WINDOW * 2 ** (self._windows - 1))
        if self._windows == 1:
            self.transition = replace(self.transition, slack=0.0)
            return

        series = [
            list(torch.stack(values, 1).double().numpy(force=True)) for values in (window.zero_modes, window.actions)
        ]
        if self.transition.action.theory.is_constrained:  # where all chains may rightly rest in one state
            series = [chains for chains in series if np.ptp(chains) > _ROUNDING * np.abs(chains).max()]
        self.autocorrelation_time = max(map(autocorrelation_time, series), default=0.5)
        self.converged = (
            self._windows >= _FEWEST_WINDOWS
            and window.length >= _WINDOW_IN_TAU * self.autocorrelation_time
            and all(split_r_hat(chains) < _LARGEST_R_HAT for chains in series)
        )
        self.done = self.converged or self.trajectories + self._window.length > MAX_TRAJECTORIES
        if self.transition.length:
            self._retune(window)

    def _retune(self, window: Window) -> None:
        if self.done:
            step_size = math.exp(np.mean(window.log_step_sizes[window.length // 2 :]))
            self.transition = replace(self.transition, step_size=step_size)
        elif self._accelerate:
            # A step size that had to be tiny for the old mass would grow back only slowly.
            step_size = max(self.transition.step_size, _FIRST_STEP)
            self.transition = replace(self.transition, mass=self._estimate_mass(window), step_size=step_size)
            if self._windows >= _FEWEST_WINDOWS and self.autocorrelation_time > _SLOW[self.transition.mass.device.type]:
                self.transition = replace(self.transition, clusters=bool(self.transition.action.cluster_move))

    def _still_falling(self, window: Window) -> bool:
        """Whether a chain's action has dropped by far more than its fluctuations, which are about √V."""
        drop = float((window.actions[0] - window.actions[-1]).max())
        return drop > 10 * math.sqrt(self.transition.action.lattice.size) and self.trajectories < MAX_TRAJECTORIES / 10

    def _estimate_mass(self, window: Window) -> Tensor:
        """√(⟨(∂S/∂φ_k)²⟩/⟨φ_k²⟩) over each shell, which is 1/G_k for a Gaussian even from a few draws.

        The zero mode has to cross one hump only, as reflections take it to the other, so its width is that of its
        distance from the mirror.
        """
        lattice = self.transition.action.lattice
        squares, gradient_squares = (
            lattice.shell_mean(torch.as_tensor(total) / window.length)
            for total in (window.mode_squares, window.gradient_squares)
        )
        squares[0] = torch.stack(window.zero_modes).var() * _VARIANCE_OVER_FOLDED
        return (gradient_squares / squares).sqrt()[lattice.shell]
