"""`/v1/jobs`: submit, list, wait, follow, cancel and resume."""

import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.models import Example
from fastapi.sse import EventSourceResponse, ServerSentEvent

from scorefield.specs.results import Progress
from scorefield_service.api.dependencies import IdempotencyKey, Offset, PageSize, TheQueue, with_headers
from scorefield_service.api.polling import Backoff
from scorefield_service.schemas import AnySpec, Job, Page, Status
from scorefield_service.store.database import OUTAGE

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

_THEORY = {"shape": [8, 8], "kappa": 0.2705, "lambda": 0.022}
EXAMPLE_STUDY = {"kind": "study", "theory": _THEORY}
_EXAMPLES: dict[str, Example] = {
    "study": {"summary": "Both samplers, compared", "value": EXAMPLE_STUDY},
    "train": {"summary": "Train a model", "value": {"kind": "train", "theory": _THEORY, "max_seconds": 10}},
    "hmc": {"summary": "A reference ensemble", "value": {"kind": "hmc", "theory": _THEORY, "samples": 10000}},
    "sample": {
        "summary": "Weighted draws: put in the model_id of a train job",
        "value": {"kind": "sample", "model_id": "MODEL_ID", "samples": 10000},
    },
    "chain": {
        "summary": "A Markov chain: put in the model_id of a train job",
        "value": {"kind": "chain", "model_id": "MODEL_ID", "samples": 10000},
    },
    "scan": {
        "summary": "Curves in κ, and their Binder crossing",
        "value": {"kind": "scan", "sizes": [4, 8], "kappa": [0.26, 0.28], "lambda": 0.022},
    },
    "free_energy": {"summary": "Thermodynamic integration", "value": {"kind": "free_energy", "theory": _THEORY}},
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
    spec: Annotated[AnySpec, Body(discriminator="kind", openapi_examples=_EXAMPLES)],
    queue: TheQueue,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a job. The ids of what it will make can be used at once."""
    job = queue.submit(spec, idempotency_key)
    response.headers["Location"] = job_location(job.id)
    return job


@router.get("")
def list_jobs(
    queue: TheQueue,
    offset: Offset = 0,
    limit: PageSize = 100,
    status: Status | None = None,
    scan_id: Annotated[str | None, Query(description="Only the jobs that are part of this scan.")] = None,
    runs: Annotated[
        Literal["show", "hide"], Query(description="Whether to list jobs that are part of a scan.")
    ] = "show",
) -> Page[Job]:
    return queue.page(offset, limit, status, scan_id, with_runs=runs == "show")


@router.get("/{job_id}")
async def get_job(
    job_id: str,
    queue: TheQueue,
    request: Request,
    wait: Annotated[float, Query(ge=0, le=3600, description="Wait up to this many seconds for the job to end.")] = 0,
) -> Job:
    deadline, backoff = time.monotonic() + wait, Backoff()
    while not (job := await run_in_threadpool(queue.get, job_id)).ended:
        if time.monotonic() >= deadline or await request.is_disconnected():
            break
        await backoff.pause(at_most=deadline - time.monotonic())
    return job


@router.get("/{job_id}/progress")
def list_progress(job: Annotated[Job, Depends(_existing_job)], queue: TheQueue, offset: Offset = 0) -> list[Progress]:
    """What `events` has sent so far, oldest first and without waiting. Ask for the rest until the list is empty."""
    return queue.events(job.id, offset)


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def follow_job(
    job: Annotated[Job, Depends(_existing_job)],
    queue: TheQueue,
    last_event_id: Annotated[int, Header(ge=-1, lt=2**31 - 1, description="Go on after this event.")] = -1,
) -> AsyncIterator[ServerSentEvent]:
    """A `progress` event about once a second, from the job's start, and then one `end` event with the job."""
    number, backoff = last_event_id + 1, Backoff()
    while True:
        try:
            job = await run_in_threadpool(queue.get, job.id)  # first, so that no report before its end is missed
            reports = await run_in_threadpool(queue.events, job.id, number)
        except OUTAGE:
            await backoff.pause()
            continue
        for progress in reports:
            yield ServerSentEvent(event="progress", id=str(number), data=progress)
            number += 1
        if not reports:
            if job.ended:
                break
            await backoff.pause()
    yield ServerSentEvent(event="end", data=job)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, queue: TheQueue) -> Job:
    """What the job has completed is kept, and so is its checkpoint."""
    return queue.cancel(job_id)


@router.post("/{job_id}/resume")
def resume_job(job_id: str, queue: TheQueue) -> Job:
    """Queue a cancelled or failed job again. It goes on from its checkpoint."""
    return queue.resume(job_id)
