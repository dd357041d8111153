"""Files in and out, alike for models and ensembles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from starlette.requests import ClientDisconnect

from scorefield.errors import InputError
from scorefield.files.atomic import atomic_path
from scorefield_service.api.dependencies import with_headers
from scorefield_service.errors import ConflictError
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.store.catalogue import AnyEntry, Shelf
from scorefield_service.store.rows import new_id

UPLOAD = "the uploaded file"
_BINARY = "application/octet-stream"
BINARY_CONTENT = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
BINARY_BODY = {"requestBody": {"required": True, **BINARY_CONTENT}}
CREATED: dict[int | str, dict[str, Any]] = {201: with_headers(Location="The entry's URL.")}


def download(shelf: Shelf[AnyEntry], queue: JobQueue, entry_id: str) -> FileResponse:
    if not (entry := shelf.get(entry_id)).ready:
        queue.check_coming(entry)
        raise ConflictError(f"{entry.id} is not ready: job {entry.job_id} is still to make it")
    shelf.check_present(entry)
    return FileResponse(shelf.file(entry.id), media_type=_BINARY, filename=entry.id + shelf.suffix)


async def upload(shelf: Shelf[AnyEntry], request: Request, describe: Callable[[Path], dict[str, Any]]) -> AnyEntry:
    """Store the request's body, if `describe` accepts it and gives the columns of its entry."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does")
    entry_id = new_id()
    try:
        with atomic_path(shelf.file(entry_id), overwrite=False) as partial:
            async with await anyio.open_file(partial, "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
            columns = await run_in_threadpool(describe, partial)
        return await run_in_threadpool(shelf.add_ready, entry_id, **columns)
    except BaseException as error:
        shelf.clear_folder(entry_id)
        if isinstance(error, ClientDisconnect):
            raise InputError("the upload was cut off") from error
        raise


def delete(shelf: Shelf[AnyEntry], queue: JobQueue, entry_id: str) -> None:
    entry = shelf.get(entry_id)
    queue.check_unused(entry)
    shelf.delete(entry)
