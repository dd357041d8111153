"""Jobs, models and ensembles."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    def create(name: str, *columns: sa.Column[Any]) -> None:
        identity = sa.Column("id", sa.String, primary_key=True)
        op.create_table(name, identity, sa.Column("created_at", sa.DateTime, nullable=False, index=True), *columns)

    def entry() -> list[sa.Column[Any]]:
        return [
            sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id")),
            sa.Column("theory", sa.JSON, nullable=False),
            sa.Column("ready", sa.Boolean, nullable=False),
        ]

    create(
        "jobs",
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("products", sa.JSON, nullable=False),
        sa.Column("progress", sa.JSON),
        sa.Column("idempotency_key", sa.String, unique=True),
    )
    create("models", *entry(), sa.Column("training", sa.JSON))
    create(
        "ensembles",
        *entry(),
        sa.Column("method", sa.String, nullable=False),
        sa.Column("samples", sa.Integer, nullable=False),
        sa.Column("estimate", sa.JSON),
    )
