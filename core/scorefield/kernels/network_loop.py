"""`Coefficients` at one noise level as a compiled loop, on LANES fields at once.

By torch, the hidden units of a batch fill megabytes that are allocated, written and read again at every step. Here
they never leave the first-level cache. It takes three phases, each for one tile of the lattice at a time: `spread` on
slabs, `site_layer` on strips, and `gather` on slabs.

All blocks lie in one flat array, and are named by where they start. The components of a vector field lie in
neighbouring lanes, which are padded with zeros to a power of two. Only the units see that they belong together.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scorefield.kernels.butterflies import Whole
from scorefield.kernels.coefficients import SMALLEST_SQUARE
from scorefield.kernels.compiling import compiled, inlined
from scorefield.kernels.hartley import Plan, transform
from scorefield.kernels.sines import sine_and_cosine
from scorefield.kernels.tableau import GRADIENTS, PULL_BACK, VALUE
from scorefield.kernels.vectors import (
    LANES,
    WIDE,
    Memory,
    Vector,
    load,
    partners,
    prefetch,
    quarters,
    square_root,
    store,
    total,
    zeros,
)

_SUMMED_IN_SINGLE = 32
"""How many wide vectors add to the divergence before that goes on in float64."""


class Arrays(NamedTuple):
    """The tensors of `Coefficients`, or their gradients. Both of the channels' filters have a factor 1/√V."""

    filter_in: NDArray[np.float32]
    filter_out: NDArray[np.float32]
    filter_linear: NDArray[np.float32]
    weight_in: NDArray[np.float32]
    weight_out: NDArray[np.float32]
    zero_slope: NDArray[np.float32]
    zero_amplitude: NDArray[np.float32]


class Layout(NamedTuple):
    """Where things lie in the loop's memory. Up to a whole number of wide vectors, blocks are padded with zeros."""

    channels: int
    """The blocks of h, and then those of the filtered covector."""
    units: int
    """For each unit a wide vector of its sines, and then one of what is pulled back through it."""
    sums: int
    """A narrow vector for the gradient of each of W₁ and W₂."""
    spare: int
    end: int

    @classmethod
    def behind(cls, blocks: int, plan: Plan, units: int, channels: int) -> "Layout":
        """The layout behind that many blocks of the caller's."""
        size = plan.size
        sums = (first_unit := (blocks + 2 * channels + -2 * channels % plan.blocks) * size) + 2 * units * WIDE
        spare = sums + 2 * units * channels * LANES
        return cls(blocks * size, first_unit, sums, spare, spare + plan.spare)


class Loop(NamedTuple):
    """All that stays the same during a flow."""

    network: Arrays
    gain: NDArray[np.float32]
    shell: Whole
    """Of each place in a block."""
    plan: Plan
    layout: Layout
    components: int


@compiled
def spread(loop: Loop, stage: int, task: int, slab: int, work: Memory, point: int) -> None:
    """Filter z in the block `point`, and a covector in the next, into the channels."""
    network, _, shell, plan, layout, _ = loop
    (start, stop, first, last), count = plan.slabs[slab], network.filter_in.shape[1]
    for number in range(count if task == VALUE else 2 * count):
        side, block = number // count, layout.channels + number * plan.size
        filters = network.filter_out if side else network.filter_in
        _filter(filters[stage, number % count], shell, start, stop, work, point + side * plan.size, block, False)
        transform(plan, first, last, work, block, layout.spare)


@compiled
def gather(
    loop: Loop,
    stage: int,
    task: int,
    slab: int,
    work: Memory,
    point: int,
    result: int,
    divergence: NDArray[np.float64],
    gradients: Arrays,
) -> None:
    """Write N into `result`, and the pull-back into the next block. `divergence` and the `gradients` are added to."""
    network, _, shell, plan, layout, _ = loop
    (start, stop, first, last), size, count = plan.slabs[slab], plan.size, network.filter_in.shape[1]
    for side in range(1 if task == VALUE else 2):
        filters, slopes = (
            (network.filter_in, gradients.filter_in) if side else (network.filter_out, gradients.filter_out)
        )
        target = result + side * size
        _filter(network.filter_linear[stage], shell, start, stop, work, point + side * size, target, False)
        for channel in range(count):
            block = layout.channels + (side * count + channel) * size
            transform(plan, first, last, work, block, layout.spare)
            _filter(filters[stage, channel], shell, start, stop, work, block, target, True)
            if task == GRADIENTS:
                _add_products(slopes[stage, channel], shell, start, stop, work, block, point + (1 - side) * size)
    if task == GRADIENTS:
        _add_products(gradients.filter_linear[stage], shell, start, stop, work, point, point + size)
    if slab == 0:
        _zero_mode(loop, stage, task, work, point, result, divergence, gradients)


