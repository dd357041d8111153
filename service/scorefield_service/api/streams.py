"""Configurations as one `.npy` file or as lines of JSON, sent while they are being made."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Send

from scorefield.ensemble import Records, configuration_dtype
from scorefield.errors import InputError
from scorefield.files.ensemble_file import read_configurations
from scorefield_service.api.dependencies import with_headers
from scorefield_service.api.jobs import job_location
from scorefield_service.jobs.queue import POLL_SECONDS, JobQueue
from scorefield_service.schemas import EnsembleEntry
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.parts import Parts

StreamFormat = Annotated[
    Literal["npy", "ndjson"], Query(description="One NumPy file of records, or one JSON object to a line.")
]
_MEDIA_TYPES = {"npy": "application/octet-stream", "ndjson": "application/x-ndjson"}
STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {name: {} for name in _MEDIA_TYPES.values()}}
    | with_headers(
        X_Total_Count="How many configurations this response holds.",
        X_Ensemble_Id="The ensemble that they belong to.",
        Location="The URL of the job that makes it, unless it was uploaded.",
    )
}


class ConfigurationStream(StreamingResponse):
    """If the configurations stop coming, the response is left unfinished, and the server aborts the connection."""

    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except InputError as error:
            logging.getLogger(__name__).warning("A stream of configurations was aborted: %s", error)


def stream_configurations(
    catalogue: Catalogue, queue: JobQueue, ensemble_id: str, form: str, offset: int = 0, limit: int | None = None
) -> ConfigurationStream:
    """The response for up to `limit` configurations from number `offset` on."""
    entry = catalogue.ensembles.get(ensemble_id)
    queue.check_coming(entry)
    catalogue.ensembles.check_present(entry)
    if offset > entry.samples:
        raise InputError(f"offset: {offset} is past the end of the ensemble, which has {entry.samples} configurations")
    if entry.ready:  # a file that cannot be opened is better refused than aborted
        read_configurations(catalogue.ensembles.file(entry.id), offset, offset + 1)
    count = entry.samples - offset if limit is None else min(limit, entry.samples - offset)
    headers = {"X-Total-Count": str(count), "X-Ensemble-Id": entry.id}
    if entry.job_id:
        headers["Location"] = job_location(entry.job_id)
    dtype = configuration_dtype(entry.theory.shape)
    opening = _npy_header(dtype, count) if form == "npy" else b""
    if form == "npy":
        headers["Content-Length"] = str(len(opening) + count * dtype.itemsize)

    async def body() -> AsyncIterator[bytes]:
        yield opening
        async for start, records in _follow(catalogue, queue, entry, offset, offset + count):
            yield records.tobytes() if form == "npy" else await run_in_threadpool(_json_lines, start, records)

    return ConfigurationStream(body(), headers=headers, media_type=_MEDIA_TYPES[form])


async def _follow(
    catalogue: Catalogue, queue: JobQueue, entry: EnsembleEntry, start: int, stop: int
) -> AsyncIterator[tuple[int, Records]]:
    parts = Parts(entry, catalogue.ensembles.file(entry.id))

    def read() -> Records | None:
        latest = catalogue.ensembles.get(entry.id)
        if (records := parts.read(start, stop)) is None:
            queue.check_coming(latest)
            catalogue.ensembles.check_present(latest)
        return records

    while start < stop:
        if (records := await run_in_threadpool(read)) is None:
            await asyncio.sleep(POLL_SECONDS)
        else:
            yield start, records
            start += len(records)


def _npy_header(dtype: np.dtype[np.void], count: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.descr, "fortran_order": False, "shape": (count,)})
    return header.getvalue()


def _json_lines(start: int, records: Records) -> bytes:
    columns = zip(records["field"].tolist(), records["log_weight"].tolist(), records["chain"].tolist(), strict=True)
    return b"".join(
        to_json({"index": index, "field": field, "log_weight": log_weight, "chain": chain}, inf_nan_mode="null") + b"\n"
        for index, (field, log_weight, chain) in enumerate(columns, start)
    )
