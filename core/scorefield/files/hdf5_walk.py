"""Make the HDF5 library parse all of a file's structure, in a process that is meant to die if that goes wrong.

That is every link, attribute and chunk index, all values of variable length, and a sample of the other values. Each
step has its own allowance of processor time and memory, so neither a file's size nor a slow machine counts against it.
"""

import errno
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from h5py import h5a, h5d, h5g, h5l, h5o, h5z

from scorefield.files.chunks import chunk_count
from scorefield.files.confinement import Allowance

_SECONDS = 2
"""The processor time allowed for one step, which takes under a millisecond if it handles little data."""
_MEMORY = 2**29
_MEMORY_PER_LINK = 2**10
_COPIES = 4
"""How many copies of the data that a step handles may be in memory at once."""
_DECODED_PER_SECOND, _COPIED_PER_SECOND = 1e7, 2e8
"""Bytes, on the slowest of machines."""
_LARGEST_ATTRIBUTE = 2**27
_HARMLESS_CHUNK = 2**27
_BEST_COMPRESSION = 100
"""The best compression that is believed of a larger chunk. The library holds a whole chunk to read any part of it."""
_DEEPEST_GROUP = 100
"""The library visits groups by recursion."""
_ROWS_AT_ONCE = 1024
_ADDED_BYTES = {h5z.FILTER_SHUFFLE: 0, h5z.FILTER_FLETCHER32: 4}
"""The bytes that each filter which does not compress adds to a chunk."""
_CAREFUL_FILTERS = {*_ADDED_BYTES, h5z.FILTER_DEFLATE, h5z.FILTER_LZF}
"""These fail cleanly on a damaged chunk, so one chunk stands for all."""


class _BeyondLimitsError(Exception):
    """The file may be sound, and still cannot be read safely."""


