"""The arrays of an HDF5 file, however the library that wrote it lays them out. No other file is ever opened."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from scorefield.errors import InputError
from scorefield.files.chunks import boxes, chunk_count, read_part
from scorefield.files.imports.arrays import MOST_ARRAYS, Array, Values, along, join, most_bytes, named_fields, on_disk
from scorefield.files.imports.names import is_telling

_BYTES_IN_MEMORY = 2**25
_BYTES_PER_READ = 2**16
"""HDF5 reads this much of an unchunked dataset to get any part of it."""
_HARMLESS_CHUNKS = 2**17
_BYTES_PER_CHUNK = 8
"""No written chunk takes less of a file. One that was never written takes none, and as long to read."""
_DEEPEST = 32
_BYTES_PER_NAME = 8
"""No name takes less of a file, but links can lead to one name in very many ways."""
_BOOKKEEPING = ("#refs#", "#subsystem#", "_types", "_i_")
"""How the private groups of MATLAB, JLD2 and PyTables begin."""
_COMPLEX_PARTS = (("real", "imag"), ("re", "im"))
_NETCDF_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_FILTERS = {4: "SZIP", 307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard"}


class Dataset(Array):
    """A dataset, or one field of its records. It is open only while it is read, since each keeps a cache."""

    def __init__(self, dataset: h5py.Dataset, field: str | None, file: h5py.File, label: str) -> None:
        self._file, self._reference, self._field, self._label = file, dataset.ref, field, label
        self._identity = (hash(dataset.id), field)
        dtype = dataset.dtype if field is None else dataset.dtype[field]
        self.shape = dataset.shape + dtype.shape
        self.dtype = np.dtype(complex) if dtype.names in _COMPLEX_PARTS else dtype.base

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def read(self) -> Values:
        with self._opened() as dataset:
            return self._part(dataset, ())

    def slices(self, axis: int, scratch: Path) -> Iterator[Values]:
        """Each chunk is unpacked once. If a layer of chunks is too large for memory, it is put together on disk."""
        with self._opened() as dataset:
            if axis >= dataset.ndim:
                yield from super().slices(axis, scratch)
                return
            length, rows = self.shape[axis], self.rows_per_slice(axis)
            chunk = dataset.chunks or (*[1] * (dataset.ndim - 1), _BYTES_PER_READ // self.dtype.itemsize)
            chunk = tuple(map(min, chunk, dataset.shape))
            step = chunk[axis] * max(1, rows // chunk[axis])
            for start in range(0, length, step):
                stop = min(start + step, length)
                if step <= rows or (stop - start) * self.nbytes <= _BYTES_IN_MEMORY * length:
                    layer = self._part(dataset, along(axis, start, stop))
                else:
                    shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
                    layer = on_disk(shape, self.dtype, axis, scratch)
                    for box in boxes(shape[: dataset.ndim], chunk, _BYTES_IN_MEMORY // dataset.dtype.itemsize):
                        layer[box] = self._part(dataset, (*box[:axis], slice(start, stop), *box[axis + 1 :]))
                for first in range(0, stop - start, rows):
                    yield layer[along(axis, first, first + rows)]

    def _part(self, dataset: h5py.Dataset, index: tuple[slice, ...]) -> Values:
        return read_part(dataset, *index, field=self._field)

    @contextmanager
    def _opened(self) -> Iterator[h5py.Dataset]:
        dataset = self._file[self._reference]
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{self._label} lies in another file: copy the data into one file")
        if dataset.dtype.itemsize > _BYTES_IN_MEMORY:
            raise InputError(f"{self._label} has records of over {_BYTES_IN_MEMORY:,} bytes: store plain arrays")
        most_chunks = max(_HARMLESS_CHUNKS, self._file.id.get_filesize() // _BYTES_PER_CHUNK)
        if dataset.chunks and chunk_count(dataset) > most_chunks:
            raise InputError(f"{self._label} was mostly never filled: save the rows that were, alone")
        try:
            yield dataset
        except (OSError, RuntimeError) as error:
            raise InputError(f"{self._label} {_missing_filter(dataset) or f'is damaged: {error}'}") from error


def _missing_filter(dataset: h5py.Dataset) -> str | None:
    properties = dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return (
                f"is compressed with the HDF5 filter {_FILTERS.get(code, code)}, which is not installed: save it with "
                "gzip or no compression, or set HDF5_PLUGIN_PATH to a folder that has the filter"
            )
    return None


def list_datasets(file: h5py.File, name: str) -> dict[str, Array]:
    """Attributes count as members of what they are attached to, and so does what a list of references points to."""
    found: dict[str, Array] = {}
    visits, most = itertools.count(), min(2 * MOST_ARRAYS, file.id.get_filesize() // _BYTES_PER_NAME)
    outside, room = [], most_bytes(file.id.get_filesize())

    def visit(key: str, item: h5py.HLObject, above: tuple[h5py.HLObject, ...]) -> None:
        nonlocal room
        if next(visits) > most:
            raise InputError(f"{name} holds over {most:,} names: stack the configurations into one array")
        if item in above or len(above) > _DEEPEST:
            return
        for attribute in (each for each in item.attrs if isinstance(each, str) and is_telling(each)):
            with suppress(OSError, TypeError):  # NumPy has no type for it
                values = np.asarray(item.attrs[attribute])
                room -= sum(map(sys.getsizeof, values.flat)) if values.dtype == object else values.nbytes
                found.update(named_fields(join(key, attribute), values))
            if room < 0:
                raise InputError(f"{name} has links that lead to large attributes in too many ways: remove the links")
        if isinstance(item, h5py.Group):
            for member in (each for each in item if isinstance(each, str) and not each.startswith(_BOOKKEEPING)):
                if isinstance(item.get(member, getlink=True), h5py.ExternalLink):
                    outside.append(join(key, member))
                elif (target := _inside(item, member, iter(range(_DEEPEST)))) is not None:
                    visit(join(key, member), target, (*above, item))
        elif isinstance(item, h5py.Dataset) and _holds_values(item):
            for field in (item.dtype.names not in _COMPLEX_PARTS and item.dtype.names) or [None]:
                place = key if field is None else join(key, field)
                array = Dataset(item, field, file, f"{place} in {name}")
                if h5py.check_ref_dtype(array.dtype) is not h5py.Reference:
                    found[place] = array
                elif array.size <= most:
                    for number, reference in enumerate(array.read().flat):
                        if reference:
                            visit(join(place, number) if array.shape else place, file[reference], (*above, item))

    visit("", file["/"], ())
    if outside and not any(array.size > 1 for array in found.values()):
        raise InputError(f"{name} holds no plain array, and its {outside[0]} links to another file: give that one")
    return found


def _inside(group: h5py.Group, path: str, hops: Iterator[int]) -> h5py.HLObject | None:
    """What a path leads to, unless it leads nowhere, out of the file, or through more soft links than `hops` has."""
    item = group["/"] if path.startswith("/") else group
    for part in (part for part in path.split("/") if part not in ("", ".")):
        link = item.get(part, getlink=True) if isinstance(item, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            item = item[part]
        elif isinstance(link, h5py.SoftLink) and next(hops, None) is not None:
            item = _inside(item, link.path, hops)
        else:
            return None
    return item


def _holds_values(dataset: h5py.Dataset) -> bool:
    with suppress(OSError, TypeError):  # NumPy has no type for them
        label = dataset.attrs.get("NAME")
        is_dimension = isinstance(label, bytes) and label.startswith(_NETCDF_DIMENSION)
        return dataset.shape is not None and dataset.dtype.itemsize > 0 and not is_dimension
    return False
