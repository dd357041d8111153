"""The spectral network's filters and site-wise layer, Σ_c out_c ∗ [W₂ sin(W₁h)]_c with h_c = in_c ∗ z.

By torch, the hidden units of a batch fill megabytes that are allocated, written and read again at every step. In the
compiled loop they never leave the first-level cache. Shapes use T noise levels, B fields, C channels and U units.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy import uintp
from numpy.typing import NDArray
from torch import Tensor

from scorefield.kernels.base import Kernel, compiled
from scorefield.kernels.hartley import Block, Plan, aligned_zeros, gather, plan_for, scatter, transform
from scorefield.kernels.sines import sine_and_cosine, sines_and_cosines
from scorefield.lattice import Lattice

_SMALLEST_VOLUME = 2**6
"""On a smaller lattice, the usual number of draws takes less time than compiling."""
_MOST_CHANNELS = 12
"""With more channels, their weights no longer fit the registers."""
_STRETCH = 512
"""Values of each channel that go through all the units together."""


class SiteLayer(NamedTuple):
    """The layer's coefficients, and the steps of its evaluation by torch."""

    lattice: Lattice
    filter_in: Tensor  # (T, C, V)
    filter_out: Tensor  # (T, C, V)
    weight_in: Tensor  # W₁, (T, U, C)
    weight_out: Tensor  # W₂, (T, C, U)
    gain: Tensor  # g_j = Σ_{c,d} W₂[c,j] mean_k(out_c in_d) W₁[j,d], (T, U, 1)

    def units(self, modes: Tensor) -> tuple[Tensor, Tensor]:
        """The sines and cosines of W₁h for modes z (T, B, *shape), each as (T, U, B·V)."""
        return sines_and_cosines(self.weight_in @ self._to_sites(modes, self.filter_in))

    def value(self, sines: Tensor) -> Tensor:
        """The layer's output, (T, B, V)."""
        return self._to_modes(self.weight_out @ sines, self.filter_out)

    def divergence(self, cosines: Tensor) -> Tensor:
        """The divergence of the output in z, Σ_j g_j Σ_x cos(W₁h)_{j,x}, as (T, B) in float64."""
        sums: Tensor = cosines.unflatten(2, (-1, self.lattice.volume)).sum(-1)
        return (self.gain * sums).sum(1, dtype=torch.float64)

    def pull_back(self, covector: Tensor, sines: Tensor, cosines: Tensor) -> Tensor:
        """The gradient in z of covector·output + divergence: (T, B, *shape) → (T, B, V)."""
        units = (self.weight_out.mT @ self._to_sites(covector, self.filter_out)).mul_(cosines)
        return self._to_modes(self.weight_in.mT @ units.addcmul_(self.gain, sines, value=-1), self.filter_in)

    def _to_sites(self, modes: Tensor, filters: Tensor) -> Tensor:
        """(T, C, B·V): with channels outermost, the site-wise layer is one matrix product per noise level."""
        return self._transform(filters[:, :, None] * modes.flatten(2)[:, None]).flatten(2)

    def _to_modes(self, channels: Tensor, filters: Tensor) -> Tensor:
        """The sum of the filtered channels: (T, C, B·V) → (T, B, V)."""
        return (self._transform(channels.unflatten(2, (-1, self.lattice.volume))) * filters[:, :, None]).sum(1)

    def _transform(self, flat: Tensor) -> Tensor:
        return self.lattice.transform(flat.unflatten(-1, self.lattice.shape)).view(flat.shape)


@Kernel
def evaluate_layer(layer: SiteLayer, modes: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's value (T, B, V) and divergence (T, B) at modes z (T, B, *shape)."""
    sines, cosines = layer.units(modes)
    return layer.value(sines), layer.divergence(cosines)


def best_batch_size(lattice: Lattice, channels: int, by_torch: int) -> int:
    """How many fields `evaluate_layer` should get at once. The compiled loop goes through more, in blocks."""
    return max(2 * by_torch, plan.lanes) if (plan := _plan(lattice, channels)) else by_torch


def _plan(lattice: Lattice, channels: int) -> Plan | None:
    return plan_for(lattice) if lattice.volume >= _SMALLEST_VOLUME and channels <= _MOST_CHANNELS else None


def _loop_serves(layer: SiteLayer, modes: Tensor) -> object:
    levels, channels, _ = layer.filter_in.shape
    is_plain = levels == 1 and layer.filter_in.dtype == torch.float32 and not torch.is_grad_enabled()
    return is_plain and _plan(layer.lattice, channels)


@evaluate_layer.back_end(_loop_serves)
def _by_numba(layer: SiteLayer, modes: Tensor) -> tuple[Tensor, Tensor]:
    (_, channels, volume), plan = layer.filter_in.shape, plan_for(layer.lattice)
    assert plan
    modes = modes.reshape(1, modes.shape[1], volume)  # the loop itself checks no bounds
    value, divergence = modes.new_empty(modes.shape), torch.zeros(modes.shape[:2], dtype=torch.float64)
    filters = layer.filter_in / volume**0.5, layer.filter_out / volume**0.5
    given = (modes, *filters, layer.weight_in, layer.weight_out.mT, layer.gain[..., 0])
    arrays = (each[0].contiguous().numpy(force=True) for each in given)
    work = aligned_zeros((channels + 3) * volume * plan.lanes).reshape(channels + 3, -1)
    stretch = aligned_zeros(2 * (channels + 1) * _STRETCH)
    _loop_for(channels)(plan, *arrays, work, stretch, value[0].numpy(), divergence[0].numpy())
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
