"""The one ensemble type: Markov chains and weighted draws alike, as NumPy arrays on the host."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scorefield.specs.records import EnsembleHeader
from scorefield.theories.base import LatticeTheory

INDEPENDENT = -1
"""The chain number of an independent draw."""

EVEN_CONTROLS, BAND_CONTROLS = range(1, 14), range(14, 21)
"""Columns of a draw's `controls`. `scorefield.models.controls` says what these and the next ones hold."""
SIGNED_CONTROL, SQUARE_CONTROL, CUBIC_CONTROL, QUARTIC_CONTROL, CONTROLS = 0, 21, 22, 23, 28
SITE_CONTROLS = range(24, CONTROLS)
"""Those of the step from the auxiliary field to the sites, in `scorefield.actions.auxiliary`; or else 0."""

_NAMING_CONFIGURATIONS = 32

Floats = NDArray[np.float64]
Records = NDArray[np.void]


def summary_dtype(theory: LatticeTheory) -> np.dtype[np.void]:
    """All that analysis needs of one configuration.

    Only the draws of a flow have `controls` that are not 0 and, once their ensemble is complete, a `control_factor`.
    """
    numbers = [(name, "<f8") for name in theory.measurements]
    arrays = [("two_point", "<f4", (theory.distances,)), ("controls", "<f4", (CONTROLS,))]
    return np.dtype([("log_weight", "<f8"), ("chain", "<i4"), *numbers, *arrays, ("control_factor", "<f8")])


def summarise(theory: LatticeTheory, fields: NDArray[np.float32]) -> Records:
    """The summary of fields (N, *shape) on the host, with log-weights and chain numbers of 0."""
    summary = np.zeros(len(fields), summary_dtype(theory))
    for name, values in theory.measure(fields.astype(np.float64), np).items():
        summary[name] = values
    return summary


def configuration_dtype(field_shape: tuple[int, ...]) -> np.dtype[np.void]:
    """One configuration with what gives it meaning: its raw log-weight −S − ln q (0 in a chain) and its chain."""
    return np.dtype([("field", "<f4", field_shape), ("log_weight", "<f8"), ("chain", "<i4")])


def pack_configurations(fields: NDArray[np.float32], log_weight: Floats, chain: NDArray[np.int32]) -> Records:
    """Join fields (N, *shape) with their weights and chains into N records of `configuration_dtype`."""
    records = np.empty(len(fields), configuration_dtype(fields.shape[1:]))
    records["field"], records["log_weight"], records["chain"] = fields, log_weight, chain
    return records


def origin(magnetization: Floats) -> str:
    """A name for the run that gave these values of m, from the first ones alone, so that its length does not enter.

    The signs of m are as good as random bits, and do not move with the steps of a flow. A chain that seldom changes
    sign is told by the values, which are then the same wherever it is stored.
    """
    first = magnetization[:_NAMING_CONFIGURATIONS]
    has_random_signs = np.count_nonzero(np.diff(first > 0)) >= _NAMING_CONFIGURATIONS / 8
    return f"{zlib.crc32((first > 0 if has_random_signs else first.astype('<f4')).tobytes()):08x}"


@dataclass(frozen=True)
class Batch:
    """Consecutive configurations, fresh from a sampler."""

    fields: NDArray[np.float32]
    """The fields, (N, *shape)."""
    summary: Records
    """The `log_weight`, `chain` and measurements of each, (N,)."""

    @classmethod
    def joined(cls, parts: list["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        return cls(np.concatenate([each.fields for each in parts]), np.concatenate([each.summary for each in parts]))

    def __len__(self) -> int:
        return len(self.fields)

    @property
    def configurations(self) -> Records:
        return pack_configurations(self.fields, self.summary["log_weight"], self.summary["chain"])


@dataclass(frozen=True)
class Ensemble:
    """Configurations by their measurements. The fields themselves stay in the file, if there is one."""

    header: EnsembleHeader
    summary: Records
    """The `log_weight`, `chain` and measurements of each, (N,). Chains may be interleaved, each in its own order."""
    path: Path | None = None

    def __len__(self) -> int:
        return len(self.summary)
