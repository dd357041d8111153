"""The named arrays in a `.npy`, `.npz` or HDF5 file, whatever the file is called. None is read into memory."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from scorefield.errors import InputError
from scorefield.files.atomic import check_destination
from scorefield.files.ensemble_file import BEST_COMPRESSION
from scorefield.files.hdf5 import open_hdf5

Array = Any
"""A memory map or an HDF5 dataset: it has `shape` and `dtype`, and a slice of it is a NumPy array."""
COUPLING_NAMES = {"kappa": "kappa", "lambda": "lambda", "lam": "lambda", "lamb": "lambda"}
_MOST_MEMBERS = 200
_HARMLESS_BYTES = 2**24
_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_arrays(path: Path, name: str, scratch: Path | None = None) -> Iterator[dict[str, Array]]:
    """A `.npy` of records gives its fields. A `.npz` is unpacked in `scratch`, by default the system's."""
    try:
        with path.open("rb") as file:
            is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    try:
        if is_npy:
            array = np.load(path, mmap_mode="r")
            yield {field: array[field] for field in array.dtype.names or ()} or {"array": array}
        elif h5py.is_hdf5(path):
            with open_hdf5(path, name) as file:
                yield _datasets(file)
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(dir=scratch) as folder:
                yield _unpacked(archive, name, Path(folder))
        else:
            raise InputError(f"{name} is damaged, or is not a scorefield ensemble or a .npy, .npz or HDF5 file")
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged or cut short, or holds more than plain arrays: {error}") from error


def check_in_file(array: Array, name: str) -> None:
    """HDF5 can point into other files."""
    if isinstance(array, h5py.Dataset) and (array.is_virtual or array.external):
        raise InputError(f"{name} keeps {array.name} in another file: copy the data into one file")


def check_stored(array: Array, name: str) -> None:
    """It can also claim far more than it holds."""
    check_in_file(array, name)
    if isinstance(array, h5py.Dataset):
        _check_compression(array.nbytes, array.id.get_storage_size(), name)


def _datasets(file: h5py.File) -> dict[str, Array]:
    """Attributes that state a coupling count too. Visiting follows no soft or external link."""
    found: dict[str, Array] = {}

    def note(location: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            found[location] = item
        for name in item.attrs:
            if name.lower() in COUPLING_NAMES:
                found[f"{location}/{name}".lstrip("/")] = np.squeeze(item.attrs[name])

    note("", file)
    file.visititems(note)
    return found


def _unpacked(archive: zipfile.ZipFile, name: str, folder: Path) -> dict[str, Array]:
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if len(members) > _MOST_MEMBERS:
        raise InputError(f"{name} holds {len(members):,} arrays: stack the configurations into one")
    size = sum(member.file_size for member in members)
    _check_compression(size, Path(str(archive.filename)).stat().st_size, name)
    check_destination(folder / "arrays", overwrite=False, size=size)
    found = {}
    for number, member in enumerate(members):
        with archive.open(member) as packed, (path := folder / f"{number}.npy").open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        with suppress(ValueError):  # a pickle, such as a dictionary of parameters, is never loaded
            found[member.filename.removesuffix(".npy")] = np.load(path, mmap_mode="r")
    return found


def _check_compression(size: int, stored: int, name: str) -> None:
    if size > max(_HARMLESS_BYTES, BEST_COMPRESSION * stored):
        raise InputError(f"{name} claims {size:,} bytes of data in {stored:,}, which real configurations never fit")
