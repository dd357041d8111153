"""How many steps a run needs. Too few bias the flow's ln q while the ESS still looks fine, and cost a path its ESS."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scorefield.errors import NumericalError
from scorefield.models.flow import Flow
from scorefield.models.path import ReversePath, noises_from
from scorefield.models.pilots import Pilot, discrepancy, fly, pilot_noise
from scorefield.models.score import Diffusion
from scorefield.parts.ode import ODE_SOLVERS
from scorefield.runtime import full_precision, seeded_generator
from scorefield.specs.parts import Scheme

STEP_COUNTS = (2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384, 512)
_TRUSTED = Scheme(mode="ode")
_STEEPEST_ORDER = 6
"""No solver's error is expected to fall faster, so counts that would fail even then are not tried."""
_PILOT_SITES = {"spectral": 2**16, "unet": 2**9}
"""The size of a pilot that may accept a count of steps. The UNet's divergence costs a pass for each site."""
_FEWEST_PILOT_DRAWS = {"spectral": 32, "unet": 8}
_MOST_PILOT_DRAWS = 128
_PILOT_GROWTH = 4
_LARGEST_PILOT_SHARE = 1 / 16
"""Where its own error leaves the verdict open, a pilot grows, up to this share of the run and this many sites."""
_LARGEST_PILOT_SITES = 2**23
_MOST_FOR_CONTROLS = 4
"""Controls may ask for so many times the steps that would do without them. Any bias that is left widens the errors."""
_PATH_PILOT_STEPS = (8, 32)
_FEWEST_PATH_STEPS, _MOST_PATH_STEPS = 16, 512
_PATH_VARIANCE = 0.01
_SHARE_OF_ERROR = 0.25
ROUNDING_PER_SITE = 2e-7
"""What float32 leaves in ln w at any step count."""
_HOPELESS = 1e6


@dataclass(frozen=True)
class Steps:
    """The outcome of step control."""

    count: int
    bias: float
    """Bound on the bias of ln Z, rounding included. For a Markov chain, the mismatch of ln q in the two directions."""
    converged: bool
    observable_bias: float = 0.0
    """Bound on the bias of an observable over its scatter, rounding included."""


class _Verdict(NamedTuple):
    """Each excess is the largest bias over its bound."""

    steps: Steps
    excess: float
    excess_with_controls: float
    is_open: bool
    """Whether a larger pilot might pass where this one has not."""


