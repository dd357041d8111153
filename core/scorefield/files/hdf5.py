"""The one place where HDF5 files are opened for reading."""

from pathlib import Path

import h5py


def open_hdf5(path: Path, name: str) -> h5py.File:
    """Open a file to read it. Messages call it `name`."""
    # A finished file never changes, and many network file systems refuse locks.
    return h5py.File(path, "r", locking=False)
