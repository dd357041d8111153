"""Files that appear under their final name whole, or not at all."""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from scorefield.errors import InputError

FilePath = str | os.PathLike[str]


def check_destination(path: Path, overwrite: bool, size: int = 0) -> None:
    """Refuse a path that cannot become a file of `size` bytes, or that holds data which would be lost."""
    with _writing(path):
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
        if not overwrite and _holds_data(path):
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
    with _writing(path):
        final.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(exist_ok=False)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if not overwrite and _holds_data(final):
            spare = partial.replace(final.with_stem(f"{final.stem}-{secrets.token_hex(4)}"))
            raise InputError(f"{path} has appeared since this run began, so the result is in {spare}")
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(
    folder: FilePath | None, names: Sequence[str], overwrite: bool, size: int
) -> Iterator[dict[str, Path]]:
    """Where to write each of a folder's files, by `atomic_path`; with no folder, nowhere.

    A new folder gets each file as it is finished. Old files give way only to a whole set of new ones.
    """
    paths = {} if folder is None else {name: Path(folder, name) for name in names}
    for path in paths.values():
        check_destination(path, overwrite, size)
    with ExitStack() as stack:
        if any(path.exists() for path in paths.values()):
            paths = {name: stack.enter_context(atomic_path(path, overwrite)) for name, path in paths.items()}
        yield paths


def _holds_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


@contextmanager
def _writing(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
