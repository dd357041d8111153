"""`/v1/models`: the catalogue of models, and drawing from one."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse

from scorefield.errors import InputError
from scorefield.files.model_file import read_model
from scorefield.specs.settings import SampleSettings
from scorefield_service.api import transfer
from scorefield_service.api.dependencies import IdempotencyKey, Offset, PageSize, TheCatalogue, TheQueue, TheSettings
from scorefield_service.api.streams import STREAM_RESPONSES, StreamFormat, stream_configurations
from scorefield_service.jobs.admission import check_size
from scorefield_service.schemas import SPECS, ModelEntry, Page

router = APIRouter(prefix="/v1/models", tags=["Models"])
_LARGEST_MODEL = 2**30
"""A model is checked in memory."""


@router.get("")
def list_models(catalogue: TheCatalogue, offset: Offset = 0, limit: PageSize = 100) -> Page[ModelEntry]:
    return catalogue.models.page(offset, limit)


@router.post("", status_code=201, responses=transfer.CREATED, openapi_extra=transfer.BINARY_BODY)
async def upload_model(
    request: Request, response: Response, catalogue: TheCatalogue, settings: TheSettings
) -> ModelEntry:
    """The body is a file that `scorefield train` wrote."""

    def describe(path: Path) -> dict[str, Any]:
        if path.stat().st_size > _LARGEST_MODEL:
            raise InputError(f"{transfer.UPLOAD} is not a scorefield model, as it has over {_LARGEST_MODEL:,} bytes")
        header, _ = read_model(path, transfer.UPLOAD)
        check_size(settings, header.theory)
        return {"theory": header.theory, "training": header.training}

    entry = await transfer.upload(catalogue, catalogue.models, request, describe)
    response.headers["Location"] = f"{router.prefix}/{entry.id}"
    return entry


@router.get("/{model_id}")
def get_model(model_id: str, catalogue: TheCatalogue) -> ModelEntry:
    return catalogue.models.get(model_id)


@router.delete("/{model_id}", status_code=204)
def delete_model(model_id: str, catalogue: TheCatalogue, queue: TheQueue) -> None:
    """Refused while a job needs the model. Ensembles drawn from it stay."""
    queue.delete_entry(catalogue.models, model_id)


@router.get("/{model_id}/file", response_class=FileResponse, responses=transfer.DOWNLOADED)
def download_model(model_id: str, catalogue: TheCatalogue, queue: TheQueue) -> FileResponse:
    return transfer.download(catalogue.models, queue, model_id)


@router.post("/{model_id}/samples", response_class=StreamingResponse, responses=STREAM_RESPONSES)
async def sample_model(
    model_id: str,
    request: Request,
    catalogue: TheCatalogue,
    queue: TheQueue,
    settings: Annotated[SampleSettings | None, Body(examples=[{"samples": 1000}])] = None,
    format: StreamFormat = "npy",
    idempotency_key: IdempotencyKey = None,
) -> StreamingResponse:
    """Start a sample job, and answer with its stream. `Location` names the job, which goes on if the reader leaves."""
    given = settings.model_dump(exclude_unset=True) if settings else {}
    model = await run_in_threadpool(catalogue.models.get, model_id)
    spec = SPECS["sample"].model_validate(given | {"kind": "sample", "model_id": model.id})
    job = await run_in_threadpool(queue.submit, spec, idempotency_key)
    return await stream_configurations(request, str(job.ensemble_id), format)
