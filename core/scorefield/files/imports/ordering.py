"""Which rows of a run are configurations, to which chain each belongs, and in which order."""

import math

import numpy as np
from numpy.typing import NDArray

from scorefield.errors import InputError
from scorefield.files.imports.repeats import Indices
from scorefield.files.imports.runs import Run
from scorefield.specs.settings import ImportSettings

_MOST_RESTARTS = 0.02
"""The share of the steps at which numbers that repeat may fall back, if the file's own order is to be trusted."""


def arrange(run: Run, settings: ImportSettings) -> tuple[Indices, Indices]:
    """The rows to use, chain after chain and each in its order, and their chains, which count from 0."""
    if settings.chains and run.chain is not None:
        raise InputError(f"{run.name} tells its chains apart itself: leave out the number of chains")
    if run.chain is not None:
        chain = np.unique_inverse(run.chain)[1]
    else:
        chain = _chain_numbers(run, settings.chains) if settings.chains else np.zeros(len(run), np.intp)
    rows = np.flatnonzero(~_left_out(run, chain, settings))
    for label, values in (("chain", run.chain), ("number", run.number)):
        if values is not None and (invalid := rows[~(np.abs(values[rows]) < np.inf)]).size:
            raise InputError(f"{run.name} gives configuration {invalid[0]} the {label} {values[invalid[0]]}")
    rows = rows[np.argsort(chain[rows], kind="stable")]
    if run.number is not None:
        rows = _by_number(run, rows, run.number, chain)
    return rows, np.unique_inverse(chain[rows])[1]


def position_in_chain(chain: Indices) -> Indices:
    order = np.argsort(chain, kind="stable")
    positions = np.empty_like(order)
    positions[order] = np.arange(len(chain)) - np.searchsorted(chain[order], chain[order])
    return positions


def _left_out(run: Run, chain: Indices, settings: ImportSettings) -> NDArray[np.bool_]:
    """The rows that were never filled. A cold start looks like one, but is the first of its chain or is discarded.

    Among spins, such a row is no configuration at all, and passes only if it is discarded.
    """
    starts = settings.discard if settings.theory and settings.theory.is_discrete else max(1, settings.discard)
    is_start = (position_in_chain(chain) < starts) & np.isin(run.filler, (-1, 0, 1))
    unfilled: NDArray[np.bool_] = run.unfilled & ~is_start
    if unfilled.all():
        raise InputError(f"{run.name} was never filled: each configuration holds one value, such as {run.filler[0]:g}")
    if unfilled.any() and not settings.skip_unfilled:
        rows = np.flatnonzero(unfilled)
        value = f"the value {run.filler[rows[0]]:g}" if run.filler[rows[0]] else "zeros"
        more = f" and {len(rows) - 1:,} more, up to {rows[-1]}," * (len(rows) > 1)
        raise InputError(
            f"{run.name} holds {value} in configuration {rows[0]}{more} in place of a field, as in rows that were "
            "never filled: ask to skip unfilled rows, or discard them if they are a cold start"
        )
    return unfilled


def _by_number(run: Run, rows: Indices, number: NDArray[np.float64], chain: Indices) -> Indices:
    """Sort each chain by its numbers. Where a restart has used numbers again, the file's order is the better one."""
    ordered = rows[np.lexsort((number[rows], chain[rows]))]
    in_one_chain = np.diff(chain[rows]) == 0
    twice = np.flatnonzero(in_one_chain & (np.diff(number[ordered]) == 0))
    if not twice.size:
        return ordered
    if np.sum(in_one_chain & (np.diff(number[rows]) < 0)) <= max(2, _MOST_RESTARTS * len(rows)):
        return rows
    if (clashes := twice[(run.prints[ordered[twice]] != run.prints[ordered[twice + 1]]).any(1)]).size:
        raise InputError(
            f"the configuration numbers of {run.name} are out of order, and different configurations have the number "
            f"{number[ordered[clashes[0]]]:g}: store each one's chain, or give the order as none to keep the file's"
        )
    return ordered


def _chain_numbers(run: Run, chains: int) -> Indices:
    """Chains lie one after another or interleaved. The wrong reading hides their memory, so it is the other one."""
    samples, filled = len(run), ~run.unfilled
    if chains > samples:
        raise InputError(f"{chains:,} chains cannot share the {samples:,} configurations of {run.name}")
    if run.number is not None and (np.unique_counts(run.number).counts == chains).all():
        return position_in_chain(np.unique_inverse(run.number)[1])  # each chain has each number once
    watched = (np.abs(run.summary["magnetization"]), run.summary["action_density"])
    ranks = (np.unique_inverse(values)[1] for values in watched)  # so that a start far from equilibrium cannot decide
    series = [filled * (values - values @ filled / max(1, filled.sum())) for values in ranks]
    next_one, next_round = (
        np.mean([values[:-lag] @ values[lag:] / (values @ values or 1) for values in series]) for lag in (1, chains)
    )
    if samples % chains == 0 and next_one >= next_round:
        return np.arange(samples) // (samples // chains)
    if next_one > next_round + 5 / math.sqrt(samples):
        raise InputError(f"the {samples:,} configurations of {run.name} are not {chains:,} chains of one length")
    return np.arange(samples) % chains
