"""These checks refuse a job that is past the service's limits, before any work is spent on it."""

import sqlalchemy as sa

from scorefield.errors import InputError
from scorefield.theories.base import LatticeTheory
from scorefield_service.errors import ConflictError, QueueFullError
from scorefield_service.settings import Settings
from scorefield_service.store.rows import Condition
from scorefield_service.store.tables import ACTIVE, JOBS


def check_size(settings: Settings, theory: LatticeTheory, samples: int = 0) -> None:
    if theory.field_size > settings.max_sites:
        counted = f"sites, each counted {theory.site_size} times," if theory.has_vectors else "sites,"
        raise InputError(
            f"the lattice has {theory.field_size:,} {counted} and the limit is {settings.max_sites:,} "
            "(SCOREFIELD_MAX_SITES)"
        )
    if samples > settings.max_samples:
        raise InputError(f"samples: {samples:,} is past the limit of {settings.max_samples:,} (SCOREFIELD_MAX_SAMPLES)")


def check_room(
    settings: Settings, connection: sa.Connection, needed_bytes: int, free_bytes: int, jobs: int = 1
) -> None:
    """Refuse new jobs if the queue is full, or if the disk would not hold them beside the accepted ones."""
    needed = f"the job needs {_gigabytes(needed_bytes)} of disk while it runs"
    if needed_bytes > settings.max_job_disk:
        raise InputError(f"{needed}, and the limit is {_gigabytes(settings.max_job_disk)} (SCOREFIELD_MAX_JOB_DISK)")
    if jobs > settings.max_queue_length:
        raise InputError(
            f"that takes {jobs:,} jobs, and the queue holds {settings.max_queue_length:,} (SCOREFIELD_MAX_QUEUE_LENGTH)"
        )
    length, promised = load_of_queue(connection)
    if length + jobs > settings.max_queue_length:
        raise QueueFullError(f"the queue is full, with {length:,} jobs (SCOREFIELD_MAX_QUEUE_LENGTH): try again later")
    if needed_bytes > max(0, free_bytes - promised):
        raise ConflictError(
            f"{needed}, and {_gigabytes(free_bytes)} are free, of which other jobs will take {_gigabytes(promised)}"
        )


def load_of_queue(connection: sa.Connection, *conditions: Condition) -> tuple[int, int]:
    """How many jobs are queued or running, and how many bytes of the disk they are promised."""
    totals = sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(JOBS.c.disk_bytes), 0)).where(ACTIVE, *conditions)
    length, promised = connection.execute(totals).one()
    return int(length), int(promised)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.3f} GB"
