"""One stage of a flow in three kernels, with a transform between each and the next: `spread`, `site_layer`, `gather`.

Each thread takes one mode or site of one field. There are two sides: the points, and perhaps covectors. Arrays are
contiguous, for N fields, V modes, K shells, T stages, C channels, U units and a tableau that remembers M slopes:

    history   (sides, 2 + M, N, V)   The start, the change so far, and the latest slopes, which take turns
    filters   (T, 2C + 1, K)         Those into the channels, those out of them, and the linear one
    channels  (sides, C, N, V)       As modes; on the sites they are (V, sides, C, N)
    weights   (T, U, 2C + 1)         W₁, W₂ᵀ and the gain

`factors` are a row of `Tableau.factors`. No size or address is specialised on, so that the check at first use runs the
very code that runs later.
"""

import math
from collections.abc import Callable
from inspect import signature
from typing import Any

import triton
import triton.language as tl

from scorefield.kernels import sines, tableau

VALUE, PULL_BACK, GRADIENTS = map(tl.constexpr, (tableau.VALUE, tableau.PULL_BACK, tableau.GRADIENTS))
_ROUNDING, _PI_HEAD, _PI_TAIL, _PER_PI = map(tl.constexpr, (sines.ROUNDING, sines.PI_HEAD, sines.PI_TAIL, 1 / math.pi))
_SINE, _COSINE = tl.constexpr((*sines.SINE, 1.0)), tl.constexpr((*sines.COSINE, 1.0))


def _kernel(function: Callable[..., None]) -> Any:
    parameters = signature(function).parameters.items()
    varying = [name for name, each in parameters if each.annotation in (tl.tensor, tl.int64, tl.int32)]
    return triton.jit(function, do_not_specialize=varying)


