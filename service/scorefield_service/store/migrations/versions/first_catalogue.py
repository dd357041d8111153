"""The catalogue of the first release: jobs with their events, models, ensembles, workers, and the data folder's id."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = None


def upgrade() -> None:
    _create(
        "jobs",
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("products", sa.JSON, nullable=False),
        sa.Column("progress", sa.JSON),
        sa.Column("idempotency_key", sa.String, unique=True),
        sa.Column("status", sa.String, nullable=False, server_default="queued"),
        sa.Column("result", sa.JSON),
        sa.Column("ended_at", sa.DateTime),
        *(sa.Column(name, sa.String) for name in ("error", "source_id", "turn", "executor")),
        *map(_count, ("lease", "crashes", "events")),
        _count("seconds", sa.Float),
        _count("disk_bytes", sa.BigInteger),
        sa.Column("scan_id", sa.String, index=True),
    )
    op.create_index("ix_jobs_waiting", "jobs", ["status", "seconds"])
    op.create_index("ix_jobs_held", "jobs", ["status", "turn"])
    op.create_table(
        "events",
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("progress", sa.JSON, nullable=False),
    )
    _create_shelf("models", sa.Column("training", sa.JSON))
    _create_shelf(
        "ensembles",
        sa.Column("method", sa.String, nullable=False),
        sa.Column("samples", sa.Integer, nullable=False),
        sa.Column("estimate", sa.JSON),
        _count("available"),
    )
    _create(
        "workers",
        *(sa.Column(name, sa.String, nullable=False) for name in ("executor", "host", "device")),
        sa.Column("process", sa.Integer, nullable=False),
        sa.Column("heartbeat_at", sa.DateTime, nullable=False),
    )
    _create("data_folder")


def _create(name: str, *columns: sa.Column[Any]) -> None:
    identity = sa.Column("id", sa.String, primary_key=True)
    op.create_table(name, identity, sa.Column("created_at", sa.DateTime, nullable=False, index=True), *columns)


def _create_shelf(name: str, *columns: sa.Column[Any]) -> None:
    _create(
        name,
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id")),
        sa.Column("theory", sa.JSON, nullable=False),
        sa.Column("ready", sa.Boolean, nullable=False),
        *columns,
    )


def _count(name: str, kind: type[sa.types.TypeEngine[Any]] = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default="0")
