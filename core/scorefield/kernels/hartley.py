"""The lattice's transform as a fast Hartley transform, for loops that numba compiles for a CPU.

It works on a block: a flat array (V, lanes) with a field in each lane. Every inner loop then runs along memory and
becomes vector instructions, and a block stays in cache from one transform to the next. Offsets are unsigned, because
the test for a negative index would keep a loop scalar.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from scorefield.kernels.base import compiled
from scorefield.lattice import Lattice

Block = NDArray[np.float32]

_LARGEST_RADIX = 13
_LARGEST_VOLUME = 2**16
_SITES_PER_BLOCK = 2**12
_FEWEST_LANES = 8
_CACHE_LINE = 64


class Plan(NamedTuple):
    """The passes of a transform. Between the two directions, the sites' axes are in another order than the modes'."""

    to_sites: NDArray[np.int64]
    """Rows of (radix, length so far) to `_merge`, or of (0, rows) to `_transpose`."""
    to_modes: NDArray[np.int64]
    cosines: NDArray[np.float32]
    """The cosines of 2πi/V, (V,). `sines` holds their sines."""
    sines: NDArray[np.float32]
    lanes: int


def plan_for(lattice: Lattice) -> Plan | None:
    """There is none where torch is faster: on CUDA, with a large prime factor, or where no cache holds a block."""
    return _plan(lattice.shape) if lattice.device.type == "cpu" and lattice.volume <= _LARGEST_VOLUME else None


@cache
def _plan(shape: tuple[int, ...]) -> Plan | None:
    if any(radix > _LARGEST_RADIX for extent in shape for radix, _ in _merges(extent)):
        return None
    volume, to_sites, to_modes = math.prod(shape), _merges(shape[0]), _merges(shape[-1])
    for done, following in pairwise(shape):
        to_sites += [(0, done), *_merges(following)]
    for following in reversed(shape[:-1]):
        to_modes += [(0, volume // following), *_merges(following)]
    angles, lanes = 2 * np.pi * np.arange(volume) / volume, max(_FEWEST_LANES, _SITES_PER_BLOCK // volume)
    return Plan(np.array(to_sites), np.array(to_modes), np.cos(angles).astype("f4"), np.sin(angles).astype("f4"), lanes)


def _merges(extent: int) -> list[tuple[int, int]]:
    """Each prime factor, with the product of those before it."""
    merges, length = [], 1
    while length < extent:
        radix = next(factor for factor in range(2, extent + 1) if extent // length % factor == 0)
        merges.append((radix, length))
        length *= radix
    return merges


def aligned_zeros(size: int) -> Block:
    """Zeros that start on a cache line, so that no vector straddles two."""
    memory = np.zeros(size + _CACHE_LINE, np.float32)
    return memory[-memory.ctypes.data % _CACHE_LINE // memory.itemsize :][:size]


@compiled
def gather(rows: Block, block: Block, lanes: int) -> None:
    """Put the first rows of (N, V) into the lanes. Lanes that are left over keep what they held."""
    for lane in range(min(lanes, len(rows))):
        for site in range(rows.shape[1]):
            block[uintp(site * lanes + lane)] = rows[lane, site]


@compiled
def scatter(block: Block, rows: Block, lanes: int) -> None:
    """The inverse of `gather`."""
    for lane in range(min(lanes, len(rows))):
        for site in range(rows.shape[1]):
            rows[lane, site] = block[uintp(site * lanes + lane)]


@compiled
def transform(plan: Plan, passes: NDArray[np.int64], block: Block, spare: Block) -> None:
    """Replace a block by √V times its transform, in one of the plan's directions."""
    source, target = block, spare
    for index in range(len(passes)):
        radix, length = passes[index, 0], passes[index, 1]
        if radix:
            _merge(plan, radix, length, source, target)
        else:
            _transpose(length, len(plan.cosines) // length, plan.lanes, source, target)
        source, target = target, source
    if len(passes) % 2:
        for index in range(len(block)):
            block[index] = spare[index]


@compiled
def _merge(plan: Plan, radix: int, length: int, source: Block, target: Block) -> None:
    """Stockham's step along the first axis, from transforms Y_q (length, radix, run) to X (radix·length, run).

    X[k] = Σ_q cos(qθ) Y_q[k] + sin(qθ) Y_q[−k], with θ = 2πk/(radix·length).
    """
    volume, merged = len(plan.cosines), radix * length
    run, turn = len(source) // merged, volume // merged
    if radix == 2:  # X[k] and X[k + length] share their product
        for k in range(length):
            cosine, sine = plan.cosines[k * turn], plan.sines[k * turn]
            even, odd, mirror = uintp(2 * k * run), uintp((2 * k + 1) * run), uintp((2 * (-k % length) + 1) * run)
            low, high = uintp(k * run), uintp((k + length) * run)
            for i in range(uintp(run)):
                first, second = source[even + i], cosine * source[odd + i] + sine * source[mirror + i]
                target[low + i], target[high + i] = first + second, first - second
        return
    for k in range(merged):
        at = uintp(k * run)
        for i in range(uintp(run)):
            target[at + i] = 0
        for q in range(radix):
            cosine, sine = plan.cosines[q * k * turn % volume], plan.sines[q * k * turn % volume]
            same, mirror = uintp((k % length * radix + q) * run), uintp((-k % length * radix + q) * run)
            for i in range(uintp(run)):
                target[at + i] += cosine * source[same + i] + sine * source[mirror + i]


@compiled
def _transpose(rows: int, columns: int, lanes: int, source: Block, target: Block) -> None:
    """(rows, columns, lanes) → (columns, rows, lanes)."""
    for row in range(rows):
        for column in range(columns):
            start, end = uintp((row * columns + column) * lanes), uintp((column * rows + row) * lanes)
            for lane in range(uintp(lanes)):
                target[end + lane] = source[start + lane]
