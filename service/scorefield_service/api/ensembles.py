"""`/v1/ensembles`: the catalogue of ensembles, their configurations and their observables."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse

from scorefield.errors import validating
from scorefield.files.importing import read_any
from scorefield.specs.results import Estimate
from scorefield.specs.settings import FileLayout, ImportSettings
from scorefield.theories.text import TheoryText
from scorefield_service.api import transfer
from scorefield_service.api.dependencies import Offset, PageSize, TheCatalogue, TheQueue, TheSettings
from scorefield_service.api.exports import EXPORTED, ExportFormat, export
from scorefield_service.api.streams import STREAM_RESPONSES, StreamFormat, stream_configurations
from scorefield_service.errors import ConflictError
from scorefield_service.jobs.admission import check_size
from scorefield_service.schemas import EnsembleEntry, Page

router = APIRouter(prefix="/v1/ensembles", tags=["Ensembles"])


class UploadQuery(FileLayout, TheoryText):
    """The theory and the layout of another program's file."""


@router.get("")
def list_ensembles(catalogue: TheCatalogue, offset: Offset = 0, limit: PageSize = 100) -> Page[EnsembleEntry]:
    return catalogue.ensembles.page(offset, limit)


@router.post("", status_code=201, responses=transfer.CREATED, openapi_extra=transfer.BINARY_BODY)
async def upload_ensemble(
    request: Request,
    response: Response,
    catalogue: TheCatalogue,
    settings: TheSettings,
    query: Annotated[UploadQuery, Query()],
) -> EnsembleEntry:
    """The body is one of our ensembles or, with its theory, another program's file, which is converted.

    That may be a NumPy, HDF5, torch, MATLAB or text file. An `estimate` job then analyses it.
    """
    with validating():
        how = query.part(ImportSettings, theory=(theory := query.parse()), field=query.field or query.usual_field)
    if theory:
        check_size(settings, theory)

    def describe(path: Path) -> dict[str, Any]:
        ensemble = read_any(path, transfer.UPLOAD, how, path.with_name("converted"), most=settings.max_samples)
        header, samples = ensemble.header, len(ensemble)
        check_size(settings, header.theory, samples)
        (ensemble.path or path).replace(path)
        return {"theory": header.theory, "method": header.method, "samples": samples, "available": samples}

    entry = await transfer.upload(catalogue, catalogue.ensembles, request, describe)
    response.headers["Location"] = f"{router.prefix}/{entry.id}"
    return entry


@router.get("/{ensemble_id}")
def get_ensemble(ensemble_id: str, catalogue: TheCatalogue) -> EnsembleEntry:
    return catalogue.ensembles.get(ensemble_id)


@router.delete("/{ensemble_id}", status_code=204)
def delete_ensemble(ensemble_id: str, catalogue: TheCatalogue, queue: TheQueue) -> None:
    """Refused while a job needs the ensemble."""
    queue.delete_entry(catalogue.ensembles, ensemble_id)


@router.get("/{ensemble_id}/file", response_class=FileResponse, responses=transfer.DOWNLOADED)
def download_ensemble(ensemble_id: str, catalogue: TheCatalogue, queue: TheQueue) -> FileResponse:
    return transfer.download(catalogue.ensembles, queue, ensemble_id)


@router.get("/{ensemble_id}/export", response_class=Response, responses=EXPORTED)
async def export_ensemble(
    ensemble_id: str,
    request: Request,
    catalogue: TheCatalogue,
    queue: TheQueue,
    format: ExportFormat = "csv",
    reweight_to: Annotated[float | None, Query(ge=0, description="A nearby κ to give the numbers at.")] = None,
) -> Response:
    entry = await run_in_threadpool(transfer.finished, catalogue.ensembles, queue, ensemble_id)
    return await export(request, entry, catalogue.ensembles.file(entry.id), format, reweight_to)


@router.get("/{ensemble_id}/configurations", response_class=StreamingResponse, responses=STREAM_RESPONSES)
async def get_configurations(
    ensemble_id: str,
    request: Request,
    format: StreamFormat = "npy",
    offset: Offset = 0,
    limit: Annotated[int | None, Query(ge=0, description="How many to give at most; by default all.")] = None,
) -> StreamingResponse:
    """Follows a job that is still running, and aborts if it fails. `X-Total-Count` says how many are to come."""
    return await stream_configurations(request, ensemble_id, format, offset, limit)


@router.get("/{ensemble_id}/observables")
def get_observables(ensemble_id: str, catalogue: TheCatalogue, queue: TheQueue) -> Estimate:
    """The estimate that a worker has stored; 409 until then."""
    if (entry := catalogue.ensembles.get(ensemble_id)).estimate is None:
        queue.check_coming(entry)
        coming = entry.job_id and not queue.get(entry.job_id).ended
        advice = f"wait for job {entry.job_id}" if coming else "submit a job of kind estimate"
        raise ConflictError(f"ensemble {entry.id} has no estimate yet: {advice}")
    return entry.estimate
