"""Ensembles as HDF5: fields are written as they come and read in slices, so memory never holds them all."""

import json
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Batch, Ensemble, Records, pack_configurations, summary_dtype
from scorefield.errors import InputError
from scorefield.files import wiping
from scorefield.files.atomic import FilePath, atomic_path, disk_errors
from scorefield.files.chunks import chunk_count, read_part
from scorefield.files.formats import DamageError, Format
from scorefield.files.hdf5 import open_hdf5
from scorefield.specs.records import EnsembleHeader
from scorefield.specs.settings import MAX_SAMPLES
from scorefield.theories.base import LatticeTheory

ENSEMBLE_FORMAT = Format("ensemble", version=5, oldest=4)
_SITES_PER_CHUNK = 2**16
_CHUNKS_PER_SLICE = 4
_LONGEST_CHUNK = 64
"""The most rows in a chunk, as a multiple of ours. A slice that is read unpacks all of each chunk that it touches."""
_BYTES_PER_SUMMARY_SLICE = 2**19
BEST_COMPRESSION = 10
"""This ratio is far more than real fields allow. It bounds the work that a small file can ask for."""
_OF_A_CONFIGURATION = ("fields", "log_weight", "chain")
_OWN_ATTRIBUTES = ("format", "format_version", "scorefield_version", "theory", "sampler", "crc32")


class EnsembleWriter:
    """Takes the fields in order, and then the rest. If their number is not given, their dataset grows."""

    def __init__(self, file: h5py.File, theory: LatticeTheory, samples: int | None) -> None:
        self._file = file
        shape, chunk = theory.field_shape, min(samples or MAX_SAMPLES, _rows_per_chunk(theory))
        self._fields = file.create_dataset(
            "fields", (samples or 0, *shape), "<f4", chunks=(chunk, *shape), maxshape=(samples, *shape), fletcher32=True
        )
        self._waiting: NDArray[np.float32] = np.empty((0, *theory.field_shape), np.float32)
        self._written = 0

    def append(self, fields: NDArray[np.float32]) -> None:
        """Only whole chunks are written, since each write goes straight to the disk."""
        self._waiting = np.concatenate([self._waiting, fields])
        self._write(len(self._waiting) - len(self._waiting) % self._fields.chunks[0])

    @disk_errors("the ensemble")
    def _write(self, count: int) -> None:
        if self._written + count > len(self._fields):
            self._fields.resize(self._written + count, 0)
        if count:
            self._fields[self._written : self._written + count] = self._waiting[:count]
            self._waiting, self._written = self._waiting[count:], self._written + count

    @disk_errors("the ensemble")
    def finish(self, header: EnsembleHeader, summary: Records) -> None:
        self._write(len(self._waiting))
        for column, location in _columns(header).items():
            self._file.create_dataset(location, data=summary[column], fletcher32=True)
        texts = {"theory": header.theory.model_dump_json(), "sampler": header.sampler.model_dump_json()}
        self._file.attrs.update(ENSEMBLE_FORMAT.stamp | texts, method=header.method)
        if header.seed is not None:
            self._file.attrs["seed"] = header.seed
        if header.request:
            self._file.attrs["request"] = header.request
        self._file.attrs["crc32"] = _checksum(self._file)
        self._file.flush()


def file_size(theory: LatticeTheory, samples: int) -> int:
    """Bytes of data in an ensemble file."""
    return samples * (4 * theory.field_size + summary_dtype(theory).itemsize)


@contextmanager
def write_ensemble(path: FilePath, theory: LatticeTheory, samples: int, overwrite: bool) -> Iterator[EnsembleWriter]:
    """Write an ensemble, which appears at `path` only if the block succeeds."""
    with (
        atomic_path(path, overwrite, file_size(theory, samples)) as partial,
        create_ensemble(partial, theory, samples) as writer,
    ):
        yield writer


@contextmanager
def create_ensemble(path: Path, theory: LatticeTheory, samples: int | None) -> Iterator[EnsembleWriter]:
    """Write an ensemble straight to a `path` that no one else uses."""
    # From the layout of HDF5 1.10 on, the file's own structure has checksums too. With a chunk cache,
    # a full disk would show only on closing a dataset, and HDF5 crashes after a failure there.
    with disk_errors("the ensemble"):
        file = h5py.File(path, "w", libver=("v110", "v110"), rdcc_nbytes=0, locking=False)
    try:
        yield EnsembleWriter(file, theory, samples)
    except BaseException:
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    file.close()


def is_ensemble(path: Path) -> bool:
    """Whether a file claims to be of this format, in any version. One that cannot be opened claims nothing."""
    with suppress(OSError, RuntimeError, TypeError, ValueError), open_hdf5(path, str(path)) as file:
        return _has_our_attributes(file) or str(file.attrs.get("format")) == ENSEMBLE_FORMAT.stamp["format"]
    return False


