"""Work in progress: the folder `unfinished` within that of a model, an ensemble or a job."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scorefield.files.unfinished import Unfinished
from scorefield.theories.base import LatticeTheory


class Workspace(Unfinished):
    """Unfinished work that passes from one worker to the next."""

    def __init__(self, parent: Path, theory: LatticeTheory) -> None:
        super().__init__(parent / "unfinished", theory)

    @contextmanager
    def staging(self, lease: int) -> Iterator[Path]:
        """A folder of one lease's own, after removing those of all earlier leases.

        Files reach their places only by `publish` from such a folder, which is never made twice. So a worker that
        has lost its job can publish nothing, however long after its last look at the database it wakes.
        """
        mine = self.folder / f"lease-{lease}"
        mine.mkdir(parents=True)
        try:
            for other in self.folder.glob("lease-*"):
                if int(other.stem.removeprefix("lease-")) < lease:
                    with suppress(FileNotFoundError):
                        shutil.rmtree(other.rename(other.with_suffix(".lost")), ignore_errors=True)
            yield mine
        finally:
            shutil.rmtree(mine, ignore_errors=True)
