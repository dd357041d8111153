"""How many steps a run needs. Too few bias the flow's ln q while the ESS still looks fine, and cost a path its ESS."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch

from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Floats
from scorefield.errors import NumericalError
from scorefield.models.flow import Flow
from scorefield.models.noise import noise_with, stratified_normal
from scorefield.models.path import ReversePath, noises_from
from scorefield.models.score import Diffusion
from scorefield.parts.ode import ODE_SOLVERS
from scorefield.runtime import full_precision, seeded_generator
from scorefield.specs.parts import Scheme

STEP_COUNTS = (2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384, 512)
_TRUSTED = Scheme(mode="ode")
_STEEPEST_ORDER = 6
"""No solver's error is expected to fall faster, so counts that would fail even then are not tried."""
_PILOT_SITES = {"spectral": 2**16, "unet": 2**9}
"""The size of a flow's pilot batch. The UNet's divergence costs a pass for each site."""
_PILOT_WIDTH = 1.4
"""The width of the zero mode's noise. The flow errs most at large magnetizations, which a plain pilot would miss."""
_PATH_PILOT_STEPS = (8, 32)
_FEWEST_PATH_STEPS, _MOST_PATH_STEPS = 16, 512
_PATH_VARIANCE = 0.01
_SHARE_OF_ERROR = 0.25
_ROUNDING_PER_SITE = 2e-7
"""What float32 leaves in ln w at any step count."""
_HOPELESS = 1e6


@dataclass(frozen=True)
class Steps:
    """The outcome of step control."""

    count: int
    bias: float
    """Bound on the bias of ln Z, rounding included. For a Markov chain, the mismatch of ln q in the two directions."""
    converged: bool


class StepControl:
    """Weighs pilot batches, and keeps their weights, so that only a model's first run pays for them.

    The pilots are the same in every run, so the choice does not depend on a seed.
    """

    def __init__(self, diffusion: Diffusion) -> None:
        self._diffusion, self._lattice = diffusion, diffusion.action.lattice
        self._rounding = _ROUNDING_PER_SITE * self._lattice.volume
        self._flow_log_weights = lru_cache(256)(self._weigh_flow)
        self._path_steps = lru_cache(16)(self._find_path_steps)

    @full_precision()
    def choose(self, scheme: Scheme, samples: int, given: int | None = None, most: int | None = None) -> Steps:
        """The steps for a run of `samples` draws. Any number is exact for a path.

        The flow takes the fewest, up to `most`, that keep its bias within bounds. A `given` number is only judged.
        """
        if scheme.mode == "sde":
            return Steps(given or self._path_steps(scheme), self._rounding, converged=True)
        count, most = given or STEP_COUNTS[0], given or most or STEP_COUNTS[-1]
        while True:
            try:
                bias, excess = self._judge(scheme, count, samples)
            except NumericalError:  # too few steps can be unstable
                if count == most:
                    raise
                bias = excess = math.inf
            if excess <= 1 or count == most:
                return Steps(count, bias + self._rounding, converged=excess <= 1)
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
        flow = Flow(self._diffusion, steps)
        fields, forward = flow.draw(self._pilot_noise())
        difference = (flow.log_density(fields) - forward).nan_to_num(_HOPELESS, _HOPELESS, _HOPELESS).numpy(force=True)
        return math.sqrt(np.average(difference**2, weights=self._pilot_shares))

    def _judge(self, scheme: Scheme, count: int, samples: int) -> tuple[float, float]:
        """The bias of ln Z, and the largest bias over its bound: a quarter of the statistical error, or rounding.

        Δ is the error of the pilot's ln w, by Richardson's rule for the default. The bias of ln Z is ⟨Δ⟩, and its
        statistical error √((1/ESS − 1)/N). The bias of an observable O is Cov(O, Δ), at most std(O) std(Δ), and its
        statistical error std(O)/√(N·ESS).
        """
        finer = self._reference(scheme, count, samples)
        error = self._flow_log_weights(scheme, count) - finer
        if scheme == _TRUSTED:
            error /= 1 - 0.5 ** ODE_SOLVERS[scheme.solver].order
        drawn, weights = self._pilot_shares, relative_weights(finer)
        ess = np.average(weights, weights=drawn) ** 2 / np.average(weights**2, weights=drawn)
        shares = drawn * weights / (drawn @ weights)
        # With few effective draws in the pilot, the spread under the theory would collapse to nothing.
        spread = math.sqrt(max(np.cov(error, aweights=each, ddof=0) for each in (drawn, shares)))
        bias = float(abs(shares @ error) + 2 * spread * np.linalg.norm(shares))
        allowed_bias = _SHARE_OF_ERROR * math.sqrt(max(0, 1 / ess - 1) / samples)
        allowed_spread = _SHARE_OF_ERROR / math.sqrt(samples * ess)
        return bias, max(bias / max(allowed_bias, self._rounding), spread / max(allowed_spread, self._rounding))

    def _reference(self, scheme: Scheme, count: int, samples: int) -> Floats:
        """Another scheme is not held against itself: on a poor grid, n and 2n steps can both leap over the flow."""
        steps = count if scheme == _TRUSTED else self.choose(_TRUSTED, samples).count
        return self._flow_log_weights(_TRUSTED, 2 * steps)

    def _find_path_steps(self, scheme: Scheme) -> int:
        """With n steps, ln w has about the variance v + c/n. Enough that c/n is 0.01, or a tenth of v."""
        (few, more), shape = _PATH_PILOT_STEPS, (self._pilot_size(2**16), *self._lattice.shape)
        paths = (ReversePath(self._diffusion, steps, scheme) for steps in _PATH_PILOT_STEPS)
        rough, fine = (float(path.weigh(noises_from(seeded_generator(0, "pilot"), shape))[1].var()) for path in paths)
        slope = (rough - fine) / (1 / few - 1 / more)
        wanted = slope / max(_PATH_VARIANCE, (fine - slope / more) / 10)
        return min(max(_FEWEST_PATH_STEPS, 16 * math.ceil(wanted / 16)), _MOST_PATH_STEPS)

    @cached_property
    def _pilot_zero_modes(self) -> torch.Tensor:
        size = self._pilot_size(_PILOT_SITES[self._diffusion.architecture.network])
        return _PILOT_WIDTH * stratified_normal(size, seeded_generator(0, "pilot's zero modes"))

    @property
    def _pilot_shares(self) -> Floats:
        """The weights that turn the wide pilot into ordinary draws."""
        shares: Floats = np.exp((_PILOT_WIDTH**-2 - 1) * self._pilot_zero_modes.numpy().astype(float) ** 2 / 2)
        return shares

    def _pilot_noise(self) -> torch.Tensor:
        return noise_with(self._pilot_zero_modes, self._lattice, seeded_generator(0, "pilot")).to(self._lattice.device)

    def _weigh_flow(self, scheme: Scheme, steps: int) -> Floats:
        return Flow(self._diffusion, steps, scheme).weigh(self._pilot_noise())[1].numpy(force=True)

    def _pilot_size(self, sites: int) -> int:
        return min(256, max(8, sites // self._lattice.volume))


def _next_count(count: int, excess: float, most: int) -> int:
    """The fewest steps that could bring an error down by that factor."""
    promising = count * min(2, excess ** (1 / _STEEPEST_ORDER))
    return min([most, *(more for more in STEP_COUNTS if more > count and more >= promising)])