def as_ensemble(given: Ensemble | FilePath) -> Ensemble:
    return given if isinstance(given, Ensemble) else load_ensemble(given)


def file_of(given: Ensemble | FilePath) -> Path:
    """The file that holds an ensemble's fields."""
    if not isinstance(given, Ensemble):
        return Path(given)
    if given.path is None:
        raise InputError("this ensemble's fields were not kept: make it again with `out`, and they are")
    return given.path


def load_ensemble(path: FilePath, *, theory: LatticeTheory | None = None) -> Ensemble:
    """Read all of an ensemble but its fields, which `read_configurations` gives.

    Args:
        path: An HDF5 file that scorefield has written. `import_ensemble` reads other programs' files.
        theory: The theory that it must be of.

    Returns:
        The ensemble, with each configuration's weight, chain and measurements in its `summary`.

    Raises:
        InputError: If the file is missing, damaged, or of another format or theory.

    Example:
        >>> scorefield.load_ensemble("hmc.h5").header.method
        'hmc'
    """
    with _open(Path(path), str(path)) as (file, header):
        header.theory.check_is(theory, str(path))
        return Ensemble(header, _read_summary(file, header), Path(path))


def read_header(path: Path) -> EnsembleHeader:
    with _open(path, str(path)) as (_, header):
        return header


def read_batches(ensemble: Ensemble) -> Generator[Batch]:
    """A stored ensemble as its sampler would have given it."""
    start = 0
    for records in iterate_configurations(file_of(ensemble), 0, len(ensemble)):
        yield Batch(records["field"], ensemble.summary[start : (start := start + len(records))])


def iterate_ensemble(path: Path, name: str) -> Generator[Ensemble]:
    """As `load_ensemble`, in consecutive slices of a fixed size. Messages call the file `name`."""
    with _open(path, name) as (file, header):
        rows = _BYTES_PER_SUMMARY_SLICE // summary_dtype(header.theory).itemsize
        for start in range(0, len(file["fields"]), rows):
            yield Ensemble(header, _read_summary(file, header, slice(start, start + rows)))


def read_configurations(path: Ensemble | FilePath, start: int = 0, stop: int | None = None) -> Records:
    """Read the fields of an ensemble.

    Args:
        path: The ensemble's file, or an ensemble that has one.
        start: The index of the first configuration.
        stop: The index after the last one; by default the end.

    Returns:
        A NumPy array of records with `field`, `log_weight` and `chain`.

    Raises:
        InputError: If the file is missing, damaged, or of another format.

    Example:
        >>> scorefield.read_configurations("hmc.h5", stop=10)["field"].shape
        (10, 4, 4)
    """
    with _open(path := file_of(path), str(path)) as (file, header):
        return _read_configurations([file[name] for name in _OF_A_CONFIGURATION], header, slice(start, stop))


def read_fields(path: Path, rows: NDArray[np.integer]) -> NDArray[np.float32]:
    """The fields of any configurations, in any order and with repeats."""
    distinct, positions = np.unique(rows, return_inverse=True)
    with _open(path, str(path)) as (file, header):
        fields = [wiping.checked_fields(file["fields"], slice(row, row + 1), header.theory) for row in distinct]
        return np.concatenate(fields)[positions]


def iterate_configurations(path: Path, start: int, stop: int) -> Generator[Records]:
    """As `read_configurations`, in slices of a few chunks, so that each chunk is read and checked once."""
    with _open(path, str(path)) as (file, header):
        arrays = [file[name] for name in _OF_A_CONFIGURATION]
        rows = _CHUNKS_PER_SLICE * _rows_per_chunk(header.theory)
        for first in range(start - start % rows, stop, rows):
            yield _read_configurations(arrays, header, slice(max(start, first), min(stop, first + rows)))


def verify_ensemble(path: Path, name: str) -> Ensemble:
    """As `load_ensemble`, but reading every byte against its checksum. Messages call the file `name`."""
    with _open(path, name) as (file, header):
        summary, rows = _read_summary(file, header), _rows_per_chunk(header.theory)
        if not all(np.isfinite(summary[column]).all() for column in _columns(header)):
            raise InputError(f"{name} is damaged: it holds weights or measurements that are not finite")
        for start in range(0, len(summary), rows):
            fields = read_part(file["fields"], slice(start, start + rows))
            squares = np.square(fields, dtype=float).reshape(-1, header.theory.field_size)
            if not np.isfinite(squares).all():
                raise InputError(f"{name} is damaged: it holds fields that are not finite")
            if not np.allclose(squares.sum(1) / header.theory.volume, summary["phi_squared"][start : start + rows]):
                raise InputError(f"{name} is damaged: its fields are not the ones that were measured")
        return Ensemble(header, summary, path)


