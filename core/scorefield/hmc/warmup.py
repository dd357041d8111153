"""Warm-up: bring chains to equilibrium while tuning the step size and the mass, then time their memory."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from scorefield.analysis.chains import autocorrelation_time, split_r_hat
from scorefield.hmc.integrator import LEAPFROG, OMELYAN
from scorefield.hmc.kernel import Chains, Kernel, Outcome
from scorefield.physics.action import Action
from scorefield.physics.clusters import ClusterFlips
from scorefield.physics.signs import SignSweep
from scorefield.physics.vacuum import bare_mass, classical_minimum, domain_walls
from scorefield.runtime import State

MAX_TRAJECTORIES = 10_000
_SETTLING = 20
_SETTLING_SLACK = 1e-3
"""Far from equilibrium the energy is so large that rounding alone would fail the Metropolis test at any step."""
_FIRST_WINDOW = 25
_FEWEST_WINDOWS = 3
_WINDOW_IN_TAU = 20
_LARGEST_R_HAT = 1.1
_FIRST_STEP = 0.3
_NEGLIGIBLE_WALLS = 1e-3
_TWO_WELLS = 0.5 - 1e-6
"""The λ from which a site's potential, (1 − 2λ)φ² + λφ⁴, has a barrier; less a margin, as λ = ½ often comes rounded."""
_SLOW = {"cpu": 3.5, "cuda": 50}
"""The τ_int from which cluster updates pay. A GPU runs dozens of trajectories while the host does one of them."""
_ACCEPTANCE = {LEAPFROG: 0.8, OMELYAN: 0.88}
_VARIANCE_OVER_FOLDED = 1 / (1 - 2 / math.pi)
"""Var(x)/Var(|x|) for a centred Gaussian."""


def initial_kernel(action: Action, plain: bool) -> Kernel:
    """Textbook HMC, or Fourier acceleration with mass 1/G_k.

    That mass gives every mode of the best Gaussian unit frequency, so a length of π/2 decorrelates them all.
    """
    mass, sweep = _stiffness(action), SignSweep(action) if action.theory.lambda_ >= _TWO_WELLS else None
    if plain:
        return Kernel(action, LEAPFROG, torch.ones_like(mass), step_size=0.1, length=1.0, sweep=sweep)
    return Kernel(action, OMELYAN, mass, step_size=_FIRST_STEP, length=math.pi / 2, sweep=sweep)