@compiled
def _filter(
    factors: Memory, shell: Whole, start: int, stop: int, work: Memory, source: int, target: int, add: bool
) -> None:
    """Write or add to a stretch of one block the product of another with a factor for each shell."""
    for mode in range(np.uintp(start // LANES), np.uintp(stop // LANES)):
        at, factor = np.intp(mode) * LANES, factors[np.uintp(shell[mode])]
        before = load(work, target + at, LANES) if add else zeros(LANES)
        store(work, target + at, before + factor * load(work, source + at, LANES))


@compiled
def _add_products(sums: Memory, shell: Whole, start: int, stop: int, work: Memory, first: int, second: int) -> None:
    for mode in range(np.uintp(start // LANES), np.uintp(stop // LANES)):
        at = np.intp(mode) * LANES
        sums[np.uintp(shell[mode])] += total(load(work, first + at, LANES) * load(work, second + at, LANES))


@compiled
def site_layer(
    loop: Loop, stage: int, task: int, work: Memory, divergence: NDArray[np.float64], gradients: Arrays
) -> None:
    """Replace h by W₂ sin(W₁h), and the filtered covector by its pull-back.

    `divergence` (LANES,) gets ∇·N less its value at z = 0, and the `gradients` at this stage are added to.
    """
    plan, layout, (units, channels) = loop.plan, loop.layout, loop.network.weight_in.shape[1:]
    for at in range(layout.sums, layout.spare if task == GRADIENTS else layout.sums, LANES):
        store(work, at, zeros(LANES))
    for lane in range(LANES):
        divergence[lane] = 0
    for strip in range(len(plan.strips)):
        start, stop, first, last = plan.strips[strip]
        for is_done in range(2):
            for number in range(0, channels if task == VALUE else 2 * channels, plan.blocks):
                transform(plan, first, last, work, layout.channels + number * plan.size, layout.spare)
            for piece in range(start, start if is_done else stop, _SUMMED_IN_SINGLE):
                trace = _through_units(loop, stage, task, piece, min(piece + _SUMMED_IN_SINGLE, stop), work)
                _add_lanes(divergence, trace, work, layout.spare)
    for unit in range(units if task == GRADIENTS else 0):
        for channel in range(channels):
            at = layout.sums + (unit * channels + channel) * LANES
            gradients.weight_in[stage, unit, channel] += total(load(work, at, LANES))
            gradients.weight_out[stage, unit, channel] += total(load(work, at + units * channels * LANES, LANES))


@inlined
def _through_units(loop: Loop, stage: int, task: int, start: int, stop: int, work: Memory) -> Vector:
    """The site layer on those of the plan's pieces. Gives their share of the divergence."""
    weight_in, weight_out, gain = loop.network.weight_in[stage], loop.network.weight_out[stage], loop.gain[stage]
    (units, channels), (first, sines, sums, _, _), size = weight_in.shape, loop.layout, loop.plan.size
    pulled, second, trace = sines + units * WIDE, first + channels * size, zeros(WIDE)
    strips, pieces = loop.plan.strips, loop.plan.pieces
    ahead, lines = pieces[strips[0, 1]] if len(strips) > 1 else 0, 4 * channels * (1 if task == VALUE else 2)
    for at in pieces[start:stop]:
        for unit in range(units):
            store(work, sines + unit * WIDE, _into_unit(weight_in, unit, work, first + at, size))
        if loop.components > 1:
            trace += _vector_units(loop, stage, task, second + at, work)
        for unit in range(units if loop.components == 1 else 0):
            sine, cosine = sine_and_cosine(load(work, sines + unit * WIDE, WIDE))
            store(work, sines + unit * WIDE, sine)
            for line in range(unit, lines if ahead else 0, units):  # the processor would not foresee the next strip
                prefetch(work, first + at + ahead + (line >> 2) * size + (line & 3) * LANES)
            trace += gain[unit] * (cosine - 1.0)
            if task != VALUE:
                through = cosine * _into_unit(weight_out, unit, work, second + at, size)
                store(work, pulled + unit * WIDE, through - gain[unit] * sine if task == PULL_BACK else through)
        if task == GRADIENTS:
            _add_outer_products(work, sums, pulled, units, first + at, channels, size)
            _add_outer_products(work, sums + units * channels * LANES, sines, units, second + at, channels, size)
        _out_of_units(weight_out, work, sines, first + at, size)
        if task != VALUE:
            _out_of_units(weight_in, work, pulled, second + at, size)
    return _folded(trace)


@compiled
def _vector_units(loop: Loop, stage: int, task: int, covector: int, work: Memory) -> Vector:
    """Turn each unit's a into sin|a|·a/|a|, pull the covector back through it, and give the divergence."""
    weight_out, gain, count, trace = loop.network.weight_out[stage], loop.gain[stage], loop.components, zeros(WIDE)
    for unit in range(len(gain)):
        at = loop.layout.units + unit * WIDE
        phases = load(work, at, WIDE)
        length = square_root(_over_components(phases * phases, count) + SMALLEST_SQUARE)
        sine, cosine = sine_and_cosine(length)
        inverse = 1.0 / length
        ratio = sine * inverse
        bend = (cosine - ratio) * inverse * inverse
        store(work, at, ratio * phases)
        trace += gain[unit] * (cosine - 1.0 + (count - 1) * (ratio - 1.0))
        if task != VALUE:
            pulled = _into_unit(weight_out, unit, work, covector, loop.plan.size)
            along = bend * _over_components(phases * pulled, count)
            if task == PULL_BACK:
                along += gain[unit] * ((count - 1) * bend - ratio)
            store(work, at + len(gain) * WIDE, ratio * pulled + along * phases)
    return trace / _over_components(zeros(WIDE) + 1.0, count)  # every lane of a field has had all of it


@inlined
def _over_components(values: Vector, count: int) -> Vector:
    """In each lane, the sum over the lanes of its field."""
    values += partners(values, 1)
    if count > 2:
        values += partners(values, 2)
    if count > 4:
        values += partners(values, 4)
    return values


@inlined
def _into_unit(weights: NDArray[np.float32], unit: int, work: Memory, first: int, size: int) -> Vector:
    mixed = zeros(WIDE)
    for channel in range(weights.shape[1]):
        mixed += weights[unit, channel] * load(work, first + channel * size, WIDE)
    return mixed


@inlined
def _out_of_units(weights: NDArray[np.float32], work: Memory, units: int, first: int, size: int) -> None:
    """Two channels at a time, which share their loads. With an odd number, the last is done twice."""
    for channel in range(0, weights.shape[1], 2):
        other, one, two = min(channel + 1, weights.shape[1] - 1), zeros(WIDE), zeros(WIDE)
        for unit in range(len(weights)):
            values = load(work, units + unit * WIDE, WIDE)
            one, two = one + weights[unit, channel] * values, two + weights[unit, other] * values
        store(work, first + channel * size, one)
        store(work, first + other * size, two)


@inlined
def _add_outer_products(work: Memory, sums: int, units: int, count: int, first: int, channels: int, size: int) -> None:
    for channel in range(channels):
        values = quarters(load(work, first + channel * size, WIDE))
        for unit in range(count):
            at = sums + (unit * channels + channel) * LANES
            running = load(work, at, LANES)
            for part in range(4):
                running += values[part] * load(work, units + unit * WIDE + part * LANES, LANES)
            store(work, at, running)


@inlined
def _folded(wide: Vector) -> Vector:
    parts = quarters(wide)
    return parts[0] + parts[1] + (parts[2] + parts[3])


@inlined
def _add_lanes(sums: NDArray[np.float64], values: Vector, work: Memory, spare: int) -> None:
    store(work, spare, values)
    for lane in range(LANES):
        sums[lane] += work[spare + lane]


@compiled
def _zero_mode(
    loop: Loop,
    stage: int,
    task: int,
    work: Memory,
    point: int,
    result: int,
    divergence: NDArray[np.float64],
    gradients: Arrays,
) -> None:
    """Add the units a tanh(b z_0)."""
    size, slopes, amplitudes = loop.plan.size, loop.network.zero_slope[stage], loop.network.zero_amplitude[stage]
    modes, covector = load(work, point, LANES), load(work, point + (0 if task == VALUE else size), LANES)
    value, pulled, trace = zeros(LANES), zeros(LANES), zeros(LANES)
    for unit in range(len(slopes)):
        slope, amplitude, tanh = slopes[unit], amplitudes[unit], _tanh(slopes[unit] * modes)
        derivative = amplitude * (1.0 - tanh * tanh)
        value, trace = value + amplitude * tanh, trace - slope * amplitude * tanh * tanh
        pulled += slope * derivative * (covector - 2 * slope * tanh if task == PULL_BACK else covector)
        if task == GRADIENTS:
            gradients.zero_amplitude[stage, unit] += total(covector * tanh)
            gradients.zero_slope[stage, unit] += total(covector * derivative * modes)
    store(work, result, load(work, result, LANES) + value)
    if task != VALUE:
        store(work, result + size, load(work, result + size, LANES) + pulled)
    _add_lanes(divergence, trace, work, loop.layout.spare)


@inlined
def _tanh(values: Vector) -> Vector:
    """Lambert's continued fraction at an eighth of the argument, and then tanh 2x = 2t/(1 + t²) three times."""
    eighth = min(max(values, -9.0), 9.0) * 0.125
    square, rest = eighth * eighth, zeros(LANES) + 11.0
    for odd in range(9, 0, -2):
        rest = odd + square / rest
    tanh = eighth / rest
    for _ in range(3):
        tanh = (tanh + tanh) / (1.0 + tanh * tanh)
    return tanh