class StepControl:
    """Weighs pilot batches, and keeps their weights, so that only a model's first run pays for them."""

    def __init__(self, diffusion: Diffusion) -> None:
        self._diffusion, self._lattice, network = diffusion, diffusion.action.lattice, diffusion.architecture.network
        self._rounding, self._fewest_draws = ROUNDING_PER_SITE * self._lattice.size, _FEWEST_PILOT_DRAWS[network]
        self._draws = min(_MOST_PILOT_DRAWS, max(self._fewest_draws, _PILOT_SITES[network] // self._lattice.size))
        self._pilot = lru_cache(256)(self._fly)
        self._path_steps = lru_cache(16)(self._find_path_steps)

    @full_precision()
    def choose(
        self, scheme: Scheme, samples: int, given: int | None = None, most: int | None = None, controlled: bool = False
    ) -> Steps:
        """The steps for a run of `samples` draws. Any number is exact for a path.

        The flow takes the fewest, up to `most`, that keep its bias within bounds. A `given` number is only judged.
        If the run is `controlled`, the bounds are those of the far smaller errors that control variates give.
        """
        if scheme.mode == "sde":
            return Steps(given or self._path_steps(scheme), self._rounding, converged=True)
        count, most = given or STEP_COUNTS[0], given or most or STEP_COUNTS[-1]
        while True:
            try:
                steps, excess, with_controls, _ = self._judge(scheme, count, samples, controlled)
            except NumericalError:  # too few steps can be unstable
                if count == most:
                    raise
                excess = math.inf
            if excess <= 1:
                most, excess = min(most, _MOST_FOR_CONTROLS * count), with_controls
            if excess <= 1 or count == most:
                return steps
            count = _next_count(count, excess, most)

    @full_precision()
    def choose_reversible(self, samples: int, given: int | None = None) -> Steps:
        """As `choose`, for a Markov chain, which also needs ln q by the flow and by its inverse to agree.

        Their difference errs in each Metropolis test, and so biases ⟨O⟩ by at most about its size times std(O).
        """
        forward, most = self.choose(_TRUSTED, samples, given), given or STEP_COUNTS[-1]
        count, allowed = forward.count, max(_SHARE_OF_ERROR / math.sqrt(samples), self._rounding)
        while (mismatch := self._mismatch(count)) > allowed and count < most:
            count = _next_count(count, mismatch / allowed, most)
        return Steps(count, mismatch, converged=forward.converged and mismatch <= allowed)

    def _mismatch(self, steps: int) -> float:
        flow, (noise, drawn) = Flow(self._diffusion, steps), pilot_noise(self._lattice, self._draws)
        fields, forward = flow.draw(noise)
        difference = (flow.log_density(fields) - forward).nan_to_num(_HOPELESS, _HOPELESS, _HOPELESS).numpy(force=True)
        return math.sqrt(np.average(difference**2, weights=drawn))

    def _judge(self, scheme: Scheme, count: int, samples: int, controlled: bool) -> _Verdict:
        """A small pilot turns most counts down, and only a larger one may accept one."""
        size, largest = (
            self._fewest_draws,
            min(_LARGEST_PILOT_SHARE * samples, _LARGEST_PILOT_SITES / self._lattice.size),
        )
        while True:
            verdict = self._verdict(scheme, count, samples, size, controlled)
            if size < self._draws and (verdict.is_open or verdict.excess_with_controls <= 1):
                size = self._draws
            elif verdict.is_open and self._diffusion.default_weights == "flow" and _PILOT_GROWTH * size <= largest:
                size *= _PILOT_GROWTH
            else:
                return verdict

    def _verdict(self, scheme: Scheme, count: int, samples: int, size: int, controlled: bool) -> _Verdict:
        """Each bias may be a quarter of its statistical error, or what rounding leaves.

        That error is √((1/ESS − 1)/N) for ln Z, and 1/√(N·ESS) times its scatter for an observable. Controls can bring
        the latter down to about twice the former. The default scheme is held against twice its steps, by
        Richardson's rule. Another is not held against itself: on a poor grid, n and 2n steps can both leap over a flow.
        """
        is_trusted = scheme == _TRUSTED
        finer = 2 * (count if is_trusted else self.choose(_TRUSTED, samples, controlled=controlled).count)
        factor = 1 / (1 - 0.5 ** ODE_SOLVERS[scheme.solver].order) if is_trusted else 1
        found = discrepancy(
            self._pilot(scheme, count, size), self._pilot(_TRUSTED, finer, size), self._lattice.size, factor
        )

        least = _SHARE_OF_ERROR * math.sqrt((max(0, 1 / found.ess - 1) + 1 / samples) / samples)
        of_spread = found.spread / max(_SHARE_OF_ERROR / math.sqrt(samples * found.ess), self._rounding)
        (log_z, log_z_error), (biases, errors) = found.log_z, found.observables
        allowed_log_z, allowed = (
            max(least, self._rounding),
            np.maximum(2 * least, found.rounding) if controlled else math.inf,
        )
        excess = max(of_spread, (bias := log_z + 2 * log_z_error) / allowed_log_z)
        with_controls = max(excess, float(np.max((biases + errors) / allowed)))
        at_best = max(of_spread, (log_z - log_z_error) / allowed_log_z, np.max((biases - errors) / allowed))
        steps = Steps(count, bias + self._rounding, excess <= 1, float(np.max(biases + errors + found.rounding)))
        return _Verdict(steps, excess, with_controls, is_open=at_best <= 1 < with_controls)

    def _fly(self, scheme: Scheme, steps: int, size: int) -> Pilot:
        return fly(Flow(self._diffusion, steps, scheme), size)

    def _find_path_steps(self, scheme: Scheme) -> int:
        """With n steps, ln w has about the variance v + c/n. Enough that c/n is 0.01, or a tenth of v."""
        (few, more), shape = _PATH_PILOT_STEPS, (min(256, max(8, 2**16 // self._lattice.size)), *self._lattice.shape)
        paths = (ReversePath(self._diffusion, steps, scheme) for steps in _PATH_PILOT_STEPS)
        rough, fine = (float(path.weigh(noises_from(seeded_generator(0, "pilot"), shape))[1].var()) for path in paths)
        slope = (rough - fine) / (1 / few - 1 / more)
        wanted = slope / max(_PATH_VARIANCE, (fine - slope / more) / 10)
        return min(max(_FEWEST_PATH_STEPS, 16 * math.ceil(wanted / 16)), _MOST_PATH_STEPS)


def _next_count(count: int, excess: float, most: int) -> int:
    """The fewest steps that could bring an error down by that factor."""
    promising = count * min(2, excess ** (1 / _STEEPEST_ORDER))
    return min([most, *(more for more in STEP_COUNTS if more > count and more >= promising)])
