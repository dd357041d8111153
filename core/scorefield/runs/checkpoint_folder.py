"""Where a user's own process keeps its checkpoints.

The folder holds the seed, a lock, and a folder for each unfinished step. That is named by the step's request, a digest
of its settings and inputs, so that work is never continued with other settings, and never lost to a command that has
them. Nothing else in the folder is ever touched.
"""

import fcntl
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scorefield.errors import InputError
from scorefield.files.atomic import disk_errors, writing

REQUEST_DIGITS = 16
_STEP = "[0-9a-f]" * REQUEST_DIGITS


class CheckpointFolder:
    """The checkpoints of one output.

    Attributes:
        needs_seed: Whether the seed must stay even with no checkpoint, as between two steps of a plan.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.needs_seed = path, False
        self._drawn_seed, self._given_seed = path / "scorefield.drawn-seed", path / "scorefield.given-seed"

    def seed(self, also_given: bool) -> int | None:
        """The seed of the unfinished work. One that was given may be in use elsewhere, and counts only if asked for."""
        for file in (self._drawn_seed, self._given_seed) if also_given else (self._drawn_seed,):
            with suppress(OSError, ValueError):
                return int(file.read_text())
        return None

    def keep_seed(self, seed: int, is_given: bool) -> None:
        with disk_errors("the checkpoint"):
            (self._given_seed if is_given else self._drawn_seed).write_text(f"{seed}\n")

    @property
    def requests(self) -> set[str]:
        """The steps of which something has been saved."""
        saved = (*self.path.glob(f"{_STEP}/checkpoint.safetensors"), *self.path.glob(f"{_STEP}/finished"))
        return {file.parent.name for file in saved}

    def discard(self, requests: Iterable[str]) -> None:
        for request in requests:
            shutil.rmtree(self.path / request, ignore_errors=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out, and afterwards leave nothing behind but work that can go on."""
        made = [self.path] if self.path.parent.exists() else [self.path, self.path.parent]
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / "scorefield.lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another process is writing to {self.path}: wait, or choose another name") from error
            except OSError:  # some cluster file systems have no locks, and a lock file would outlive a killed process
                pass
            self.needs_seed = self.seed(also_given=True) is not None
            try:
                self._tidy()
                yield
            finally:
                self._tidy()
                if not (self.requests or self.needs_seed):
                    for file in (self._drawn_seed, self._given_seed, Path(lock.name)):
                        file.unlink(missing_ok=True)
                    lock.close()  # on NFS, a file that is still open keeps its folder
                    with suppress(OSError):
                        for folder in made:
                            folder.rmdir()

    def _tidy(self) -> None:
        saved = self.requests
        for step in list(self.path.glob(_STEP)):
            shutil.rmtree(step / "staging" if step.name in saved else step, ignore_errors=True)
