"""These are the catalogue's tables. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

METADATA = sa.MetaData()


class UtcDateTime(sa.TypeDecorator[datetime]):
    """SQLite forgets time zones, so times are stored without one and are always UTC."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return sa.Table(
        name,
        METADATA,
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("created_at", UtcDateTime, nullable=False, index=True, default=lambda: datetime.now(UTC)),
        *columns,
    )


def _entry_table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return _table(
        name,
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id")),
        sa.Column("theory", sa.JSON, nullable=False),
        sa.Column("ready", sa.Boolean, nullable=False, default=False),
        *columns,
    )


def _count(name: str, kind: type[sa.types.TypeEngine[Any]] = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default="0")


JOBS = _table(
    "jobs",
    sa.Column("spec", sa.JSON, nullable=False),
    sa.Column("products", sa.JSON, nullable=False),
    sa.Column("source_id", sa.String),  # the model or ensemble that it reads
    sa.Column("scan_id", sa.String, index=True),  # the scan that it is part of
    sa.Column("idempotency_key", sa.String, unique=True),
    sa.Column("status", sa.String, nullable=False, server_default="queued"),
    sa.Column("progress", sa.JSON),
    sa.Column("result", sa.JSON),
    sa.Column("error", sa.String),
    sa.Column("ended_at", UtcDateTime),
    sa.Column("turn", sa.String),  # the id of the one DBOS workflow that may run it
    sa.Column("executor", sa.String),  # the worker process that has claimed that turn
    _count("lease"),
    _count("crashes"),  # in a row
    _count("events"),
    _count("seconds", sa.Float),  # charged for its time on workers
    _count("disk_bytes", sa.BigInteger),  # of its finished ensembles
)
sa.Index("ix_jobs_waiting", JOBS.c.status, JOBS.c.seconds)
sa.Index("ix_jobs_held", JOBS.c.status, JOBS.c.turn)
ACTIVE = JOBS.c.status.in_(("queued", "running"))
HELD = ACTIVE & JOBS.c.turn.is_(None)
"""A held job waits for other jobs. It is `queued`, except that a scan is `running` once one of its runs is."""

EVENTS = sa.Table(
    "events",
    METADATA,
    sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("progress", sa.JSON, nullable=False),
)
MODELS = _entry_table("models", sa.Column("training", sa.JSON))
ENSEMBLES = _entry_table(
    "ensembles",
    sa.Column("method", sa.String, nullable=False),
    sa.Column("samples", sa.Integer, nullable=False),
    _count("available"),
    sa.Column("estimate", sa.JSON),
)
WORKERS = _table(
    "workers",
    sa.Column("executor", sa.String, nullable=False),
    sa.Column("host", sa.String, nullable=False),
    sa.Column("process", sa.Integer, nullable=False),
    sa.Column("device", sa.String, nullable=False),
    sa.Column("heartbeat_at", UtcDateTime, nullable=False, default=lambda: datetime.now(UTC)),
)
DATA_FOLDER = _table("data_folder")
