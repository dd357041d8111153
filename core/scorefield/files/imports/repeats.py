"""Configurations that come more than once, which must never count as independent.

A repeat that follows at once in its chain is a rejected proposal, and belongs there. A stretch that repeats an earlier
one in order is a copy, and is dropped. Repeats that are scattered can be neither kept nor dropped, and are measured.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from scorefield.ensemble import Records
from scorefield.specs.records import HARMLESS_REPEATS

Indices = NDArray[np.intp]
Prints = NDArray[np.float32]

_SITES = 10
_FEWEST_NUMBERS = 8
"""With fewer numbers in a fingerprint, different configurations come close by chance."""
_CLOSE = 0.06
"""The distance of two fingerprints, in units of a site's fluctuation, up to which they are of one configuration."""
_SITE_FLUCTUATION = 0.5
"""The most that |φ| at one site varies beside fixed neighbours."""
_SHARE_OF_A_STEP = 0.2
_SHORTEST_COPY = 4
_LONGEST_GAP = 4
"""In a copy that was computed again, rounding sends a draw far from its twin now and then."""
_STRETCH_BEYOND_CHANCE = 64
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(fields: NDArray[np.float32]) -> Prints:
    """|φ| at a few sites. It is the same for a configuration and for one with flipped signs."""
    sites = fields.reshape(len(fields), -1)
    return np.abs(sites[:, np.linspace(0, sites.shape[1], min(_SITES, sites.shape[1]), endpoint=False, dtype=int)])


def up_to_symmetry(prints: Prints, summary: Records) -> Prints:
    """A shifted, rotated or mirrored configuration gets its original's fingerprint, since it measures the same."""
    invariants = [np.abs(summary[column]) for column in ("magnetization", "phi_squared", "action_density")]
    return prints[_first_equal(np.stack(invariants, 1, dtype=np.float32))]


@dataclass(frozen=True)
class Repeats:
    kept: NDArray[np.bool_]
    chain: Indices
    """A chain that begins with a copy of another one's end has that one's number."""
    scattered: float
    """The share by which the remaining repeats raise the variance of a mean, beyond what its error shows."""


def find_repeats(
    prints: Prints, chain: Indices, independent: bool, may_recur: NDArray[np.bool_] | None = None
) -> Repeats:
    """Find the repeats among configurations that lie chain after chain, each in its order.

    For a discrete field, `may_recur` says which of them can come again by chance.
    """
    is_new = np.r_[True, (prints[1:] != prints[:-1]).any(1) | (chain[1:] != chain[:-1])]
    starts = np.flatnonzero(is_new)
    stays, owners = np.diff(starts, append=len(prints)), chain[starts]
    if may_recur is None:
        first, by_chance = _first_occurrences(prints[starts]), np.zeros(len(starts), bool)
    else:
        first = _first_beyond_chance(prints[starts], stays, by_chance := may_recur[starts])
    kept, joined = np.ones(len(starts), bool), np.arange(chain.max() + 1)
    for start, stop, offset in _copies(first, owners):
        begin, end = np.searchsorted(owners, [owners[start], owners[start] + 1])
        source = owners[stop - 1 - offset]
        if start - begin <= _LONGEST_GAP:
            start = begin
            if np.searchsorted(owners, source + 1) - (stop - offset) <= _LONGEST_GAP and joined[source] == source:
                joined[owners[start]] = joined[source]
        kept[start : end if end - stop <= _LONGEST_GAP and start == begin else stop] = False
    seen = np.where(independent & ~by_chance, stays, np.square(stays, dtype=float))[kept].sum()
    scattered = float(np.square(np.bincount(first[kept], stays[kept])).sum() / seen - 1)
    if scattered > HARMLESS_REPEATS:  # then what looked like copies may be chance
        return Repeats(np.ones(len(prints), bool), chain, scattered)
    return Repeats(np.repeat(kept, stays), joined[chain], scattered)


def _first_equal(values: NDArray[np.number]) -> Indices:
    """For each row, the index of the first that is exactly the same."""
    rows = np.ascontiguousarray(values).view(f"V{values[0].nbytes}").ravel()
    _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
    first: Indices = firsts[inverse]
    return first


