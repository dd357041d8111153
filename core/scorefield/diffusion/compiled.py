"""The spectral network's filters and site-wise layer as one compiled loop, for draws on a CPU.

By torch, the hidden units of a batch fill megabytes that are allocated, written and read again at every step. Here
they never leave the first-level cache.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy import uintp
from numpy.typing import NDArray
from torch import Tensor

from scorefield.diffusion.sines import sine_and_cosine
from scorefield.physics.butterflies import Block, Plan, aligned_zeros, compiled, gather, plan_for, scatter, transform
from scorefield.physics.lattice import Lattice

_SMALLEST_VOLUME = 2**6
"""Below it, the usual number of draws takes less time than compiling."""
_MOST_CHANNELS = 12
"""With more, their weights no longer fit the registers."""
_STRETCH = 512
"""Values of each channel that go through all the units together."""


def compiled_plan(lattice: Lattice, channels: int) -> Plan | None:
    """None where the loop does not pay."""
    return plan_for(lattice) if lattice.volume >= _SMALLEST_VOLUME and channels <= _MOST_CHANNELS else None


def filtered_units(
    plan: Plan,
    modes: Tensor,
    filter_in: Tensor,
    filter_out: Tensor,
    weight_in: Tensor,
    weight_out: Tensor,
    gain: Tensor,
) -> tuple[Tensor, Tensor]:
    """Σ_c out_c ∗ [W₂ sin(W₁h)]_c as (B, V), and Σ_j g_j Σ_x cos(W₁h)_{j,x} as (B,) in float64.

    `modes` are (B, V), and the rest are as in `Coefficients` at one noise level. Nothing has a gradient.
    """
    channels, volume = filter_in.shape
    value, divergence = modes.new_empty(modes.shape), torch.zeros(len(modes), dtype=torch.float64)
    given = (modes, filter_in / volume**0.5, filter_out / volume**0.5, weight_in, weight_out.T, gain)
    arrays = (each.contiguous().numpy(force=True) for each in given)
    work = aligned_zeros((channels + 3) * volume * plan.lanes).reshape(channels + 3, -1)
    stretch = aligned_zeros(2 * (channels + 1) * _STRETCH)
    _loop_for(channels)(plan, *arrays, work, stretch, value.numpy(), divergence.numpy())
    return value, divergence


@cache
def _loop_for(channels: int) -> Callable[..., None]:
    """With their number fixed, the loops over channels are unrolled, and the loop over sites can be vectorised."""

    @compiled
    def site_layer(weight_in: Block, weight_out: Block, gain: Block, work: Block, stretch: Block) -> None:
        """Replace the first blocks, h, by W₂ sin(W₁h), and the next by Σ_j g_j cos(W₁h)_j.

        `stretch` holds part of one unit, of those sums, and of h. Three short loops overlap better than a long one.
        """
        sums, cosines, inputs = _STRETCH, (channels + 1) * _STRETCH, (channels + 2) * _STRETCH
        for start in range(0, work.shape[1], _STRETCH):
            count = min(_STRETCH, work.shape[1] - start)
            for i in range(sums, inputs):
                stretch[i] = 0
            for channel in range(channels):
                for i in range(count):
                    stretch[inputs + channel * _STRETCH + i] = work[channel, uintp(start + i)]
            for unit in range(len(gain)):
                for i in range(_STRETCH):
                    phase = np.float32(0)
                    for channel in range(channels):
                        phase += weight_in[unit, channel] * stretch[inputs + channel * _STRETCH + i]
                    stretch[i] = phase
                for i in range(_STRETCH):
                    stretch[i], cosine = sine_and_cosine(stretch[i])
                    stretch[cosines + i] += gain[unit] * cosine
                for i in range(_STRETCH):
                    for channel in range(channels):
                        stretch[sums + channel * _STRETCH + i] += weight_out[unit, channel] * stretch[i]
            for channel in range(channels + 1):
                for i in range(count):
                    work[channel, uintp(start + i)] = stretch[sums + channel * _STRETCH + i]

    @compiled
    def loop(
        plan: Plan,
        modes: Block,
        filter_in: Block,
        filter_out: Block,
        weight_in: Block,
        weight_out: Block,
        gain: Block,
        work: Block,
        stretch: Block,
        value: Block,
        divergence: NDArray[np.float64],
    ) -> None:
        lanes, cosines, block, spare = plan.lanes, work[channels], work[channels + 1], work[channels + 2]
        for first in range(0, len(modes), lanes):
            gather(modes[first:], block, lanes)
            for channel in range(channels):
                _filter(filter_in[channel], block, work[channel], False)
                transform(plan, plan.to_sites, work[channel], spare)
            site_layer(weight_in, weight_out, gain, work, stretch)
            for channel in range(channels):
                transform(plan, plan.to_modes, work[channel], spare)
                _filter(filter_out[channel], work[channel], block, channel > 0)
            scatter(block, value[first:], lanes)
            for site in range(modes.shape[1]):
                for lane in range(min(lanes, len(modes) - first)):
                    divergence[uintp(first + lane)] += cosines[uintp(site * lanes + lane)]

    return loop


@compiled
def _filter(factors: Block, source: Block, target: Block, add: bool) -> None:
    """Write or add to one block the product of another with a factor for each mode, (V,)."""
    lanes = len(source) // len(factors)
    for mode in range(len(factors)):
        factor = factors[mode]
        for i in range(uintp(mode * lanes), uintp((mode + 1) * lanes)):
            target[i] = factor * source[i] + (target[i] if add else np.float32(0))
