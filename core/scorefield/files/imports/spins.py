"""What differs in reading spins: the values that they may have, and configurations that recur by chance."""

import math
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats, Records
from scorefield.errors import InputError
from scorefield.theories.base import LatticeTheory

_ROUNDING = 1e-6
_ROUNDED_LENGTH = 1e-3
"""What half precision, or a text with four digits, leaves in the length of a unit vector."""
_FREQUENCIES = (3, 7, 17)
_MARGIN = 14
"""In ln p. Half of it is for a configuration's rotations and mirror images, and half makes a recurrence unlikely."""


def are_spins(values: Floats) -> NDArray[np.bool_]:
    return np.isclose(np.abs(values), 1, rtol=_ROUNDING)


def are_bits(rows: Floats) -> NDArray[np.bool_]:
    """Which rows (N, V) hold both zeros and ones, and nothing else."""
    found: NDArray[np.bool_] = np.isin(rows, (0, 1)).all(1) & (np.ptp(rows, axis=1) == 1)
    return found


def as_spins(rows: Floats, unfilled: NDArray[np.bool_], name: str, start: int) -> Floats:
    """Rows (N, V) as exactly ±1. The first is configuration `start` of the file called `name`."""
    if (strange := np.argwhere(~(are_spins(rows) | unfilled[:, None]))).size:
        row, site = strange[0]
        if are_bits(rows[row : row + 1])[0]:
            raise InputError(
                f"{name} holds 0 and 1 in configuration {start + row}, and spins are −1 and 1: save 2s − 1 in a signed "
                "type, or save them as booleans"
            )
        raise InputError(
            f"{name} holds the value {rows[row, site]:.7g} in configuration {start + row}, and spins are −1 and 1: "
            "check λ, and that the array is the right one and of a signed type"
        )
    return np.sign(rows)


def check_unit_vectors(fields: NDArray[np.float32], unfilled: NDArray[np.bool_], name: str, start: int) -> None:
    """For fields (n, *shape, N), of which the first is configuration `start` of the file called `name`."""
    lengths = np.linalg.norm(fields, axis=-1).reshape(len(fields), -1)
    if (strange := np.argwhere((np.abs(lengths - 1) > _ROUNDED_LENGTH) & ~unfilled[:, None])).size:
        row, site = strange[0]
        raise InputError(
            f"{name} holds a vector of length {lengths[row, site]:.7g} in configuration {start + row}, and spins have "
            "the length 1: check λ, and that the components lie along the last axis"
        )


def spin_fingerprints(spins: NDArray[np.float32]) -> NDArray[np.float32]:
    """Three erratic functions of the power spectrum, which no shift, rotation, mirror or change of sign alters."""
    shape = spins.shape[1:]
    cosines = reduce(np.add.outer, (np.cos(2 * np.pi * np.fft.fftfreq(extent)) for extent in shape))
    sizes = np.abs(np.fft.fftn(spins.astype(np.float64), axes=range(1, spins.ndim)))
    phases = (sizes + cosines).reshape(len(spins), -1)
    sums = np.stack([np.cos(each * phases).sum(1) for each in _FREQUENCIES], 1) / math.sqrt(phases.shape[1])
    return np.asarray(sums.round(6), np.float32)


def may_recur(theory: LatticeTheory, summary: Records) -> NDArray[np.bool_]:
    """Which configurations are so likely that one of the others could have their fingerprint by chance.

    Their probability e^(−S)/Z is bounded through Z, which is at least 2^V, and at least the weight of perfect order.
    """
    ordered = np.multiply.outer([1.0, -1.0], np.ones(theory.shape))
    least_log_z = max(theory.volume * math.log(2), -theory.action(ordered, np).min())
    surprise = theory.volume * summary["action_density"] + least_log_z
    found: NDArray[np.bool_] = surprise < math.log(len(summary) * theory.volume) + _MARGIN
    return found
