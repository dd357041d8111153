"""For operators: health, readiness, the workers and metrics."""

import os

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from scorefield.version import __version__
from scorefield_service.api.dependencies import TheCatalogue, TheSettings
from scorefield_service.jobs.registry import list_workers
from scorefield_service.schemas import Page, WorkerEntry

router = APIRouter(tags=["Service"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """200 while the process runs, even if its database does not."""
    return {"status": "ok", "version": __version__}


@router.get("/readyz")
def readiness(catalogue: TheCatalogue) -> dict[str, str]:
    """200 if the database answers and the data folder can be written, and otherwise 503."""
    catalogue.database.check()
    if not os.access(catalogue.folder, os.W_OK):
        raise HTTPException(503, "the data folder cannot be written")
    return {"status": "ready"}


@router.get("/v1/workers")
def get_workers(catalogue: TheCatalogue, settings: TheSettings) -> Page[WorkerEntry]:
    workers = list_workers(catalogue, settings.worker_timeout)
    return Page(items=workers, total=len(workers))


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """The service's metrics, in Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)
