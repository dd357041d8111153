"""Where a user's own process keeps its checkpoints.

Beside the file `out`, or within the folder `out`, lies a folder of checkpoints. It holds the seed, a lock, and a folder
for each unfinished step. That is named by the step's request, a digest of its settings and inputs, so that work is
never continued with other settings, and never lost to a command that has them.
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scorefield.errors import InputError
from scorefield.files.atomic import disk_errors, writing


class CheckpointFolder:
    """The folder of checkpoints of one `out`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._seed_file = folder, folder / "seed"
        self.needs_seed = False
        """Whether some steps of a plan are in place and others are not, so that the seed must stay."""

    @property
    def seed(self) -> int | None:
        """The seed of the command that left unfinished work here."""
        with suppress(OSError, ValueError):
            return int(self._seed_file.read_text())
        return None

    @property
    def requests(self) -> set[str]:
        """The steps of which something has been saved."""
        return {
            file.parent.name
            for pattern in ("*/checkpoint.safetensors", "*/finished")
            for file in self.folder.glob(pattern)
        }

    def keep_seed(self, seed: int) -> None:
        """Note the seed for a command that gives none, unless earlier unfinished work has noted its own."""
        if self.seed is None:
            with disk_errors("the checkpoint"):
                self._seed_file.write_text(f"{seed}\n")

    def discard(self, requests: set[str]) -> None:
        for request in requests:
            shutil.rmtree(self.folder / request, ignore_errors=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out, and afterwards leave nothing behind but work that can go on."""
        is_new = not self.folder.parent.exists()
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = (self.folder / "lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(
                    f"another process is writing to {self.folder}: wait for it, or choose another name"
                ) from error
            except OSError:  # some cluster file systems have no locks, and a lock file would outlive a killed process
                pass
            self.needs_seed = self.seed is not None
            try:
                self._tidy()
                yield
            finally:
                self._tidy()
                if not (self.requests or self.needs_seed):
                    for file in (self._seed_file, Path(lock.name)):
                        file.unlink(missing_ok=True)
                    lock.close()  # on NFS, a file that is still open keeps its folder
                    with suppress(OSError):
                        for folder in (self.folder, self.folder.parent)[: 1 + is_new]:
                            folder.rmdir()

    def _tidy(self) -> None:
        saved = self.requests
        for staging in list(self.folder.glob("*/staging")):
            shutil.rmtree(staging if staging.parent.name in saved else staging.parent, ignore_errors=True)
