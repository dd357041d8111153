"""Reading HDF5 datasets of many chunks. The library takes kilobytes of memory for each chunk that one read touches."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_CHUNKS_PER_READ = 1024


def chunk_count(dataset: h5py.Dataset) -> int:
    """How many chunks a chunked dataset has once all of it is written."""
    return math.prod(-(-length // extent) for length, extent in zip(dataset.shape, dataset.chunks, strict=True))


def read_part(dataset: h5py.Dataset, *index: slice, field: str | None = None) -> NDArray[Any]:
    """The values in these ranges of the first axes, or one field of them if they are records."""
    source = dataset if field is None else dataset.fields(field)
    if dataset.chunks is None or chunk_count(dataset) <= _CHUNKS_PER_READ:
        return np.asarray(source[index])
    spans = [range(length)[part or slice(None)] for length, part in itertools.zip_longest(dataset.shape, index)]
    values = np.empty(shape := tuple(map(len, spans)), dataset.dtype if field is None else dataset.dtype[field])
    if values.size:
        for box in boxes(shape, dataset.chunks, _CHUNKS_PER_READ * math.prod(map(min, dataset.chunks, shape))):
            parts = (span[side] for span, side in zip(spans, box, strict=True))
            values[box] = source[tuple(slice(part.start, part.stop) for part in parts)]
    return values


def boxes(shape: tuple[int, ...], chunk: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of whole chunks that cover a shape, each of up to `most` values or else of one chunk."""
    box = list(map(min, chunk, shape))
    for axis in reversed(range(len(box))):
        box[axis] = min(shape[axis], box[axis] * max(1, most // math.prod(box)))
    sides = [[slice(at, at + side) for at in range(0, length, side)] for length, side in zip(shape, box, strict=True)]
    return itertools.product(*sides)
