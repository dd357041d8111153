"""Models and ensembles: a row each in the database, and a folder each in the data folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from scorefield_service.errors import ConflictError
from scorefield_service.schemas import EnsembleEntry, Entry, ModelEntry, Page
from scorefield_service.settings import Settings
from scorefield_service.store.database import open_database
from scorefield_service.store.rows import Rows
from scorefield_service.store.tables import ENSEMBLES, JOBS, MODELS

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

    def add_ready(self, entry_id: str, **values: Any) -> AnyEntry:
        """List a file that is already in place."""
        with self.rows.engine.begin() as connection:
            self.rows.insert(connection, id=entry_id, ready=True, **values)
        return self.get(entry_id)

    def file(self, entry_id: str) -> Path:
        """Where the entry's file is, or will be. Its folder also holds whatever is unfinished."""
        return self.root / entry_id / f"{self.rows.noun}{self.suffix}"

    def check_present(self, entry: AnyEntry) -> None:
        if entry.ready and not self.file(entry.id).exists():
            raise ConflictError(f"the file of {self.rows.noun} {entry.id} is missing from the data folder")

    def clear_folder(self, entry_id: str) -> None:
        shutil.rmtree(self.file(entry_id).parent, ignore_errors=True)

    def begun(self) -> list[AnyEntry]:
        """Entries that have a folder, and are not ready."""
        unready = self.rows.where(~self.rows.table.c.ready)
        return [self.entry_type.model_validate(dict(row)) for row in unready if (self.root / row["id"]).exists()]

    def discard_unless_complete(self, entry_id: str) -> None:
        if not self.file(entry_id).exists():
            self.clear_folder(entry_id)

    def delete(self, entry: AnyEntry) -> None:
        self.rows.delete(entry.id)
        self.clear_folder(entry.id)


class Catalogue:
    """The service's stored state, opened and migrated."""

    def __init__(self, settings: Settings) -> None:
        self.engine = engine = open_database(settings)
        folder = settings.data_dir.resolve()
        self.jobs = Rows(engine, JOBS, "job")
        self.models = Shelf(Rows(engine, MODELS, "model"), ModelEntry, folder / "models", ".safetensors")
        self.ensembles = Shelf(Rows(engine, ENSEMBLES, "ensemble"), EnsembleEntry, folder / "ensembles", ".h5")
