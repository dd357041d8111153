"""The runs of a scan are jobs of their own, which name it."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("scan_id", sa.String))
    op.create_index("ix_jobs_scan_id", "jobs", ["scan_id"])
