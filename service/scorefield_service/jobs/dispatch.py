"""A job runs as one or more turns. A turn is a DBOS workflow that lasts until the job ends or is pre-empted.

A turn is queued in the transaction that names it in the job's row, and a turn that the row does not name does
nothing. So no order of cancelling, resuming and crashing can lose a job or give it two turns.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.rows import Condition, new_id
from scorefield_service.store.tables import JOBS

APPLICATION = "scorefield"
APPLICATION_VERSION = "1"
"""This stays the same in every release, as DBOS gives a workflow only to workers of the version that queued it."""
QUEUE = "compute"
WORKFLOW = "job"

SHORT_SECONDS = 5
_GROWTH = 4


def priority(seconds: float) -> int:
    """Give 1 to a job that has run for under 5 s, 2 for under 20 s, 3 for under 80 s, and so on. Lower goes first."""
    return 1 if seconds < SHORT_SECONDS else 2 + math.floor(math.log(seconds / SHORT_SECONDS, _GROWTH))


class Dispatcher:
    """The dispatcher puts turns into DBOS's queue, which hands them out by priority and then by arrival."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._jobs = catalogue.jobs
        self._client = DBOSClient(
            system_database_engine=catalogue.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def enqueue(self, connection: sa.Connection, job_id: str, *conditions: Condition, **values: Any) -> None:
        """Give a job a new turn and write the values to its row, if that row meets the conditions."""
        values |= {"status": "queued", "turn": new_id(), "executor": None}
        if job := self._jobs.update(connection, job_id, *conditions, **values):
            options: EnqueueOptions = {
                "queue_name": QUEUE,
                "workflow_name": WORKFLOW,
                "workflow_id": job["turn"],
                "app_version": APPLICATION_VERSION,
                "priority": priority(job["seconds"]),
            }
            self._client.enqueue_in_transaction(connection, options, job_id)

    def cancel(self, turns: list[str]) -> None:
        """Cancel the turns of cancelled jobs, since each one left in the queue would cost a worker a poll."""
        self._client.cancel_workflows(turns)

    def shorter_is_waiting(self, seconds: float) -> bool:
        """Say whether a queued job has a better priority than a job that has run for this many seconds."""
        if (own := priority(seconds)) == 1:
            return False
        shorter = JOBS.c.seconds < SHORT_SECONDS * _GROWTH ** (own - 2)
        return bool(self._jobs.where(JOBS.c.status == "queued", JOBS.c.turn.is_not(None), shorter, limit=1))

    def delete_old_workflows(self) -> None:
        """Delete workflows a day after their end. Until then, a worker that was frozen may still look one up."""
        yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
        while ended := self._client.list_workflows(completed_before=yesterday, limit=500):
            self._client.delete_workflows([workflow.workflow_id for workflow in ended])