def _first_occurrences(prints: Prints) -> Indices:
    """For each fingerprint, the index of the first that is the same or very close."""
    first = _first_equal(prints)
    # On a tiny lattice, a few configurations in a row make one point.
    window = math.ceil(_FEWEST_NUMBERS / prints.shape[1])
    points = np.hstack([np.roll(prints, -shift, 0) for shift in range(window)])
    # A chain that creeps is close to itself all the time, so a twin must be much closer than the chain's steps.
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    radius = _CLOSE * min(_SITE_FLUCTUATION, float(prints.std(dtype=float)))
    reach = _SHARE_OF_A_STEP * np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf])
    while len(active := np.flatnonzero(first == np.arange(len(first)))) > 1:
        tree = KDTree(points[active], balanced_tree=False, compact_nodes=False)
        ones = active[tree.indices]  # in this order one search finds in the cache what the last one left
        found = tree.query(points[ones], [2], distance_upper_bound=radius)
        distances, nearest = np.ravel(found[0]), np.ravel(found[1])
        if not (close := distances < reach[ones]).any():
            break
        pairs = coo_array((np.ones(close.sum()), (ones[close], active[nearest[close]])), shape=(len(first),) * 2)
        groups = connected_components(pairs, directed=False)[1]
        if (merged := np.unique(groups, return_index=True)[1][groups][first]).sum() == first.sum():
            break
        first = merged
    return _extended(first, points, reach)


def _first_beyond_chance(prints: Prints, stays: Indices, by_chance: NDArray[np.bool_]) -> Indices:
    """For each fingerprint, the index of the first that is the same, where chance cannot explain that.

    Those that may recur `by_chance` count only within a long stretch that recurs as a whole, with the same `stays`.
    """
    rows, labels = np.arange(len(prints)), _first_equal(prints)
    first = np.where(by_chance, rows, labels)
    if (count := len(rows) - _STRETCH_BEYOND_CHANCE + 1) <= 0:
        return first
    symbols, hashes = (labels * (stays.max() + 1) + stays).astype(np.uint64), np.zeros(count, np.uint64)
    for shift in range(_STRETCH_BEYOND_CHANCE):
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ symbols[shift : shift + count]) * _SCRAMBLER
    twins = _first_equal(hashes[:, None])
    again = np.flatnonzero(twins != rows[:count])
    for shift in range(_STRETCH_BEYOND_CHANCE):
        first[again + shift] = np.minimum(first[again + shift], twins[again] + shift)
    return first


def _extended(first: Indices, points: Prints, reach: NDArray[np.floating]) -> Indices:
    """Beside a repeat it is known where to look for the next one, so there a far rougher copy is recognised."""
    rows = np.arange(len(first))
    if not (repeated := rows[first != rows]).size:
        return first
    for side in (-1, 0):
        single = rows[first == rows]
        neighbours = repeated[(np.searchsorted(repeated, single) + side).clip(0, len(repeated) - 1)]
        twins = (single - neighbours + first[neighbours]).clip(0)
        alike = (twins < single) & (np.linalg.norm(points[single] - points[twins], axis=1) < reach[single])
        first[single[alike]] = first[twins[alike]]
    return first


def _copies(first: Indices, owners: Indices) -> list[tuple[int, int, int]]:
    """The start and stop of each stretch of a chain that repeats an earlier one, and how far before it that lies."""
    repeated = np.flatnonzero(first != np.arange(len(first)))
    if not repeated.size:
        return []
    offsets = repeated - first[repeated]
    is_break = (np.diff(offsets) != 0) | (np.diff(repeated) > _LONGEST_GAP + 1) | (np.diff(owners[repeated]) != 0)
    heads = np.flatnonzero(np.r_[True, is_break])
    counts = np.diff(heads, append=len(repeated))
    starts, stops = repeated[heads], repeated[heads + counts - 1] + 1
    are_copies = (counts >= _SHORTEST_COPY) & (stops - starts <= offsets[heads])
    return list(zip(*(each[are_copies].tolist() for each in (starts, stops, offsets[heads])), strict=True))
