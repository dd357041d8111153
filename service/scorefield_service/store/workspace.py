"""Work in progress: the folder `unfinished` within that of a model, an ensemble or a job.

It holds the checkpoint and, as HDF5 cannot be read until it is complete, the configurations so far in parts.
Readers need nothing from the worker, and so can never hold it up.
"""

import errno
import os
import shutil
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from scorefield.ensemble import Batch, Records, summary_dtype
from scorefield.specs.theory import Theory

_SITES_PER_READ = 2**18
_RESERVE_BYTES = 8 * 10**6
"""Left free, so that a database on the same disk can still record a job's failure."""


class Workspace:
    """Parts are raw records, each file named by the index of its first."""

    def __init__(self, parent: Path, theory: Theory) -> None:
        self.folder = parent / "unfinished"
        self.checkpoint = self.folder / "checkpoint.safetensors"
        self._record = np.dtype([("field", "<f4", theory.shape), ("summary", summary_dtype(theory.shape))])
        self._rows_per_read = max(1, _SITES_PER_READ // theory.volume)

    def part(self, start: int) -> Path:
        return self.folder / f"{start}.records"

    def pack(self, batch: Batch) -> Records:
        records = np.empty(len(batch), self._record)
        records["field"], records["summary"] = batch.fields, batch.summary
        return records

    def read(self, start: int, stop: int) -> Generator[Batch]:
        """Configurations that a checkpoint covers. A part beyond the checkpoint may still be replaced."""
        first = start
        if not self.part(start).exists():
            first = max((int(part.stem) for part in self.folder.glob("*.records") if int(part.stem) < start), default=0)
        while start < stop:
            count, offset = min(stop - start, self._rows_per_read), (start - first) * self._record.itemsize
            if len(records := np.fromfile(self.part(first), self._record, count, offset=offset)):
                yield Batch(records["field"], records["summary"])
                start += len(records)
            elif first < start:
                first = start
            else:
                raise OSError(errno.EIO, "a part of the ensemble is empty")

    @contextmanager
    def staging(self, lease: int) -> Iterator[Path]:
        """A folder of one lease's own, after removing those of all earlier leases.

        Files reach their places only by `publish` from such a folder, which is never made twice. So a worker that
        has lost its job can publish nothing, however long after its last look at the database it wakes.
        """
        mine = self.folder / f"lease-{lease}"
        mine.mkdir(parents=True)
        try:
            for other in self.folder.glob("lease-*"):
                if int(other.stem.removeprefix("lease-")) < lease:
                    with suppress(FileNotFoundError):
                        shutil.rmtree(other.rename(other.with_suffix(".lost")), ignore_errors=True)
            yield mine
        finally:
            shutil.rmtree(mine, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def publish(staged: Path, destination: Path) -> None:
    """Move a finished file into place, so that it would survive a power cut."""
    _sync(staged)
    if shutil.disk_usage(staged).free < _RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    staged.replace(destination)
    _sync(destination.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
