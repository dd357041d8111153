"""The lattice's transform as a fast Hartley transform, for loops that numba compiles for a CPU.

It works on a block: numbers (V, LANES) with a field in each lane. Along each axis it takes four lines of sites at a
time into spare memory, as one line of wide vectors, which stays in the cache. There it follows a table of
`Butterflies`, the last of which write back to the block. A ring is a single line, so there four blocks go together.

A large block outgrows the cache, so it is cut up in two ways. A slab is a few whole rows, and is transformed along all
axes but the first. A strip is a few whole columns, and is transformed along the first. Whatever else is to be done to
a slab or a strip is done while it is in the cache.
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
_MOST_SITES_UNCUT, _SHORTEST_ROW_TO_CUT, _SITES_PER_TILE = 64**2, 32, 512
_CROWDED = 32
"""A stride of a multiple of so many sites is padded with zeros. Or else a line falls into few sets of a cache."""

_Lines = tuple[int, int, int, int]


class Plan(NamedTuple):
    """The steps of a transform."""

    slabs: Whole
    """Where in a block each starts and stops, and where its `sweeps` do, (slabs, 4)."""
    strips: Whole
    """Where the `pieces` of each start and stop, and where its `sweeps` do, (strips, 4)."""
    pieces: Whole
    """Where in a block the wide vectors of a strip start."""
    sweeps: Whole
    """For each axis of a slab or strip: its extent, its stride, where its `lines` start and stop, where its
    `butterflies` start, begin to write to the block and stop, and the length of the transforms that they expect."""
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
    is_cut, strides = math.prod(shape) > _MOST_SITES_UNCUT and math.prod(shape[1:]) >= _SHORTEST_ROW_TO_CUT, [1]
    for axis in range(len(shape) - 1, 0, -1):
        unit = 4 if is_cut and axis == 1 else 1  # the rows of a strip are whole wide vectors
        stride = -(-strides[0] * shape[axis] // unit) * unit
        strides.insert(0, stride + unit * (stride % _CROWDED == 0))
    sites, places = np.tensordot(strides, np.indices(shape), 1), _in_fours(strides[0] * shape[0])
    size, blocks = (places // 4 | 1) * WIDE, 1 if len(shape) > 1 else WIDE // LANES
    axes, tables, room = _butterflies(shape, strides)
    sweeps, lines = list[tuple[int, ...]](), list[list[int]]()

    def sweep(axis: int, start: int, stop: int) -> int:
        """Add the lines along an axis that start between those places."""
        firsts = sites[(slice(None),) * axis + (0,)].ravel()
        starts = np.add.outer(size * np.arange(blocks), LANES * firsts[(start <= firsts) & (firsts < stop)]).ravel()
        groups = np.pad(starts, (0, -len(starts) % 4), "edge").reshape(-1, 4).tolist()
        sweeps.append((*axes[axis][:2], len(lines), len(lines) + len(groups), *axes[axis][2:]))
        lines.extend(groups)
        return len(sweeps)

    slabs, strips, pieces = [], [], list[int]()
    rows = 4 * max(1, _SITES_PER_TILE // (4 * math.prod(shape[1:]))) if len(shape) == 2 else 1
    for start, stop in _stretches(places, rows * strides[0] if is_cut else places):
        ends = [len(sweeps), *(sweep(axis, start, stop) for axis in range(1, len(shape)))]
        slabs.append((LANES * start, LANES * stop, ends[0], ends[-1]))
    columns, rows = (_in_fours(sites[0].max() + 1), shape[0]) if is_cut else (places, 1)
    for start, stop in _stretches(columns, _in_fours(max(1, _SITES_PER_TILE // rows)) if is_cut else places):
        own = LANES * np.add.outer(strides[0] * np.arange(rows), np.arange(start, stop, 4)).ravel()
        strips.append((len(pieces), len(pieces) + len(own), len(sweeps), sweep(0, start, stop)))
        pieces.extend(own.tolist())
    indices, turns = tables[:, :5].astype(np.int64), tables[:, 5:].astype(np.float32)
    tiles = np.array(slabs), np.array(strips), np.array(pieces), np.array(sweeps), np.array(lines)
    return Plan(*tiles, indices, turns, sites.ravel(), size, blocks, spare=WIDE * room)


def _butterflies(shape: tuple[int, ...], strides: list[int]) -> tuple[list[tuple[int, ...]], NDArray[np.float64], int]:
    """Each axis's part of `Plan.sweeps`, the table of all their butterflies, and the places that these need."""
    axes, tables, room = list[tuple[int, ...]](), list[NDArray[np.float64]](), 0
    for extent, stride in zip(shape, (LANES * each for each in strides), strict=True):
        butterflies, first = Butterflies(extent), sum(map(len, tables))
        *inner, last = butterflies.passes
        for table in inner:
            table[:, :5] *= WIDE
        last[:, :5] *= [WIDE, WIDE, WIDE, stride, stride]
        turning = first + sum(map(len, inner))
        axes.append((extent, stride, first, turning, turning + len(last), butterflies.done))
        tables, room = [*tables, *inner, last], max(room, butterflies.places)
    return axes, np.concatenate(tables), room


def _in_fours(count: int) -> int:
    return count + -count % 4


def _stretches(total: int, length: int) -> list[tuple[int, int]]:
    return [(start, min(start + length, total)) for start in range(0, total, length)]


@compiled
def transform(plan: Plan, first: int, stop: int, work: Memory, block: int, spare: int) -> None:
    """Take those `sweeps` over the plan's number of blocks from `block` on. Each leaves a factor of √extent."""
    sweeps, starts, places, turns = plan.sweeps, plan.lines, plan.butterflies, plan.turns
    for sweep in range(np.uintp(first), np.uintp(stop)):
        for group in range(np.uintp(sweeps[sweep, 2]), np.uintp(sweeps[sweep, 3])):
            at = starts[group]
            lines = (block + at[0], block + at[1], block + at[2], block + at[3])
            _take_lines(work, lines, sweeps[sweep, 0], sweeps[sweep, 1], sweeps[sweep, 7], spare)
            for row in range(np.uintp(sweeps[sweep, 4]), np.uintp(sweeps[sweep, 5])):
                same, turned = _terms(work, spare, places, turns, row)
                store(work, spare + places[row, 3], same + turned)
                store(work, spare + places[row, 4], same - turned)
            for row in range(np.uintp(sweeps[sweep, 5]), np.uintp(sweeps[sweep, 6])):
                same, turned = _terms(work, spare, places, turns, row)
                _put(work, lines, places[row, 3], same + turned)
                _put(work, lines, places[row, 4], same - turned)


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