@contextmanager
def _open(path: Path, name: str) -> Iterator[tuple[h5py.File, EnsembleHeader]]:
    with ENSEMBLE_FORMAT.reading(path, name), open_hdf5(path, name) as file:
        if _has_our_attributes(file) and str(file.attrs["format"]) != ENSEMBLE_FORMAT.stamp["format"]:
            raise DamageError("the name of its format has changed")
        ENSEMBLE_FORMAT.check(file.attrs, name)
        if file.attrs["crc32"] != _checksum(file):
            raise InputError(f"{name} is damaged: its theory and sampler do not match their checksum")
        theory, sampler = json.loads(file.attrs["theory"]), json.loads(file.attrs["sampler"])
        seed = int(file.attrs["seed"]) if "seed" in file.attrs else None
        header = EnsembleHeader(theory=theory, seed=seed, sampler=sampler, request=file.attrs.get("request"))
        if str(file.attrs["method"]) != header.method:
            raise DamageError("its method is not that of its sampler")
        _check_layout(file, header, name)
        yield file, header


def _check_layout(file: h5py.File, header: EnsembleHeader, name: str) -> None:
    """Every array has the shape that the theory implies, and lies in this file: HDF5 can point into others."""
    if file.visit_links(lambda link: not isinstance(file.get(link, getlink=True), h5py.HardLink) or None):
        raise InputError(f"{name} holds links, which an ensemble may not")
    theory, samples = header.theory, len(file["fields"])
    if not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"{name} has {samples:,} configurations, and an ensemble has 1 to {MAX_SAMPLES:,}")
    if file_size(theory, samples) > BEST_COMPRESSION * file.id.get_filesize():
        raise InputError(f"{name} is damaged: it is too small to hold {samples:,} configurations")
    shapes = {location: summary_dtype(theory)[column].shape for column, location in _columns(header).items()}
    for location, shape in ({"fields": theory.field_shape} | shapes).items():
        array = file[location]
        if not isinstance(array, h5py.Dataset) or array.shape != (samples, *shape):
            raise InputError(f"{name} is damaged: {location} is not an array of shape {(samples, *shape)}")
        if array.dtype.kind != ("i" if location == "chain" else "f"):
            raise InputError(f"{name} is damaged: {location} holds values of the type {array.dtype}")
        if array.is_virtual or array.external:
            raise InputError(f"{name} keeps {location} in another file, which an ensemble may not")
        if not array.id.get_storage_size():
            raise InputError(f"{name} is damaged: {location} was never written")
        if array.chunks and array.id.get_num_chunks() < chunk_count(array):
            raise InputError(f"{name} is damaged: part of {location} was never written")
    if (chunks := file["fields"].chunks) and chunks[0] > (longest := _LONGEST_CHUNK * _rows_per_chunk(theory)):
        raise InputError(f"{name} keeps its fields in chunks of {chunks[0]:,} rows: repack it with up to {longest:,}")


def _has_our_attributes(file: h5py.File) -> bool:
    """HDF5 has a checksum for the names of attributes, and none for their text."""
    return all(name in file.attrs for name in _OWN_ATTRIBUTES)


def _checksum(file: h5py.File) -> int:
    """The CRC of the attributes that hold text, which HDF5's own checksums do not cover."""
    return zlib.crc32(f"{file.attrs['theory']}{file.attrs['sampler']}".encode())


def _columns(header: EnsembleHeader) -> dict[str, str]:
    """Where in the file each column of the summary lies."""
    measured = {name: f"measurements/{name}" for name in (*header.theory.measurements, "two_point")}
    return {
        name: name for name in ("log_weight", "chain", *["controls", "control_factor"] * header.has_controls)
    } | measured


def _read_summary(file: h5py.File, header: EnsembleHeader, rows: slice = slice(None)) -> Records:
    theory, fields = header.theory, file["fields"]
    start, stop, _ = rows.indices(len(fields))
    summary = np.zeros(stop - start, summary_dtype(theory))
    for column, location in _columns(header).items():
        summary[column] = read_part(file[location], rows)
    wiping.check_chains_and_weights(summary, header)
    if header.has_controls:
        wiping.check_controls(summary["controls"])
    wiping.check_measurements(summary, theory, fields, start)
    return summary


def _read_configurations(arrays: list[h5py.Dataset], header: EnsembleHeader, rows: slice) -> Records:
    fields, log_weight, chain = arrays
    records = pack_configurations(
        wiping.checked_fields(fields, rows, header.theory), read_part(log_weight, rows), read_part(chain, rows)
    )
    wiping.check_chains_and_weights(records, header)
    return records


def _rows_per_chunk(theory: LatticeTheory) -> int:
    return max(1, _SITES_PER_CHUNK // theory.field_size)
