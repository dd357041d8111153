"""An array in someone's file, which is read only when asked for, and in slices if it is large."""

import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorefield.errors import InputError
from scorefield.files.atomic import check_destination
from scorefield.files.ensemble_file import BEST_COMPRESSION

Values = NDArray[Any]
BYTES_PER_SLICE = 2**22
MOST_ARRAYS = 500_000
_HARMLESS_BYTES = 2**24


class Array(ABC):
    """Two are equal if they are one array under two names."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @abstractmethod
    def read(self) -> Values:
        """All of it."""

    def slices(self, axis: int, scratch: Path) -> Iterator[Values]:
        """All of it in order along an axis, in bounded memory. `scratch` is a folder for what does not fit there."""
        values, rows = self.read(), self.rows_per_slice(axis)
        for start in range(0, self.shape[axis], rows):
            yield values[along(axis, start, start + rows)]

    def rows_per_slice(self, axis: int) -> int:
        return max(1, BYTES_PER_SLICE * self.shape[axis] // max(1, self.nbytes))


class Mapped(Array):
    """A NumPy array. A large one is a memory map."""

    def __init__(self, values: Values) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def read(self) -> Values:
        return self._values


def named_fields(key: str, values: Values) -> dict[str, Array]:
    """An array under its key or, if it holds records, each of their fields."""
    if values.dtype.names is None:
        return {key or "array": Mapped(values)}
    return {join(key, field): Mapped(values[field]) for field in values.dtype.names}


def join(folder: str, name: object) -> str:
    return f"{folder}/{name}" if folder else str(name)


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    """The index of a range on one axis."""
    return (slice(None),) * axis + (slice(start, stop),)


def on_disk(shape: tuple[int, ...], dtype: np.dtype[Any], axis: int, scratch: Path) -> Values:
    """An empty array in a nameless file, in which the slices along `axis` lie one after another."""
    check_room(scratch, math.prod(shape) * dtype.itemsize)
    with tempfile.TemporaryFile(dir=scratch) as file:
        stored = np.memmap(file, dtype, "w+", shape=(shape[axis], *shape[:axis], *shape[axis + 1 :]))
    return np.moveaxis(stored, 0, axis)


def check_room(scratch: Path, size: int) -> None:
    check_destination(scratch / "arrays", overwrite=False, size=size)


def most_bytes(stored: int) -> int:
    """How much data may come of a file of this size. It bounds the work that a small file can ask for."""
    return max(_HARMLESS_BYTES, BEST_COMPRESSION * stored)


def check_compression(size: int, stored: int, name: str) -> None:
    if size > most_bytes(stored):
        raise InputError(
            f"{name} claims {size:,} bytes of data in {stored:,}, which is more than is unpacked: if most rows "
            "are zeros or were never filled, save the others alone, and otherwise save it without compression"
        )
