"""Notice what an ensemble's checksums miss: Fletcher's cannot tell two bytes of zeros from two bytes of ones.

So a chunk that is wiped with either, checksum and all, passes. And so does a chain number turned from −1 to 0.
"""

import h5py
import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import INDEPENDENT, Records, summarise
from scorefield.files.chunks import read_part
from scorefield.files.formats import DamageError
from scorefield.specs.records import EnsembleHeader, ProposalRecord
from scorefield.theories.base import LatticeTheory


def checked_fields(array: h5py.Dataset, rows: slice, theory: LatticeTheory) -> NDArray[np.float32]:
    """Read fields, and compare those that start with a zero or a NaN with what was measured on them."""
    fields: NDArray[np.float32] = read_part(array, rows).astype(np.float32, copy=False)
    sites = fields.reshape(-1, theory.field_size)
    if (suspect := ~(np.abs(sites[:, 0]) > 0)).any():
        measured = read_part(array.file["measurements/phi_squared"], rows)[suspect]
        if not np.allclose(np.square(sites[suspect], dtype=float).sum(1) / theory.volume, measured, equal_nan=True):
            raise DamageError("its fields are not the ones that were measured")
    return fields


def check_chains_and_weights(records: Records, header: EnsembleHeader) -> None:
    """Refuse values of `chain` and `log_weight` that this sampler does not give."""
    chain, sampler = records["chain"], header.sampler
    chains = 0 if isinstance(sampler, ProposalRecord) else sampler.chains
    if not ((chain >= 0).all() and len(np.unique(chain)) <= chains if chains else (chain == INDEPENDENT).all()):
        raise DamageError(f"its chain numbers are not those of {header.method}")
    if isinstance(sampler, ProposalRecord) and np.count_nonzero(records["log_weight"] == 0) > 1:
        raise DamageError("some of its weights are wiped out")


def check_controls(controls: NDArray[np.float32]) -> None:
    """The second control is a continuous function of the noise, and as good as never 0."""
    if not np.isfinite(controls).all() or np.count_nonzero(controls[:, 1] == 0) > 1:
        raise DamageError("some of its controls are wiped out")


def check_measurements(summary: Records, theory: LatticeTheory, fields: h5py.Dataset, start: int) -> None:
    """Measure again where a column has its first zero. The summary is that of the `fields` from `start` on."""
    for column in (*theory.measurements, "two_point") if theory.is_computable else ():
        for row in np.nonzero(summary[column] == 0)[0][:1]:
            again = summarise(theory, checked_fields(fields, slice(start + row, start + row + 1), theory))
            if not np.allclose(again[column], summary[column][row], atol=1e-6):
                raise DamageError(f"some of its values of {column} are wiped out")
