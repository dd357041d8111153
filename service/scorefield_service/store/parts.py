"""An ensemble while it is being made.

HDF5 cannot be read until it is complete, so the worker also publishes the configurations in small `.npy` parts of a
fixed size, and removes them at the end. Readers need nothing from the worker, and so can never hold it up.
"""

import shutil
from pathlib import Path

import numpy as np

from scorefield.ensemble import Batch, Records, configuration_dtype
from scorefield.files.atomic import atomic_path
from scorefield.files.ensemble_file import read_configurations
from scorefield_service.schemas import EnsembleEntry

_SITES_PER_PART = 2**18
_FEWEST_PARTS = 32


class Parts:
    """The parts of one ensemble, beside the place of its file."""

    def __init__(self, entry: EnsembleEntry, file: Path) -> None:
        self._samples, self._file, self._folder = entry.samples, file, file.with_name("parts")
        self._size = max(1, min(_SITES_PER_PART // entry.theory.volume, entry.samples // _FEWEST_PARTS))
        self._waiting: Records = np.empty(0, configuration_dtype(entry.theory.shape))
        self._published = 0

    def append(self, batch: Batch) -> None:
        """Take the next configurations, and publish every part that they complete."""
        self._waiting = np.concatenate([self._waiting, batch.configurations])
        while 0 < (size := min(self._size, self._samples - self._published)) <= len(self._waiting):
            with atomic_path(self._path(self._published), overwrite=True) as partial, partial.open("wb") as file:
                np.save(file, self._waiting[:size])
            self._waiting, self._published = self._waiting[size:], self._published + size

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def read(self, start: int, stop: int) -> Records | None:
        """Some configurations from `start` on and before `stop`, or None if they have not been made yet."""
        try:
            part: Records = np.load(self._path(start))
        except FileNotFoundError:
            if not self._file.exists():
                return None
            rows = max(1, _SITES_PER_PART * 4 // self._waiting.dtype.itemsize)
            return read_configurations(self._file, start, min(stop, start + rows))
        return part[start % self._size :][: stop - start]

    def _path(self, index: int) -> Path:
        return self._folder / f"{index // self._size}.npy"