def walk(path: Path) -> str:
    """What is wrong with a file, in words that follow its name, or nothing. This process is of no use afterwards."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # the last words of a crash
    try:
        _Walk(path).run()
    except _BeyondLimitsError as error:
        return str(error)
    except MemoryError:
        return "is damaged: it asks for more memory than its size can explain"
    except Exception as error:
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:  # which a wild address gives
            return f"cannot be read: {os.strerror(error.errno)}"
        return f"is damaged or cut short: {error}"
    return ""


class _Walk:
    def __init__(self, path: Path) -> None:
        self._path, self._size, self._links = path, path.stat().st_size, 0
        self._allowance = Allowance()

    def run(self) -> None:
        self._step()
        with h5py.File(self._path, "r", locking=False) as file:
            root = file["/"]
            self._attributes(root)
            self._group(root, {h5o.get_info(root.id).addr}, depth=0)

    def _step(self, size: int = 0, speed: float = _COPIED_PER_SECOND) -> None:
        """Renew the allowance, for a step that handles up to `size` bytes at `speed` bytes a second."""
        self._allowance.renew(_SECONDS + size / speed, _MEMORY + _MEMORY_PER_LINK * self._links + _COPIES * size)

    def _group(self, group: h5py.Group, seen: set[int], depth: int) -> None:
        """Visit all that lies under a group, but for the objects at the addresses `seen`."""
        if depth > _DEEPEST_GROUP:
            raise _BeyondLimitsError(f"has groups that are nested more than {_DEEPEST_GROUP} deep")
        for name, address in self._hard_links(group).items():
            self._step()
            item = h5o.open(group.id, name)
            if address in seen:
                # The library looks out for a circle only at groups that admit to having several links.
                if isinstance(item, h5g.GroupID) and h5o.get_info(item).rc < 2:
                    raise ValueError("its groups are linked in a circle")
                continue
            seen.add(address)
            self._attributes(h5py.HLObject(item))
            if isinstance(item, h5g.GroupID):
                self._group(h5py.Group(item), seen, depth + 1)
            elif isinstance(item, h5d.DatasetID):
                self._dataset(h5py.Dataset(item, readonly=True))

    def _hard_links(self, group: h5py.Group) -> dict[bytes, int]:
        """The address of each member that lies in this file under that name."""
        links: dict[bytes, tuple[int, int]] = {}

        def note(name: bytes, link: Any) -> bool | None:
            if name in links:
                return True
            links[name] = link.type, link.u
            self._links += 1
            self._step()
            return None

        self._step()
        if group.id.links.iterate(note, info=True, order=h5py.h5.ITER_NATIVE)[0] or len(links) != len(group):
            raise ValueError(f"the members of {group.name} are not listed once each")
        for name, (kind, _) in links.items():
            if kind in (h5l.TYPE_SOFT, h5l.TYPE_EXTERNAL):
                self._step()
                group.id.links.get_val(name)
        return {name: address for name, (kind, address) in links.items() if kind == h5l.TYPE_HARD}

    def _attributes(self, item: h5py.HLObject) -> None:
        names: list[bytes] = []
        self._step(size := min(self._size, _LARGEST_ATTRIBUTE))
        h5a.iterate(item.id, names.append)
        for name in names:
            self._step(size)
            with _skipping_strange_types():
                item.attrs[name]

    def _dataset(self, dataset: h5py.Dataset) -> None:
        self._step()
        properties = dataset.id.get_create_plist()
        layout = properties.get_layout()
        if not dataset.size or layout == h5d.VIRTUAL or properties.get_external_count():
            return
        if layout == h5d.CHUNKED:
            filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
            self._chunked(dataset, filters)
        elif stored := dataset.id.get_storage_size():
            self._contiguous(dataset, min(stored, self._size))

    def _contiguous(self, dataset: h5py.Dataset, stored: int) -> None:
        with _skipping_strange_types():
            if (varies := _varies(dataset)) and dataset.shape:
                for start in range(0, min(len(dataset), stored), _ROWS_AT_ONCE):
                    self._step(self._size)
                    dataset[start : start + _ROWS_AT_ONCE]
            else:
                self._step(self._size if varies else stored // dataset.size)
                dataset[(0,) * dataset.ndim]

    def _chunked(self, dataset: h5py.Dataset, filters: list[int]) -> None:
        extents, varies = dataset.chunks, _varies(dataset)
        size = math.prod(extents) * dataset.id.get_type().get_size()
        corners = self._chunks_to_read(dataset, filters, size, varies)
        if corners and size > max(_HARMLESS_CHUNK, _BEST_COMPRESSION * self._size):
            raise _BeyondLimitsError(
                f"keeps {dataset.name} in chunks of {size:,} bytes, which is too much for a file of {self._size:,}"
            )
        if not all(map(h5z.filter_avail, filters)):
            return
        with _skipping_strange_types():
            for corner in corners:
                if varies:
                    self._step(size + self._size)
                    dataset[tuple(slice(at, at + extent) for at, extent in zip(corner, extents, strict=True))]
                else:
                    self._step(size, _DECODED_PER_SECOND)
                    dataset[tuple(slice(at, at + 1) for at in corner)]

    def _chunks_to_read(self, dataset: h5py.Dataset, filters: list[int], size: int, varies: bool) -> list[Any]:
        """Check the index of a dataset's chunks of `size` bytes, and give the corners of those that need reading."""
        every = varies or not _CAREFUL_FILTERS.issuperset(filters)
        index_size, room = min(8 * chunk_count(dataset), self._size), self._size
        corners: list[Any] = []

        def note(chunk: Any) -> bool | None:
            nonlocal room
            self._step(index_size, _DECODED_PER_SECOND)
            room -= chunk.size
            added = [_ADDED_BYTES.get(each) for bit, each in enumerate(filters) if not chunk.filter_mask >> bit & 1]
            if varies or None in added:
                fits = chunk.size > sum(filter(None, added))
            else:
                fits = chunk.size in (size, size + sum(filter(None, added)))  # a chunk at the edge may go unfiltered
            if room < 0 or not fits or chunk.byte_offset + chunk.size > self._size:
                return True
            if every or chunk.filter_mask or not corners:
                corners.append(chunk.chunk_offset)
            return None

        self._step(index_size, _DECODED_PER_SECOND)
        if dataset.id.chunk_iter(note):
            raise ValueError(f"the chunks of {dataset.name} do not have the sizes that they should")
        return corners


def _varies(dataset: h5py.Dataset) -> bool:
    """Whether its values may lie outside it, as those of variable length do."""
    with _skipping_strange_types():
        return bool(dataset.dtype.hasobject)
    return True


@contextmanager
def _skipping_strange_types() -> Iterator[None]:
    """A sound file may hold values that NumPy has no type for. Whoever reads them gets the same error."""
    try:
        yield
    except TypeError:
        pass
    except (KeyError, OSError, ValueError) as error:
        if not any(words in str(error) for words in ("conversion path", "Insufficient precision", "Unsupported")):
            raise
