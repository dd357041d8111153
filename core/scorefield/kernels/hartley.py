"""The lattice's transform as a fast Hartley transform, for loops that numba compiles for a CPU.

It works on a block: numbers (V, LANES) with a field in each lane. Along each axis it takes four lines of sites at a
time into spare memory, as one line of wide vectors, which stays in the first-level cache. There it follows a table of
butterflies, (x, y, z) → x ± (cos·y + sin·z), the last of which write back to the block.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.kernels.compiling import compiled, inlined
from scorefield.kernels.vectors import LANES, WIDE, Memory, Vector, join, load, quarters, store

_LARGEST_RADIX = 31
_LARGEST_VOLUME = 2**16

_Whole = NDArray[np.int64]
_Lines = tuple[int, int, int, int]


class Plan(NamedTuple):
    """The steps of a transform."""

    axes: _Whole
    """For each axis: its extent, its stride, where its `lines` start and stop, and where its `butterflies` start,
    begin to write to the block, and stop."""
    lines: _Whole
    """Where in a block lines start, (groups, 4). A last group is filled up with repeats."""
    butterflies: _Whole
    """Where x, y and z lie, and where the sum and the difference go, (butterflies, 5)."""
    turns: NDArray[np.float32]
    """Their cos and sin, (butterflies, 2)."""
    volume: int
    spare: int
    """How much spare memory it needs: two lines, and a place for a difference that is not wanted."""


def plan_for(shape: tuple[int, ...], device: torch.device) -> Plan | None:
    """There is none where torch is faster: on CUDA, with a large prime factor, or where no cache holds a block."""
    return _plan(shape) if device.type == "cpu" and math.prod(shape) <= _LARGEST_VOLUME else None


@cache
def _plan(shape: tuple[int, ...]) -> Plan | None:
    if any(radix > _LARGEST_RADIX for extent in shape for radix in _radices(extent)):
        return None
    volume, axes, lines, tables = math.prod(shape), [], list[list[int]](), list[NDArray[np.float64]]()
    for axis, extent in enumerate(shape):
        starts, stride = np.arange(volume).reshape(shape).take(0, axis).ravel(), LANES * math.prod(shape[axis + 1 :])
        groups, done = LANES * np.pad(starts, (0, -len(starts) % 4), "edge").reshape(-1, 4), sum(map(len, tables))
        *inner, last = _passes(extent)
        for table in inner:
            table[:, :5] *= WIDE
        last[:, :5] *= [WIDE, WIDE, WIDE, stride, stride]
        turning = done + sum(map(len, inner))
        axes.append((extent, stride, len(lines), len(lines) + len(groups), done, turning, turning + len(last)))
        lines, tables = lines + groups.tolist(), [*tables, *inner, last]
    places, turns = np.split(np.concatenate(tables), [5], axis=1)
    spare = WIDE * (2 * max(shape) + 1)
    return Plan(np.array(axes), np.array(lines), places.astype(np.int64), turns.astype(np.float32), volume, spare)


def _radices(extent: int) -> list[int]:
    """The prime factors that are left after the four points which `_take_lines` transforms, the 2s last."""
    radices, rest = list[int](), extent if extent % 4 else extent // 4
    while rest > 1:
        radices.insert(0, next(factor for factor in range(2, rest + 1) if rest % factor == 0))
        rest //= radices[0]
    return radices


def _passes(extent: int) -> list[NDArray[np.float64]]:
    """Stockham's steps as rows of five places and a turn. The last pass has the line's sites as its targets.

    Each goes from transforms Y_q (length, radix, run) to X (radix·length, run), in the other half of the spare memory:
    X[k] = Σ_q cos(qθ) Y_q[k] + sin(qθ) Y_q[−k], with θ = 2πk/(radix·length).
    """
    passes, length, source, radices = [], 1 if extent % 4 else 4, 0, _radices(extent)
    for number, radix in enumerate(radices, 1):
        run, target = extent // (radix * length), 0 if radix == 2 and number == len(radices) else extent - source
        k, i = np.divmod(np.arange(extent // 2 if radix == 2 else extent), run)
        same, mirror = (source + each % length * radix * run + i for each in (k, -k))
        own = target + k * run + i
        other = own + extent // 2 if radix == 2 else np.full_like(own, 2 * extent)
        for q in range(1, radix):
            angle, places = 2 * np.pi * q * k / (radix * length), (same + q * run, mirror + q * run, own, other)
            passes.append(np.stack([own if q > 1 else same, *places, np.cos(angle), np.sin(angle)], 1))
        length, source = radix * length, target
    if radices[-1:] != [2]:
        sites = np.arange(extent, dtype=float)
        passes.append(np.stack([source + sites] * 3 + [sites] * 2 + [0 * sites] * 2, 1))
    return passes


@compiled
def transform(plan: Plan, work: Memory, block: int, spare: int) -> None:
    """Replace the block that starts at `block` by √V times its transform."""
    axes, starts, places, turns, _, _ = plan
    for axis in range(len(axes)):
        for group in range(np.uintp(axes[axis, 2]), np.uintp(axes[axis, 3])):
            at = starts[group]
            lines = (block + at[0], block + at[1], block + at[2], block + at[3])
            _take_lines(work, lines, axes[axis, 0], axes[axis, 1], spare)
            for row in range(np.uintp(axes[axis, 4]), np.uintp(axes[axis, 5])):
                first, second = _terms(work, spare, places, turns, row)
                store(work, spare + places[row, 3], first + second)
                store(work, spare + places[row, 4], first - second)
            for row in range(np.uintp(axes[axis, 5]), np.uintp(axes[axis, 6])):
                first, second = _terms(work, spare, places, turns, row)
                _put(work, lines, places[row, 3], first + second)
                _put(work, lines, places[row, 4], first - second)


@inlined
def _take_lines(work: Memory, lines: _Lines, extent: int, stride: int, spare: int) -> None:
    """Copy them, or if four divides their extent, take transforms of four points, whose factors are all ±1."""
    run = extent >> 2
    if extent & 3:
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
def _terms(work: Memory, spare: int, places: _Whole, turns: NDArray[np.float32], row: int) -> tuple[Vector, Vector]:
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
