"""The lattice's transform as a fast Hartley transform, for loops that numba compiles for a CPU.

It works on a block: numbers (V, LANES) with a field in each lane. Along each axis it takes four lines of sites at a
time into spare memory, as one line of wide vectors, which stays in the cache. There it follows a table of
`Butterflies`, the last of which write back to the block. A ring is a single line, so there four blocks go together.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.kernels.butterflies import Butterflies, Whole
from scorefield.kernels.compiling import compiled, inlined
from scorefield.kernels.vectors import LANES, WIDE, Memory, Vector, join, load, quarters, store

_LARGEST_VOLUME, _LARGEST_EXTENT = 2**18, 2**14
_CROWDED = 64
"""Rows of a multiple of so many sites get one more, which stays 0. Or else a column falls into few sets of a cache."""

_Lines = tuple[int, int, int, int]


class Plan(NamedTuple):
    """The steps of a transform."""

    axes: Whole
    """For each axis: its extent, its stride, where its `lines` start and stop, where its `butterflies` start, begin
    to write to the block and stop, and the length of the transforms that they expect to be done."""
    lines: Whole
    """Where in a block lines start, (groups, 4). A last group is filled up with repeats."""
    butterflies: Whole
    """Where x, y and z lie, and where the sum and the difference go, (butterflies, 5)."""
    turns: NDArray[np.float32]
    """Their cos and sin, (butterflies, 2)."""
    sites: Whole
    """Where in a block each site lies, in narrow vectors, (V,)."""
    size: int
    """From one block to the next. It is an odd number of wide vectors, which spreads the blocks over the cache."""
    blocks: int
    """How many blocks in a row a transform takes."""
    spare: int
    """How much spare memory it needs."""


def plan_for(shape: tuple[int, ...], device: torch.device) -> Plan | None:
    """There is none on CUDA, where a thread's memory would pass about 0.5 GB, or where the table would."""
    is_small = math.prod(shape) <= _LARGEST_VOLUME and max(shape) <= _LARGEST_EXTENT
    return _plan(shape) if device.type == "cpu" and is_small else None


@cache
def _plan(shape: tuple[int, ...]) -> Plan:
    padded = (*shape[:-1], shape[-1] + (len(shape) > 1 and shape[-1] % _CROWDED == 0))
    sites = np.arange(math.prod(padded)).reshape(padded)[..., : shape[-1]]
    size, blocks = (-(-math.prod(padded) * LANES // WIDE) | 1) * WIDE, 1 if len(shape) > 1 else WIDE // LANES
    axes, lines, tables, room = [], list[list[int]](), list[NDArray[np.float64]](), 0
    for axis, extent in enumerate(shape):
        starts = np.add.outer(size * np.arange(blocks), LANES * sites.take(0, axis)).ravel()
        groups, first = np.pad(starts, (0, -len(starts) % 4), "edge").reshape(-1, 4), sum(map(len, tables))
        stride, butterflies = LANES * math.prod(padded[axis + 1 :]), Butterflies(extent)
        *inner, last = butterflies.passes
        for table in inner:
            table[:, :5] *= WIDE
        last[:, :5] *= [WIDE, WIDE, WIDE, stride, stride]
        rows = first, (turning := first + sum(map(len, inner))), turning + len(last)
        axes.append((extent, stride, len(lines), len(lines) + len(groups), *rows, butterflies.done))
        lines, tables, room = lines + groups.tolist(), [*tables, *inner, last], max(room, butterflies.places)
    places, turns = np.split(np.concatenate(tables), [5], axis=1)
    steps = np.array(axes), np.array(lines), places.astype(np.int64), turns.astype(np.float32)
    return Plan(*steps, sites.ravel(), size, blocks, spare=WIDE * room)


@compiled
def transform(plan: Plan, work: Memory, block: int, spare: int) -> None:
    """Replace the plan's number of blocks from `block` on by √V times their transforms."""
    axes, starts, places, turns = plan.axes, plan.lines, plan.butterflies, plan.turns
    for axis in range(len(axes)):
        for group in range(np.uintp(axes[axis, 2]), np.uintp(axes[axis, 3])):
            at = starts[group]
            lines = (block + at[0], block + at[1], block + at[2], block + at[3])
            _take_lines(work, lines, axes[axis, 0], axes[axis, 1], axes[axis, 7], spare)
            for row in range(np.uintp(axes[axis, 4]), np.uintp(axes[axis, 5])):
                first, second = _terms(work, spare, places, turns, row)
                store(work, spare + places[row, 3], first + second)
                store(work, spare + places[row, 4], first - second)
            for row in range(np.uintp(axes[axis, 5]), np.uintp(axes[axis, 6])):
                first, second = _terms(work, spare, places, turns, row)
                _put(work, lines, places[row, 3], first + second)
                _put(work, lines, places[row, 4], first - second)


@inlined
def _take_lines(work: Memory, lines: _Lines, extent: int, stride: int, length: int, spare: int) -> None:
    """Copy them, or if `length` is 4, take transforms of four points, whose factors are all ±1."""
    run = extent >> 2
    if length == 1:
        for i in range(extent):
            store(work, spare + i * WIDE, _get(work, lines, i * stride))
        return
    for i in range(run):
        first, third = _get(work, lines, i * stride), _get(work, lines, (2 * run + i) * stride)
        second, fourth = _get(work, lines, (run + i) * stride), _get(work, lines, (3 * run + i) * stride)
        store(work, spare + i * WIDE, first + third + (second + fourth))
        store(work, spare + (run + i) * WIDE, first - third + (second - fourth))
        store(work, spare + (2 * run + i) * WIDE, first + third - (second + fourth))
        store(work, spare + (3 * run + i) * WIDE, first - third - (second - fourth))


@inlined
def _terms(work: Memory, spare: int, places: Whole, turns: NDArray[np.float32], row: int) -> tuple[Vector, Vector]:
    same, mirror = load(work, spare + places[row, 1], WIDE), load(work, spare + places[row, 2], WIDE)
    return load(work, spare + places[row, 0], WIDE), turns[row, 0] * same + turns[row, 1] * mirror


@inlined
def _get(work: Memory, lines: _Lines, at: int) -> Vector:
    low = join(load(work, lines[0] + at, LANES), load(work, lines[1] + at, LANES))
    return join(low, join(load(work, lines[2] + at, LANES), load(work, lines[3] + at, LANES)))


@inlined
def _put(work: Memory, lines: _Lines, at: int, values: Vector) -> None:
    parts = quarters(values)
    for number in range(4):
        store(work, lines[number] + at, parts[number])
