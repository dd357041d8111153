"""Files in and out, alike for models and ensembles."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from scorefield.errors import InputError
from scorefield.files.unfinished import publish
from scorefield_service.api.dependencies import with_headers
from scorefield_service.errors import ConflictError
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.store.catalogue import AnyEntry, Catalogue, Shelf
from scorefield_service.store.rows import new_id

UPLOAD = "the uploaded file"
_BINARY = "application/octet-stream"
_BINARY_CONTENT = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
BINARY_BODY = {"requestBody": {"required": True, **_BINARY_CONTENT}}
CREATED: dict[int | str, dict[str, Any]] = {201: with_headers(Location="The entry's URL.")}
DOWNLOADED: dict[int | str, dict[str, Any]] = {
    200: _BINARY_CONTENT,
    206: _BINARY_CONTENT | {"description": "The part that `Range` asked for"},
}


class Download(FileResponse):
    """Starlette refuses a bad `Range` in plain text; this makes that a problem document like any other."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_refused(message: Message) -> None:
            if message.get("status", 200) >= 400:
                size = Headers(raw=message["headers"]).get("content-range")
                cause = "Range must be bytes=FIRST-LAST, within the file"
                raise HTTPException(message["status"], cause, {"Content-Range": size} if size else None)
            await send(message)

        await super().__call__(scope, receive, send_unless_refused)


def finished(shelf: Shelf[AnyEntry], queue: JobQueue, entry_id: str) -> AnyEntry:
    """The entry, if its file is there to be read."""
    if not (entry := shelf.get(entry_id)).ready:
        queue.check_coming(entry)
        raise ConflictError(f"{entry.id} is not ready: job {entry.job_id} is still to make it")
    shelf.check_present(entry)
    return entry


def download(shelf: Shelf[AnyEntry], queue: JobQueue, entry_id: str) -> Download:
    entry = finished(shelf, queue, entry_id)
    return Download(shelf.file(entry.id), media_type=_BINARY, filename=entry.id + shelf.suffix)


async def upload(
    catalogue: Catalogue, shelf: Shelf[AnyEntry], request: Request, describe: Callable[[Path], dict[str, Any]]
) -> AnyEntry:
    """Store the request's body, if `describe`, which may rewrite it, accepts it and gives the columns of its entry."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does")
    if (size := int(request.headers.get("content-length", 0))) > (free := catalogue.free_bytes):
        raise HTTPException(413, f"the file has {size:,} bytes, and only {free:,} are free")

    def keep(staged: Path) -> AnyEntry:
        columns, file = describe(staged), shelf.file(entry_id := new_id())
        with catalogue.engine.begin() as connection:
            shelf.rows.insert(connection, id=entry_id, ready=True, **columns)
            file.parent.mkdir(parents=True)
            publish(staged, file)
        return shelf.get(entry_id)

    with catalogue.scratch() as folder:
        folder.mkdir()
        try:
            async with await anyio.open_file(folder / "upload", "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
                await file.flush()
                await run_in_threadpool(os.fsync, file.wrapped.fileno())  # which is too slow for the transaction
        except ClientDisconnect as error:
            raise InputError("the upload was cut off") from error
        return await anyio.to_thread.run_sync(keep, folder / "upload", limiter=request.app.state.upload_threads)
