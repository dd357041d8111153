"""The folder of unfinished work: its checkpoint and, as HDF5 cannot be read until it is complete, its configurations.

Readers need nothing from the writer, and so can never hold it up.
"""

import errno
import os
import shutil
from collections.abc import Generator
from pathlib import Path

import numpy as np

from scorefield.ensemble import Batch, Records, summary_dtype
from scorefield.files.atomic import sync
from scorefield.theories.base import LatticeTheory

SEGMENT = ".segment"
"""The suffix of a segment. It changes with the layout of the records, so that none of another release is read."""
_SITES_PER_READ = 2**18
_RESERVE_BYTES = 8 * 10**6
"""Left free, so that a database on the same disk can still record a job's failure."""


class Unfinished:
    """Configurations lie in segments of raw records, each file named by the index of its first."""

    def __init__(self, folder: Path, theory: LatticeTheory) -> None:
        self.folder, self.checkpoint = folder, folder / "checkpoint.safetensors"
        self._record = np.dtype([("field", "<f4", theory.field_shape), ("summary", summary_dtype(theory))])
        self._rows_per_read = max(1, _SITES_PER_READ // theory.field_size)

    def segment(self, start: int) -> Path:
        return self.folder / f"{start}{SEGMENT}"

    def pack(self, batch: Batch) -> Records:
        records = np.empty(len(batch), self._record)
        records["field"], records["summary"] = batch.fields, batch.summary
        return records

    def read(self, start: int, stop: int) -> Generator[Batch]:
        """Configurations that a checkpoint covers. A segment beyond the checkpoint may still be replaced."""
        first = start
        if not self.segment(start).exists():
            first = max(
                (int(segment.stem) for segment in self.folder.glob(f"*{SEGMENT}") if int(segment.stem) < start),
                default=0,
            )
        while start < stop:
            count, offset = min(stop - start, self._rows_per_read), (start - first) * self._record.itemsize
            if len(records := np.fromfile(self.segment(first), self._record, count, offset=offset)):
                yield Batch(records["field"], records["summary"])
                start += len(records)
            elif first < start:
                first = start
            else:
                raise EOFError("a segment of the ensemble is empty")

    def remove_progress(self) -> None:
        """Delete the checkpoint and then its segments, once a finished file has made them needless."""
        for file in (self.checkpoint, *self.folder.glob(f"*{SEGMENT}")):
            file.unlink(missing_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def publish(staged: Path, destination: Path) -> None:
    """Move a finished file into place, so that it would survive a power cut."""
    sync(staged)
    if shutil.disk_usage(staged).free < _RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    staged.replace(destination)
    sync(destination.parent)
