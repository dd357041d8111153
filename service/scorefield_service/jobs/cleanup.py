"""The clean-up removes files that no job will need again. It keeps folders that the catalogue does not know."""

import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from scorefield_service.errors import NotFoundError
from scorefield_service.logs import log
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf, discard

_STALE_SCRATCH_SECONDS = 3600


def clean_up(catalogue: Catalogue, keep_days: float) -> None:
    cutoff = datetime.now(UTC) - timedelta(days=keep_days)
    _expire_workspaces(catalogue, catalogue.models, cutoff)
    _expire_workspaces(catalogue, catalogue.ensembles, cutoff)
    for folder in catalogue.jobs_root.glob("*"):
        with suppress(NotFoundError), catalogue.scratch() as scratch, catalogue.database.exclusive():
            job = catalogue.jobs.get(folder.name)
            if job["status"] == "succeeded" or (job["ended_at"] and job["ended_at"] < cutoff):
                discard(folder, scratch)
    for path in catalogue.scratch_root.glob("*"):
        with suppress(OSError):
            if time.time() - max(each.stat().st_ctime for each in (path, *path.iterdir())) > _STALE_SCRATCH_SECONDS:
                shutil.rmtree(path, ignore_errors=True)


def _expire_workspaces(catalogue: Catalogue, shelf: Shelf[AnyEntry], cutoff: datetime) -> None:
    """Remove the checkpoints of finished models or ensembles, and of those whose job stopped before the cutoff."""

    def has_expired(entry_id: str) -> bool:
        entry = shelf.get(entry_id)
        ended_at = catalogue.jobs.get(str(entry.job_id))["ended_at"]
        return ended_at is not None and (entry.ready or ended_at < cutoff)

    for folder in shelf.root.glob("*/unfinished"):
        entry_id = folder.parent.name
        with suppress(NotFoundError):
            if has_expired(entry_id):
                with catalogue.scratch() as scratch, catalogue.database.exclusive() as connection:
                    if has_expired(entry_id):  # now that it cannot be resumed meanwhile
                        if shelf is catalogue.ensembles:
                            shelf.rows.update(connection, entry_id, ~shelf.rows.table.c.ready, available=0)
                        discard(folder, scratch)
                        log.info("Checkpoint removed", job_id=shelf.get(entry_id).job_id)
