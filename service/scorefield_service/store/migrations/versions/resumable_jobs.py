"""A job outlives any one DBOS workflow, so its status, result and events move into the catalogue."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from dbos import DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error

revision = "2"
down_revision = "1"

_ENDINGS = {
    "SUCCESS": "succeeded",
    "ERROR": "failed",
    "MAX_RECOVERY_ATTEMPTS_EXCEEDED": "failed",
    "CANCELLED": "cancelled",
}


def upgrade() -> None:
    def count(name: str, kind: Any = sa.Integer) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False, server_default="0")

    def create(name: str, *columns: sa.Column[Any]) -> None:
        identity = sa.Column("id", sa.String, primary_key=True)
        op.create_table(name, identity, sa.Column("created_at", sa.DateTime, nullable=False, index=True), *columns)

    for column in (
        sa.Column("status", sa.String, nullable=False, server_default="queued"),
        sa.Column("result", sa.JSON),
        sa.Column("ended_at", sa.DateTime),
        *(sa.Column(name, sa.String) for name in ("error", "source_id", "turn", "executor")),
        *map(count, ("lease", "crashes", "events")),
        count("seconds", sa.Float),
        count("disk_bytes", sa.BigInteger),
    ):
        op.add_column("jobs", column)
    op.create_index("ix_jobs_waiting", "jobs", ["status", "seconds"])
    op.create_index("ix_jobs_held", "jobs", ["status", "turn"])
    op.add_column("ensembles", count("available"))
    op.execute("UPDATE ensembles SET available = samples WHERE ready")
    op.create_table(
        "events",
        sa.Column("job_id", sa.String, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("progress", sa.JSON, nullable=False),
    )
    create(
        "workers",
        *(sa.Column(name, sa.String, nullable=False) for name in ("executor", "host", "device")),
        sa.Column("process", sa.Integer, nullable=False),
        sa.Column("heartbeat_at", sa.DateTime, nullable=False),
    )
    create("data_folder")
    _copy_from_workflows(op.get_bind())


def _copy_from_workflows(connection: sa.Connection) -> None:
    """Jobs that have not ended are left queued without a turn, and the first worker gives them one."""
    metadata = sa.MetaData()
    jobs, events = (sa.Table(name, metadata, autoload_with=connection) for name in ("jobs", "events"))
    client = DBOSClient(
        system_database_engine=connection.engine, serializer=DBOSPortableJSONSerializer(), application_name="scorefield"
    )
    for job_id, spec in connection.execute(sa.select(jobs.c.id, jobs.c.spec)).all():
        (workflow,) = client.list_workflows(workflow_ids=[job_id], load_input=False)
        values = {"source_id": spec.get("model_id") or spec.get("ensemble_id"), "result": workflow.output, "events": 0}
        if status := _ENDINGS.get(workflow.status):
            values |= {"status": status, "ended_at": datetime.now(UTC).replace(tzinfo=None)}
        if status == "failed":
            values["error"] = str(workflow.error or "its worker stopped too many times while running it")
        with suppress(dbos_error.DBOSStreamTimeoutError):
            for progress in client.read_stream(job_id, "progress", timeout_seconds=0):
                connection.execute(events.insert().values(job_id=job_id, number=values["events"], progress=progress))
                values["events"] += 1
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(values))
