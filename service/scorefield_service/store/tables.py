"""The catalogue's tables. A change here needs a migration in `migrations/versions`."""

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


# A job's status, result and error are those of the DBOS workflow with its id.
JOBS = _table(
    "jobs",
    sa.Column("spec", sa.JSON, nullable=False),
    sa.Column("products", sa.JSON, nullable=False),
    sa.Column("progress", sa.JSON),
    sa.Column("idempotency_key", sa.String, unique=True),
)
MODELS = _entry_table("models", sa.Column("training", sa.JSON))
ENSEMBLES = _entry_table(
    "ensembles",
    sa.Column("method", sa.String, nullable=False),
    sa.Column("samples", sa.Integer, nullable=False),
    sa.Column("estimate", sa.JSON),
)
