"""Files that appear under their final name whole, or not at all."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scorefield.errors import InputError, ScorefieldError

FilePath = str | os.PathLike[str]


def check_destination(path: Path, overwrite: bool, size: int = 0) -> None:
    """Refuse a path that cannot become a file of `size` bytes, or that holds data which would be lost."""
    with writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
        if not overwrite and holds_data(path):
            raise InputError(f"{path} already exists: choose another name, or ask to overwrite it")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is not a folder")
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(f"cannot write {path}: {size / 1e9:,.2f} GB are needed, and {free / 1e9:,.2f} GB free")


def check_not_input(outputs: Iterable[FilePath | None], *inputs: FilePath | None) -> None:
    """Refuse to write over a file that the same work reads, by any name or link, even if overwriting is allowed."""
    for output, source in itertools.product(filter(None, outputs), filter(None, inputs)):
        with suppress(OSError):  # what does not exist cannot be lost
            if Path(output).samefile(source):
                raise InputError(f"cannot write {output}: it is an input of this same run, so choose another name")


@contextmanager
def atomic_path(path: FilePath, overwrite: bool, size: int = 0) -> Iterator[Path]:
    """Give an empty file beside `path` to write to, and move it there if the block succeeds.

    A destination that cannot be used is refused before the block starts, so that no work is spent on it.
    """
    check_destination(Path(path), overwrite, size)
    final = Path(path).resolve()
    partial = final.with_name(f".{final.name[:48]}.{secrets.token_hex(4)}.partial")
    with writing(path):
        final.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(exist_ok=False)
    try:
        yield partial
        put_in_place(partial, path, overwrite)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(finished: Path, path: FilePath, overwrite: bool) -> None:
    """Move a finished file to `path`, or beside it if other data have appeared there that must not be lost."""
    final = Path(path).resolve()
    sync(finished)
    if not overwrite and holds_data(final):
        spare = shutil.move(finished, final.with_stem(f"{final.stem}-{secrets.token_hex(4)}"))
        raise InputError(f"{path} has appeared since this run began, so the result is in {spare}")
    shutil.move(finished, final)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


@contextmanager
def disk_errors(what: str) -> Iterator[None]:
    """Turn a failure in the middle of writing into a `ScorefieldError`. HDF5 reports some as a `RuntimeError`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "the disk may be full"
        raise ScorefieldError(f"cannot write {what}: {cause}") from error


@contextmanager
def writing(path: FilePath) -> Iterator[None]:
    """Turn a failure to write there into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
