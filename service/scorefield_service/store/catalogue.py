"""Models and ensembles: a row each in the database, and a folder each in the data folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from scorefield.files.unfinished import publish
from scorefield_service.errors import ConflictError
from scorefield_service.schemas import EnsembleEntry, Entry, ModelEntry, Page
from scorefield_service.settings import Settings
from scorefield_service.store.database import Database
from scorefield_service.store.rows import Rows, new_id
from scorefield_service.store.tables import ENSEMBLES, JOBS, MODELS
from scorefield_service.store.workspace import Workspace

AnyEntry = TypeVar("AnyEntry", bound=Entry)


@dataclass(frozen=True)
class Shelf(Generic[AnyEntry]):
    """All entries of one kind. Paths are built only from ids that the service itself has drawn."""

    rows: Rows
    entry_type: type[AnyEntry]
    root: Path
    suffix: str

    def get(self, entry_id: str) -> AnyEntry:
        return self.entry_type.model_validate(dict(self.rows.get(entry_id)))

    def page(self, offset: int, limit: int) -> Page[AnyEntry]:
        rows, total = self.rows.page(offset, limit)
        return Page(items=[self.entry_type.model_validate(dict(row)) for row in rows], total=total)

    def file(self, entry_id: str) -> Path:
        """Where the entry's file is, or will be."""
        return self.root / entry_id / f"{self.rows.noun}{self.suffix}"

    def workspace(self, entry: Entry) -> Workspace:
        return Workspace(self.root / entry.id, entry.theory)

    def check_present(self, entry: Entry) -> None:
        if entry.ready and not self.file(entry.id).exists():
            raise ConflictError(f"the file of {self.rows.noun} {entry.id} is missing from the data folder")


class Catalogue:
    """The service's stored state, opened and migrated."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings)
        self.engine = engine = self.database.engine
        self.folder = folder = settings.data_dir.resolve()
        self.scratch_root, self.jobs_root = folder / "scratch", folder / "jobs"
        self.jobs = Rows(engine, JOBS, "job")
        self.models = Shelf(Rows(engine, MODELS, "model"), ModelEntry, folder / "models", ".safetensors")
        self.ensembles = Shelf(Rows(engine, ENSEMBLES, "ensemble"), EnsembleEntry, folder / "ensembles", ".h5")

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def check_writable(self) -> None:
        """Raise the `OSError` that a job would meet."""
        with self.scratch() as folder:
            folder.mkdir()
            (folder / "staged").write_bytes(bytes(2**12))
            publish(folder / "staged", folder / "published")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A free name for something on its way in or out, removed afterwards. Workers clear what a crash leaves."""
        self.scratch_root.mkdir(exist_ok=True)
        path = self.scratch_root / new_id()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


def discard(folder: Path, scratch: Path) -> None:
    """Take a folder out of use at once, and leave the slow removal to the end of a `Catalogue.scratch` block."""
    with suppress(FileNotFoundError):
        folder.rename(scratch)