def initial_chains(action: Action, count: int, generator: torch.Generator) -> Chains:
    """Gaussian fluctuations on top of a mean field between half of the classical minimum and all of it.

    The mean field keeps domain walls out of the broken phase, where they would outlive any warm-up. But on a long,
    thin lattice they belong there, and are as slow to form as to go, so every second chain then starts with a pair.
    Chains that are stuck either way disagree, which R̂ shows.
    """
    lattice, theory = action.lattice, action.theory
    modes = torch.randn((count, *lattice.shape), generator=generator, device=lattice.device)
    modes *= _stiffness(action).rsqrt()
    if not (minimum := classical_minimum(theory)):
        return Chains.at(action, modes)

    share = torch.linspace(0.5, 1, count, device=lattice.device)
    lattice.zero_mode(modes).copy_(share * minimum * math.sqrt(lattice.volume))
    if domain_walls(theory) > _NEGLIGIBLE_WALLS:
        fields, longest = lattice.transform(modes), max(lattice.shape)
        fields[::2].narrow(1 + lattice.shape.index(longest), 0, longest // 2).neg_()
        modes = lattice.transform(fields)
    return Chains.at(action, modes)


def _stiffness(action: Action) -> Tensor:
    """1/G_k of the best Gaussian or, deep in the broken phase, the larger curvature K_k − 3K_0 at a minimum."""
    return (1 / action.gaussian_variances).maximum(action.quadratic - 3 * bare_mass(action.theory)).float()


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
    """Tunes a kernel from the trajectories that it is shown, in windows of doubling length.

    The first window repeats until chains have settled, with steps small enough for the worst placed of them. Each
    later one ends by updating the mass, and adding cluster updates if chains are slow, until a window is long against
    τ_int and its chains agree. The kernel is then frozen. Without `accelerate`, only the step size is tuned.
    """

    def __init__(self, kernel: Kernel, accelerate: bool) -> None:
        self.kernel = replace(kernel, slack=_SETTLING_SLACK)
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
        self._tune_step_size(outcome)
        window.mode_squares += chains.modes.square().mean(0)
        window.gradient_squares += chains.gradient.square().mean(0)
        window.zero_modes.append(self.kernel.action.lattice.zero_mode(chains.modes).abs())
        window.actions.append(chains.action)
        if len(window.actions) == window.length:
            self._close_window()

    def state(self) -> State:
        kernel, window = self.kernel, self._window
        series = {"zero_modes": window.zero_modes, "actions": window.actions}
        return {
            "kernel": {"mass": kernel.mass, "step_size": kernel.step_size, "slack": kernel.slack},
            "clusters": bool(kernel.clusters),
            "counts": [self.trajectories, self._windows],
            "outcome": [self.done, self.converged, self.autocorrelation_time],
            "window": vars(window) | {name: values and torch.stack(values) for name, values in series.items()},
        }

    def restore(self, state: State) -> None:
        clusters = ClusterFlips(self.kernel.action) if state["clusters"] else None
        self.kernel = replace(self.kernel, **state["kernel"], clusters=clusters)
        self.trajectories, self._windows = state["counts"]
        self.done, self.converged, self.autocorrelation_time = state["outcome"]
        window = state["window"]
        self._window = Window(**window | {name: list(window[name]) for name in ("zero_modes", "actions")})

    def _tune_step_size(self, outcome: Outcome) -> None:
        """A Robbins–Monro step of ln ε toward the target acceptance."""
        if self._windows == 0:
            change = 1.5 * (float(outcome.acceptance.min()) - 0.7)
        else:
            excess = float(outcome.acceptance.mean()) - _ACCEPTANCE[self.kernel.integrator]
            # The penalty keeps steps well clear of the size at which chains in the tails blow up.
            excess -= min(1.0, 50 * float(outcome.divergent.double().mean()))
            change = excess / math.sqrt(1 + len(self._window.actions) / 4)
        step_size = min(self.kernel.step_size * math.exp(change), self.kernel.length)
        self.kernel = replace(self.kernel, step_size=step_size)
        self._window.log_step_sizes.append(math.log(step_size))

    def _close_window(self) -> None:
        window = self._window
        if self._windows == 0 and self._still_falling(window):
            self._window = Window(_SETTLING)
            return
        self._windows += 1
        self._window = Window(_FIRST_WINDOW * 2 ** (self._windows - 1))
        if self._windows == 1:
            self.kernel = replace(self.kernel, slack=0.0)
            return

        series = [
            list(torch.stack(values, 1).double().numpy(force=True)) for values in (window.zero_modes, window.actions)
        ]
        self.autocorrelation_time = max(map(autocorrelation_time, series))
        self.converged = (
            self._windows >= _FEWEST_WINDOWS
            and window.length >= _WINDOW_IN_TAU * self.autocorrelation_time
            and all(split_r_hat(chains) < _LARGEST_R_HAT for chains in series)
        )
        self.done = self.converged or self.trajectories + self._window.length > MAX_TRAJECTORIES
        if self.done:
            step_size = math.exp(np.mean(window.log_step_sizes[window.length // 2 :]))
            self.kernel = replace(self.kernel, step_size=step_size)
        elif self._accelerate:
            # A step size that had to be tiny for the old mass would grow back only slowly.
            step_size = max(self.kernel.step_size, _FIRST_STEP)
            self.kernel = replace(self.kernel, mass=self._estimate_mass(window), step_size=step_size)
            if self._windows >= _FEWEST_WINDOWS and self.autocorrelation_time > _SLOW[self.kernel.mass.device.type]:
                self.kernel = replace(self.kernel, clusters=ClusterFlips(self.kernel.action))

    def _still_falling(self, window: Window) -> bool:
        """Whether a chain's action has dropped by far more than its fluctuations, which are about √V."""
        drop = float((window.actions[0] - window.actions[-1]).max())
        return drop > 10 * math.sqrt(self.kernel.action.lattice.volume) and self.trajectories < MAX_TRAJECTORIES / 10

    def _estimate_mass(self, window: Window) -> Tensor:
        """√(⟨(∂S/∂φ_k)²⟩/⟨φ_k²⟩) over each shell, which is 1/G_k for a Gaussian even from a few draws.

        The zero mode has to cross one hump only, as signs are flipped for it, so its width is that of |φ_0|.
        """
        lattice = self.kernel.action.lattice
        squares, gradient_squares = (
            lattice.shell_mean(torch.as_tensor(total) / window.length)
            for total in (window.mode_squares, window.gradient_squares)
        )
        squares[0] = torch.stack(window.zero_modes).var() * _VARIANCE_OVER_FOLDED
        return (gradient_squares / squares).sqrt()[lattice.shell]
