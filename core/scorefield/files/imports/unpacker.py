"""The process in which pickles and MATLAB files are parsed, since a bad one can crash or hang its parser.

It copies their arrays into one plain file, and answers with where each lies.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from scorefield.errors import InputError, ScorefieldError
from scorefield.files import confinement
from scorefield.files.imports.arrays import Array, Mapped, most_bytes
from scorefield.files.imports.objects import Collection

Kind = Literal["matlab", "pickle", "torch"]
_SECONDS, _BYTES_PER_SECOND = 3, 2e5
"""The allowance of processor time, which is ample even for a list of tiny tensors."""
_MEMORY, _COPIES = 2**29, 4


class Unpacker:
    """The unpacker starts its process at the first file, and keeps it for the others."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def unpack(
        self, kind: Kind, path: Path, name: str, folder: Path, key: str = "", start: int = 0
    ) -> dict[str, Array]:
        """The arrays in the object that begins at the byte `start`, with keys that begin with `key`."""
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        with tempfile.NamedTemporaryFile(dir=folder) as copy:
            with suppress(BrokenPipeError):
                print(json.dumps([kind, str(path.resolve()), copy.name, key, start]), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()).endswith("\n"):
                status = process.wait()
                self.close()
                if -status not in (confinement.OUT_OF_TIME, *confinement.CRASHES):
                    raise ScorefieldError(f"cannot read {name}: the process that parses it was stopped")
                raise InputError(f"{name} is damaged: it crashes its parser, or keeps it busy without end")
            if isinstance(answer := json.loads(line), str):
                raise InputError(f"{name} {answer}")
            content = np.memmap(copy.name, np.uint8, "r")
        return {
            place: Mapped(np.ndarray(shape, np.dtype(dtype), content, offset, strides))
            for place, (dtype, shape, offset, strides) in answer.items()
        }

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._process = None


def _start() -> subprocess.Popen[str]:
    return subprocess.Popen(
        confinement.command(__name__),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=confinement.environment(),
    )


def _answer(
    allowance: confinement.Allowance, kind: Kind, source: str, destination: str, key: str, start: int
) -> dict[str, Any] | str:
    """Where each array lies in the copy, or what is wrong with the file in words that follow its name."""
    try:
        with Path(source).open("rb") as file, Path(destination).open("wb") as copy:
            collection = Collection(copy, size := Path(source).stat().st_size)
            read = collection.reader(kind)
            allowance.renew(_SECONDS + size / _BYTES_PER_SECOND, _MEMORY + _COPIES * most_bytes(size))
            file.seek(start)
            collection.add(key, read(file))
            return collection.places
    except InputError as error:
        return str(error)
    except (MemoryError, RecursionError):
        return "holds objects that are too large or too deeply nested for its size: save plain arrays"
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            return f"cannot be unpacked: {error.strerror}"
        return f"is damaged or cut short: {error}"


def _serve() -> None:
    allowance = confinement.Allowance()
    for request in sys.stdin:
        print(json.dumps(_answer(allowance, *json.loads(request))), flush=True)


if __name__ == "__main__":
    _serve()