@_kernel
def spread(
    history: tl.tensor,
    points: tl.tensor,
    covectors: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    shell: tl.tensor,
    factors: tl.tuple,
    step: tl.int32,
    size: tl.int64,
    volume: tl.int32,
    shells: tl.int64,
    task: tl.constexpr,
    width: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Find this stage's `points` and `covectors`, and filter them into `width` channels. GRADIENTS has its points."""
    at = tl.program_id(0) * tile + tl.arange(0, tile)
    inside, memory = at < size, len(factors) - 2
    filters += tl.load(shell + at % volume)
    for side in tl.static_range(1 + (task != VALUE)):
        if task == GRADIENTS and side == 0:
            value = tl.load(points + at, inside)
        else:
            own = history + side * (2 + memory) * size + at
            sign = -1.0 if task == PULL_BACK and side == 1 else 1.0  # a score moves against its pull-back
            value = factors[0] * (tl.load(own, inside) + tl.load(own + size, inside))
            for age in tl.static_range(len(factors) - 2):
                slope = tl.load(own + (2 + (step + memory - 1 - age) % memory) * size, inside & (age < step), 0.0)
                value += sign * factors[2 + age] * slope
            tl.store((covectors if side == 1 else points) + at, value, inside)
        for channel in tl.static_range(side * width, (side + 1) * width):
            tl.store(channels + channel * size + at, value * tl.load(filters + channel * shells), inside)


@_kernel
def site_layer(
    channels: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    factor: float,
    size: tl.int64,
    count: tl.int32,
    units: tl.int32,
    task: tl.constexpr,
    width: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Replace h by W₂ sin(W₁h), and the filtered covector by its pull-back.

    `sums` (V, N) gain `factor` times each site's share of ∇·N − ∇·N(0). For GRADIENTS they are (tiles, U, 2C) instead,
    and get each tile's share of the gradients of W₁ and W₂ᵀ.
    """
    at = tl.program_id(0) * tile + tl.arange(0, tile)
    inside, trace = at < size, tl.zeros((tile,), tl.float32)
    blocks: tl.constexpr = width if task == VALUE else 2 * width
    channels += (at // count * count).to(tl.int64) * blocks + at % count
    given, found = (), ()
    for block in tl.static_range(blocks):
        given, found = given + (tl.load(channels + block * count, inside, 0.0),), found + (trace,)

    for unit in range(units):
        row = weights + unit * (2 * width + 1)
        phase, gain = _mix(row, given, 0, width), tl.load(row + 2 * width)
        sine, cosine = _sine_and_cosine(phase)
        trace += gain * (cosine - 1)
        latest = ()
        for channel in tl.static_range(width):
            latest += (found[channel] + tl.load(row + width + channel) * sine,)
        if task != VALUE:
            pulled = cosine * _mix(row, given, width, width)
            if task == PULL_BACK:
                pulled -= gain * sine
            for channel in tl.static_range(width):
                latest += (found[width + channel] + tl.load(row + channel) * pulled,)
        if task == GRADIENTS:
            own = sums + (tl.program_id(0).to(tl.int64) * units + unit) * blocks
            for block in tl.static_range(blocks):
                tl.store(own + block, tl.sum(given[block] * (pulled if block < width else sine)))
        found = latest

    for block in tl.static_range(blocks):
        tl.store(channels + block * count, found[block], inside)
    if task != GRADIENTS:
        tl.store(sums + at, tl.load(sums + at, inside) + factor * trace, inside)


@triton.jit
def _sine_and_cosine(phases: tl.tensor) -> tl.tuple:
    """By the series of `scorefield.kernels.sines`, which share their work. CUDA's own cost four times as much."""
    bits = phases * _PER_PI + _ROUNDING
    half_turns = bits - _ROUNDING
    rest = phases - half_turns * _PI_HEAD - half_turns * _PI_TAIL
    sign, square = tl.where(bits.to(tl.int32, bitcast=True) & 1 == 1, -1.0, 1.0), rest * rest
    return sign * rest * _polynomial(_SINE, 5, square), sign * _polynomial(_COSINE, 6, square)


@triton.jit
def _polynomial(terms: tl.constexpr, count: tl.constexpr, values: tl.tensor) -> tl.tensor:
    total = terms[0] * values + terms[1]
    for term in tl.static_range(2, count):
        total = total * values + terms[term]
    return total


@triton.jit
def _mix(row: tl.tensor, given: tl.tuple, first: tl.constexpr, width: tl.constexpr) -> tl.tensor:
    mixed = tl.load(row + first) * given[first]
    for block in tl.static_range(first + 1, first + width):
        mixed += tl.load(row + block) * given[block]
    return mixed


@_kernel
def gather(
    history: tl.tensor,
    points: tl.tensor,
    covectors: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    shell: tl.tensor,
    products: tl.tensor,
    factors: tl.tuple,
    step: tl.int32,
    size: tl.int64,
    volume: tl.int32,
    shells: tl.int64,
    task: tl.constexpr,
    width: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Sum the filtered channels to the slope, and add that to the history.

    For GRADIENTS the `products` (2C + 1, N, V) get each mode's share of the gradients of the filters.
    """
    at = tl.program_id(0) * tile + tl.arange(0, tile)
    inside, memory = at < size, len(factors) - 2
    filters += tl.load(shell + at % volume)
    for side in tl.static_range(1 + (task != VALUE)):
        value = tl.load((covectors if side == 1 else points) + at, inside)
        slope = value * tl.load(filters + 2 * width * shells)
        if task == GRADIENTS:
            other = tl.load((points if side == 1 else covectors) + at, inside)
        for channel in tl.static_range(width):
            returned = tl.load(channels + (side * width + channel) * size + at, inside)
            slope += returned * tl.load(filters + ((1 - side) * width + channel) * shells)
            if task == GRADIENTS:
                tl.store(products + ((1 - side) * width + channel) * size + at, returned * other, inside)
        if task == GRADIENTS and side == 0:
            tl.store(products + 2 * width * size + at, value * other, inside)
        else:
            own = history + side * (2 + memory) * size + at
            sign = -1.0 if task == PULL_BACK and side == 1 else 1.0
            tl.store(own + size, tl.load(own + size, inside) + sign * factors[1] * slope, inside)
            tl.store(own + (2 + step % memory) * size, slope, inside)
