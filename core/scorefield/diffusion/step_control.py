"""How many steps a run needs. Too few bias the flow's ln q while the ESS still looks fine, and cost a path its ESS."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch

from scorefield.analysis.weights import effective_share, relative_weights
from scorefield.diffusion.flow import Flow
from scorefield.diffusion.path import ReversePath, noises_from
from scorefield.diffusion.score import Diffusion
from scorefield.ensemble import Floats
from scorefield.runtime import full_precision, seeded_generator

STEP_COUNTS = (2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256)
_PILOT_SITES = {"spectral": 2**16, "unet": 2**9}
"""For the flow. The UNet's divergence costs a pass for each site."""
_PATH_PILOT_STEPS = (8, 32)
_FEWEST_PATH_STEPS, _MOST_PATH_STEPS = 16, 512
_PATH_VARIANCE = 0.01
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
    """Weighs pilot batches, and keeps their weights, so that only a model's first run pays for them.

    The pilots are the same in every run, so the choice does not depend on a seed.
    """

    def __init__(self, diffusion: Diffusion) -> None:
        self._diffusion, self._lattice = diffusion, diffusion.action.lattice
        self._rounding = _ROUNDING_PER_SITE * self._lattice.volume
        self._flow_log_weights = cache(self._weigh_flow)

    @full_precision()
    def for_flow(self, samples: int, given: int | None = None) -> Steps:
        """The fewest steps that keep every bias under a quarter of the statistical error of `samples` draws.

        Δ is the difference in the pilot's ln w between n and 2n steps. The bias of ln Z is ⟨Δ⟩, and its statistical
        error √((1/ESS − 1)/N). The bias of an observable O is Cov(O, Δ), at most std(O) std(Δ), and its statistical
        error std(O)/√(N·ESS). A `given` number of steps is put to the same test.
        """
        for count in (given,) if given else STEP_COUNTS:
            finer = self._flow_log_weights(2 * count)
            error = _RICHARDSON * (self._flow_log_weights(count) - finer)
            ess, weights = effective_share(finer), relative_weights(finer)
            # With few effective draws in the pilot, the weighted spread would collapse to nothing.
            spread = max(float(error.std()), math.sqrt(np.cov(error, aweights=weights, ddof=0)))
            bias = abs(float(np.average(error, weights=weights))) + spread / math.sqrt(len(finer) * ess)
            allowed_bias = _SHARE_OF_ERROR * math.sqrt(max(0, 1 / ess - 1) / samples)
            allowed_spread = _SHARE_OF_ERROR / math.sqrt(samples * ess)
            if bias <= max(allowed_bias, self._rounding) and spread <= max(allowed_spread, self._rounding):
                return Steps(count, bias + self._rounding, converged=True)
        return Steps(count, bias + self._rounding, converged=False)

    def for_path(self, given: int | None = None) -> Steps:
        """Any number is exact."""
        return Steps(given or self._path_steps, self._rounding, converged=True)

    @cached_property
    @full_precision()
    def _path_steps(self) -> int:
        """With n steps, ln w has about the variance v + c/n. Enough that c/n is 0.01, or a tenth of v."""
        (few, more), shape = _PATH_PILOT_STEPS, (self._pilot_size(2**16), *self._lattice.shape)
        rough, fine = (
            float(ReversePath(self._diffusion, steps).weigh(noises_from(seeded_generator(0, "pilot"), shape))[1].var())
            for steps in _PATH_PILOT_STEPS
        )
        slope = (rough - fine) / (1 / few - 1 / more)
        wanted = slope / max(_PATH_VARIANCE, (fine - slope / more) / 10)
        return min(max(_FEWEST_PATH_STEPS, 16 * math.ceil(wanted / 16)), _MOST_PATH_STEPS)

    def _weigh_flow(self, steps: int) -> Floats:
        size = self._pilot_size(_PILOT_SITES[self._diffusion.architecture.network])
        noise = torch.randn((size, *self._lattice.shape), generator=seeded_generator(0, "pilot"))
        return Flow(self._diffusion, steps).weigh(noise.to(self._lattice.device))[1].numpy(force=True)

    def _pilot_size(self, sites: int) -> int:
        return min(256, max(8, sites // self._lattice.volume))
