"""What routes are given."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from scorefield_service.jobs.queue import JobQueue
from scorefield_service.store.catalogue import Catalogue


async def _catalogue(request: Request) -> Catalogue:
    catalogue: Catalogue = request.app.state.catalogue
    return catalogue


async def _queue(request: Request) -> JobQueue:
    queue: JobQueue = request.app.state.queue
    return queue


TheCatalogue = Annotated[Catalogue, Depends(_catalogue)]
TheQueue = Annotated[JobQueue, Depends(_queue)]

Offset = Annotated[int, Query(ge=0, le=2**31 - 1, description="How many to skip.")]
PageSize = Annotated[int, Query(ge=1, le=1000, description="How many to give at most.")]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeated request with the same key gives the first job."),
]
