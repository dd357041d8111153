"""Configurations as one `.npy` file or as lines of JSON, sent while they are being made.

A stream reads its next slice only once the last one has been sent, so a slow reader costs one slice of memory.
"""

import errno
import io
from collections.abc import AsyncIterator, Generator
from typing import Annotated, Any, Literal

import anyio
import numpy as np
from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from scorefield.ensemble import Records, configuration_dtype
from scorefield.errors import InputError, ScorefieldError
from scorefield.files.ensemble_file import iterate_configurations, read_configurations
from scorefield_service.api.dependencies import with_headers
from scorefield_service.api.jobs import job_location
from scorefield_service.api.polling import Backoff
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.logs import log
from scorefield_service.schemas import EnsembleEntry
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.database import OUTAGE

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
_BYTES_PER_JSON_SLICE = 2**15
"""Encoding holds the interpreter's lock, so it is done in short spells."""

Chunks = Generator[bytes | memoryview | None]
"""The body piece by piece, and None while there is nothing new."""


class Stream(StreamingResponse):
    """A body from a generator, which is closed when the reader leaves.

    If it stops short, the response is left unfinished, and the server aborts the connection.
    """

    def __init__(self, request: Request, chunks: Chunks, headers: dict[str, str], media_type: str) -> None:
        super().__init__(self._body(), headers=headers, media_type=media_type)
        self._chunks, self._threads = chunks, request.app.state.stream_threads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except (ScorefieldError, *OUTAGE) as error:
            log.warning("A stream was aborted", ensemble_id=self.headers["X-Ensemble-Id"], error=str(error))
        finally:
            self._chunks.close()

    async def _body(self) -> AsyncIterator[bytes | memoryview]:
        backoff = Backoff()
        while (chunk := await anyio.to_thread.run_sync(next, self._chunks, b"", limiter=self._threads)) != b"":
            if chunk is None:
                await backoff.pause()
            else:
                yield chunk


async def stream_configurations(
    request: Request, ensemble_id: str, form: str, offset: int = 0, limit: int | None = None
) -> Stream:
    """The response for up to `limit` configurations from number `offset` on. It starts once their count is known."""
    backoff = Backoff()
    while not (stream := await run_in_threadpool(_open, request, ensemble_id, form, offset, limit)):
        if await request.is_disconnected():
            raise InputError("the reader has left")
        await backoff.pause()
    return stream


def _open(request: Request, ensemble_id: str, form: str, offset: int, limit: int | None) -> Stream | None:
    catalogue, queue = request.app.state.catalogue, request.app.state.queue
    entry = catalogue.ensembles.get(ensemble_id)
    queue.check_coming(entry)
    catalogue.ensembles.check_present(entry)
    if not entry.samples and (limit is None or offset + limit > entry.available):
        return None
    if offset > (size := entry.samples or entry.available):
        raise InputError(f"offset: {offset} is past the end of the ensemble, which has {entry.samples} configurations")
    if entry.ready:  # a file that cannot be opened is better refused than aborted
        read_configurations(catalogue.ensembles.file(entry.id), offset, offset + 1)
    count = size - offset if limit is None else min(limit, size - offset)
    headers = {"X-Total-Count": str(count), "X-Ensemble-Id": entry.id}
    if entry.job_id:
        headers["Location"] = job_location(entry.job_id)
    slices = _follow(catalogue, queue, entry, offset, offset + count)
    if form == "npy":
        dtype = configuration_dtype(entry.theory.field_shape)
        opening = _npy_header(dtype, count)
        headers["Content-Length"] = str(len(opening) + count * dtype.itemsize)
        chunks = _as_npy(opening, slices)
    else:
        chunks = _as_json_lines(offset, slices)
    return Stream(request, chunks, headers, _MEDIA_TYPES[form])


def _follow(
    catalogue: Catalogue, queue: JobQueue, entry: EnsembleEntry, start: int, stop: int
) -> Generator[Records | None]:
    """Read the segments that a checkpoint covers while the job runs, and the file once there is one."""
    shelf = catalogue.ensembles
    while start < stop and not entry.ready:
        try:
            for batch in shelf.workspace(entry).read(start, min(stop, entry.available)):
                yield batch.configurations
                start += len(batch)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):  # the segments have just made way for the file
                raise
        if start < stop:
            yield None
            queue.check_coming(entry := shelf.get(entry.id))
    if start < stop:
        yield from iterate_configurations(shelf.file(entry.id), start, stop)


def _npy_header(dtype: np.dtype[np.void], count: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.descr, "fortran_order": False, "shape": (count,)})
    return header.getvalue()


def _as_npy(opening: bytes, slices: Generator[Records | None]) -> Chunks:
    yield opening
    for records in slices:
        yield None if records is None else records.view(np.uint8).data


def _as_json_lines(index: int, slices: Generator[Records | None]) -> Chunks:
    for records in slices:
        if records is None:
            yield None
            continue
        for few in np.array_split(records, min(len(records), 1 + records.nbytes // _BYTES_PER_JSON_SLICE)):
            columns = zip(few["field"].tolist(), few["log_weight"].tolist(), few["chain"].tolist(), strict=True)
            lines = (
                {"index": number, "field": field, "log_weight": log_weight, "chain": chain}
                for number, (field, log_weight, chain) in enumerate(columns, index)
            )
            yield b"".join(to_json(line, inf_nan_mode="null") + b"\n" for line in lines)
            index += len(few)
