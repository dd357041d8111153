"""An ensemble's numbers as files for other programs."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio.to_process
from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scorefield.csv_export import csv_text
from scorefield.exports import check_fits_pyerrors, pyerrors_bytes
from scorefield.files.ensemble_file import iterate_ensemble, load_ensemble
from scorefield_service.api.streams import Chunks, Stream
from scorefield_service.schemas import EnsembleEntry

ExportFormat = Annotated[
    Literal["csv", "pyerrors"], Query(description="A row for each configuration, or the observables as a json.gz.")
]
EXPORTED: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}, "application/gzip": {}}}}


async def export(request: Request, entry: EnsembleEntry, file: Path, form: str, reweight_to: float | None) -> Response:
    """The analysis for pyerrors runs in another process, one at a time, so that it holds up no other request."""
    headers = {"Content-Disposition": f'attachment; filename="{entry.id}.{"csv" if form == "csv" else "json.gz"}"'}
    if form == "csv":
        chunks = _as_csv(file, f"ensemble {entry.id}", reweight_to)
        await run_in_threadpool(chunks.__next__)
        return Stream(request, chunks, headers | {"X-Ensemble-Id": entry.id}, "text/csv")
    check_fits_pyerrors(entry.theory, entry.samples)
    content = await anyio.to_process.run_sync(
        _for_pyerrors, file, reweight_to, limiter=request.app.state.export_processes
    )
    return Response(content, 200, headers, "application/gzip")


def _as_csv(file: Path, name: str, reweight_to: float | None) -> Chunks:
    """Its first step gives nothing, and raises what is better refused than aborted: a bad file, or a bad κ."""
    with closing(iterate_ensemble(file, name)) as slices:
        pieces = map(str.encode, csv_text(slices, reweight_to))
        heading = next(pieces)
        yield None
        yield heading
        yield from pieces


def _for_pyerrors(file: Path, reweight_to: float | None) -> bytes:
    return pyerrors_bytes(load_ensemble(file), reweight_to)
