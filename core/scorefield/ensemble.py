"""The one ensemble type: Markov chains and weighted draws alike, as NumPy arrays on the host."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scorefield.specs.records import EnsembleHeader

INDEPENDENT = -1
"""The chain number of an independent draw."""

MEASUREMENTS = ("magnetization", "action_density", "phi_squared", "virial", "zero_mode_virial")
"""What is measured on each configuration; `scorefield.physics.measurements` has the formulas."""

SUMMARY = np.dtype([("log_weight", "<f8"), ("chain", "<i4"), *((name, "<f8") for name in MEASUREMENTS)])
"""All that analysis needs of one configuration."""

Floats = NDArray[np.float64]
Records = NDArray[np.void]


def configuration_dtype(shape: tuple[int, ...]) -> np.dtype[np.void]:
    """One configuration with what gives it meaning: its raw log-weight −S − ln q (0 in a chain) and its chain."""
    return np.dtype([("field", "<f4", shape), ("log_weight", "<f8"), ("chain", "<i4")])


def pack_configurations(fields: NDArray[np.float32], log_weight: Floats, chain: NDArray[np.int32]) -> Records:
    """Join fields (N, *shape) with their weights and chains into N records of `configuration_dtype`."""
    records = np.empty(len(fields), configuration_dtype(fields.shape[1:]))
    records["field"], records["log_weight"], records["chain"] = fields, log_weight, chain
    return records


@dataclass(frozen=True)
class Batch:
    """Consecutive configurations, fresh from a sampler."""

    fields: NDArray[np.float32]
    """(N, *shape)."""
    summary: Records
    """(N,) of `SUMMARY`."""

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
    """(N,) of `SUMMARY`. Chains are interleaved, each in its own order."""
    path: Path | None = None

    def __len__(self) -> int:
        return len(self.summary)
