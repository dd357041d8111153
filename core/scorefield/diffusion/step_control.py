"""How many steps the flow needs. Too few bias ln q while the ESS still looks fine, so the bias is measured."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from scorefield.analysis.weights import effective_share, relative_weights
from scorefield.diffusion.flow import Diffusion, Flow
from scorefield.ensemble import Floats
from scorefield.runtime import full_precision, seeded_generator

STEP_COUNTS = (2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
_SHARE_OF_ERROR = 0.25
_RICHARDSON = 16 / 15
"""Error of n steps over their difference from 2n, for a method of order 4."""
_ROUNDING_PER_SITE = 2e-7
"""What float32 leaves in ln w at any step count."""


@dataclass(frozen=True)
class Steps:
    """The outcome of step control."""

    count: int
    bias: float
    """Bound on the bias of ln Z, rounding included."""
    converged: bool


class StepControl:
    """Weighs a pilot batch with ever more steps, and keeps the weights, so that only a model's first run pays for it.

    The pilot is the same in every run, so the choice does not depend on a seed.
    """

    def __init__(self, diffusion: Diffusion) -> None:
        lattice = diffusion.action.lattice
        self._pilot = min(256, max(8, 2**16 // lattice.volume))
        self._rounding = _ROUNDING_PER_SITE * lattice.volume
        noise = torch.randn((self._pilot, *lattice.shape), generator=seeded_generator(0, "pilot")).to(lattice.device)

        @cache
        def log_weights(steps: int) -> Floats:
            return Flow(diffusion, steps).weigh(noise)[1].numpy(force=True)

        self._log_weights = log_weights

    @full_precision()
    def choose(self, samples: int) -> Steps:
        """The fewest steps that keep every bias under a quarter of the statistical error of `samples` draws.

        Δ is the difference in the pilot's ln w between n and 2n steps. The bias of ln Z is ⟨Δ⟩, and its statistical
        error √((1/ESS − 1)/N). The bias of an observable O is Cov(O, Δ), at most std(O) std(Δ), and its statistical
        error std(O)/√(N·ESS).
        """
        for count in STEP_COUNTS:
            finer = self._log_weights(2 * count)
            error = _RICHARDSON * (self._log_weights(count) - finer)
            ess, weights = effective_share(finer), relative_weights(finer)
            # With few effective draws in the pilot, the weighted spread would collapse to nothing.
            spread = max(float(error.std()), math.sqrt(np.cov(error, aweights=weights, ddof=0)))
            bias = abs(float(np.average(error, weights=weights))) + spread / math.sqrt(self._pilot * ess)
            allowed_bias = _SHARE_OF_ERROR * math.sqrt(max(0, 1 / ess - 1) / samples)
            allowed_spread = _SHARE_OF_ERROR / math.sqrt(samples * ess)
            if bias <= max(allowed_bias, self._rounding) and spread <= max(allowed_spread, self._rounding):
                return Steps(count, bias + self._rounding, converged=True)
        return Steps(count, bias + self._rounding, converged=False)
