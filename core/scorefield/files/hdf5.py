"""The one place where HDF5 files are opened for reading.

On a damaged file the HDF5 library can loop for ever with the interpreter's lock held, crash, or take gigabytes. So a
process that may die in our place first goes through all that the library has to parse.
"""

from pathlib import Path
from time import monotonic

import h5py

from scorefield.errors import InputError, ScorefieldError
from scorefield.files.hdf5_checker import find_fault

_TRUSTED_FOR = 20
"""A verdict lasts this many times as long as it took, since a failing disk changes a file but not its dates."""
_verdicts: dict[tuple[int, ...], tuple[str, float]] = {}
"""This maps a file's identity to its fault, which is empty if it has none, and the time at which that expires."""


def open_hdf5(path: Path, name: str) -> h5py.File:
    """Open a file to read it, or raise an `InputError` if its structure is damaged. Messages call it `name`.

    What the file's external links and virtual datasets point to is not checked, and must not be read.
    """
    if h5py.is_hdf5(path) and (fault := _fault(path, name)):
        raise InputError(f"{name} {fault}")
    # A finished file never changes, and many network file systems refuse locks.
    return h5py.File(path, "r", locking=False)


def _fault(path: Path, name: str) -> str:
    status, start = path.stat(), monotonic()
    identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    for key, (_, expiry) in _verdicts.copy().items():
        if expiry < start:
            _verdicts.pop(key, None)
    if known := _verdicts.get(identity):
        return known[0]
    try:
        fault = find_fault(path)
    except OSError as error:
        raise ScorefieldError(f"cannot check {name}: {error}") from error
    end = monotonic()
    _verdicts[identity] = fault, end + _TRUSTED_FOR * (end - start)
    return fault
