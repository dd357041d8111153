"""`/v1/jobs`: submit, list, wait, follow and cancel."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.models import Example
from fastapi.sse import EventSourceResponse, ServerSentEvent

from scorefield_service.api.dependencies import IdempotencyKey, Offset, PageSize, TheQueue, with_headers
from scorefield_service.jobs.queue import POLL_SECONDS
from scorefield_service.schemas import AnySpec, Job, Page

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_THEORY = {"shape": [8, 8], "kappa": 0.2705, "lambda": 0.022}
EXAMPLES: dict[str, Example] = {
    "study": {"summary": "Both samplers, compared", "value": {"kind": "study", "theory": _THEORY}},
    "train": {"summary": "Train a model", "value": {"kind": "train", "theory": _THEORY, "max_seconds": 10}},
    "hmc": {"summary": "A reference ensemble", "value": {"kind": "hmc", "theory": _THEORY, "samples": 10000}},
    "sample": {
        "summary": "Weighted draws: put in the model_id of a train job",
        "value": {"kind": "sample", "model_id": "MODEL_ID", "samples": 10000},
    },
    "estimate": {
        "summary": "Analysis: put in the ensemble_id of a job or an upload",
        "value": {"kind": "estimate", "ensemble_id": "ENSEMBLE_ID"},
    },
}


def job_location(job_id: str) -> str:
    return f"{router.prefix}/{job_id}"


def _existing_job(job_id: str, queue: TheQueue) -> Job:
    return queue.get(job_id)


@router.post("", status_code=202, responses={202: with_headers(Location="The job's URL.")})
def submit_job(
    spec: Annotated[AnySpec, Body(discriminator="kind", openapi_examples=EXAMPLES)],
    queue: TheQueue,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a job. The ids of what it will make can be used at once."""
    job = queue.submit(spec, idempotency_key)
    response.headers["Location"] = job_location(job.id)
    return job


@router.get("")
def list_jobs(queue: TheQueue, offset: Offset = 0, limit: PageSize = 100) -> Page[Job]:
    return queue.page(offset, limit)


@router.get("/{job_id}")
async def get_job(
    job_id: str,
    queue: TheQueue,
    request: Request,
    wait: Annotated[float, Query(ge=0, le=3600, description="Wait up to this many seconds for the job to end.")] = 0,
) -> Job:
    deadline = time.monotonic() + wait
    while not (job := await run_in_threadpool(queue.get, job_id)).ended:
        if time.monotonic() >= deadline or await request.is_disconnected():
            break
        await asyncio.sleep(POLL_SECONDS)
    return job


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(
    job: Annotated[Job, Depends(_existing_job)],
    queue: TheQueue,
    last_event_id: Annotated[int, Header(ge=-1, lt=2**31 - 1, description="Go on after this event.")] = -1,
) -> AsyncIterator[ServerSentEvent]:
    """A `progress` event about once a second, from the job's start, and then one `end` event with the job."""
    number = last_event_id + 1
    async for progress in queue.progress(job.id, offset=number):
        yield ServerSentEvent(event="progress", id=str(number), data=progress)
        number += 1
    yield ServerSentEvent(event="end", data=await run_in_threadpool(queue.get, job.id))


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, queue: TheQueue) -> Job:
    """What the job has completed is kept."""
    return queue.cancel(job_id)
