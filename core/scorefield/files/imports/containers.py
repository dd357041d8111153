"""The named arrays in a file, whose format is told by its first bytes and never by its name."""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from scorefield.errors import InputError
from scorefield.files.hdf5 import open_hdf5
from scorefield.files.imports.arrays import MOST_ARRAYS, Array, check_compression, check_room, named_fields
from scorefield.files.imports.datasets import list_datasets
from scorefield.files.imports.tables import read_table
from scorefield.files.imports.unpacker import Unpacker

_NPY = np.lib.format.MAGIC_PREFIX
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PACKED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
"""gzip, bzip2, xz and Zstandard."""
_CLASSIC_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""With any other method, `zipfile` unpacks all that a few bytes hold, whatever size the archive states."""
_MOST_PICKLES = 100
_DAMAGE = (
    *(EOFError, KeyError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


class Opener:
    """Opens the files of one import. What has to be unpacked goes into the folder `scratch`."""

    def __init__(self, scratch: Path, unpacker: Unpacker) -> None:
        self.scratch, self._unpacker = scratch, unpacker

    @contextmanager
    def open(self, path: Path, name: str, lattice: tuple[int, ...] | None = None) -> Iterator[dict[str, Array]]:
        """Messages call the file `name`. The lattice tells which columns of a text table are its sites."""
        try:
            with path.open("rb") as file:
                head = file.read(1024)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from error
        with ExitStack() as stack:
            try:
                if not head.startswith(_NPY) and h5py.is_hdf5(path):
                    arrays = list_datasets(stack.enter_context(open_hdf5(path, name)), name)
                else:
                    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.scratch)))
                    arrays = self._unpack(path, name, head, folder, lattice)
            except InputError:
                raise
            except _DAMAGE as error:
                raise InputError(f"{name} is damaged or cut short: {error}") from error
            yield arrays

    def _unpack(
        self, path: Path, name: str, head: bytes, folder: Path, lattice: tuple[int, ...] | None
    ) -> dict[str, Array]:
        if head.startswith(_NPY):
            return self._npy(path, name, folder, None)
        if head.startswith(b"PK"):
            return self._zip(path, name, folder)
        if head.startswith(b"MATLAB") and head[126:128] in (b"IM", b"MI"):
            return self._unpacker.unpack("matlab", path, name, folder)
        if head.startswith(_PICKLES):
            return self._unpacker.unpack("pickle", path, name, folder)
        if head.startswith(_PACKED):
            raise InputError(f"{name} is compressed as a whole, as by gzip: unpack it first")
        if head.startswith(_CLASSIC_NETCDF):
            raise InputError(f"{name} is in the classic netCDF format: convert it, as by nccopy -k nc4")
        if not head:
            raise InputError(f"{name} is empty, and so is not a scorefield ensemble or any other")
        if b"\0" not in head and (table := read_table(path, name, folder, lattice)):
            return table
        raise InputError(
            f"{name} is not a scorefield ensemble, nor a .npy, .npz, HDF5, torch or MATLAB file, nor a table of "
            "numbers in UTF-8 text: if it should be one, its start is missing or overwritten"
        )

    def _zip(self, path: Path, name: str, folder: Path) -> dict[str, Array]:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if any(member.compress_type not in _BOUNDED_METHODS for member in members):
                raise InputError(f"{name} is a zip archive that is not compressed by deflate: unpack it first")
            check_compression(size := sum(member.file_size for member in members), path.stat().st_size, name)
            check_room(folder, size)
            if any(member.filename.endswith("/data.pkl") for member in members):
                return self._unpacker.unpack("torch", path, name, folder)
            places = {}
            with (joined := folder / "members").open("wb") as unpacked:
                for member in (member for member in members if member.filename.endswith(".npy")):
                    start = unpacked.tell()
                    with archive.open(member) as packed:
                        shutil.copyfileobj(packed, unpacked)
                    places[member.filename.removesuffix(".npy")] = (start, unpacked.tell())
        if not places:
            raise InputError(f"{name} is a zip archive with no .npy in it: unpack it or, if a spreadsheet, save as CSV")
        return self._npy(joined, name, folder, places)

    def _npy(self, path: Path, name: str, folder: Path, places: dict[str, tuple[int, int]] | None) -> dict[str, Array]:
        """The arrays that start and end at these places of a file, or with none given all that follow each other."""
        found: dict[str, Array] = {}
        content, pickles = np.memmap(path, np.uint8, "r"), []
        with path.open("rb") as file:
            for key, (start, stop) in (places or _consecutive_arrays(file, len(content), name)).items():
                file.seek(start)
                shape, in_fortran_order, dtype = _npy_header(file)
                if dtype.hasobject:
                    pickles.append((key, file.tell()))
                else:
                    data = content[file.tell() : stop]
                    found |= named_fields(key, np.ndarray(shape, dtype, data, order="F" if in_fortran_order else "C"))
        with suppress(InputError) if found else nullcontext():  # an odd object beside plain arrays does no harm
            for key, start in pickles[:_MOST_PICKLES]:
                found |= self._unpacker.unpack("pickle", path, name, folder, key, start)
        return found


def _consecutive_arrays(file: BinaryIO, size: int, name: str) -> dict[str, tuple[int, int]]:
    """Each `np.save` to an open file adds an array. If there are several, their keys count them."""
    places: list[tuple[int, int]] = []
    start = 0
    while start < size and file.read(len(_NPY)) == _NPY:
        if len(places) == MOST_ARRAYS:
            raise InputError(f"{name} holds over {MOST_ARRAYS:,} arrays: stack the configurations into one")
        file.seek(start)
        shape, _, dtype = _npy_header(file)
        stop = size if dtype.hasobject else min(size, file.tell() + abs(math.prod(shape)) * dtype.itemsize)
        places.append((start, stop))
        start = file.seek(stop)
    return {str(number) if len(places) > 1 else "": place for number, place in enumerate(places)}


def _npy_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)
