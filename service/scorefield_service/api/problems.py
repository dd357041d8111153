"""Every error as an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from scorefield.errors import InputError, describe_invalid
from scorefield_service.errors import ConflictError, NotFoundError, QueueFullError
from scorefield_service.logs import log
from scorefield_service.schemas import Problem
from scorefield_service.store.database import OUTAGE, describe_outage

_MEDIA_TYPE = "application/problem+json"


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, description in (("4XX", "A refusal"), ("503", "The database or the data folder is not available"))
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(json.dumps(document.model_dump()), status, headers, _MEDIA_TYPE)


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    def refused(request: Request, error: InputError) -> Response:
        return problem({NotFoundError: 404, ConflictError: 409}.get(type(error), 422), str(error))

    @app.exception_handler(QueueFullError)
    def full(request: Request, error: QueueFullError) -> Response:
        return problem(429, str(error), {"Retry-After": "60"})

    def database_down(request: Request, error: Exception) -> Response:
        log.warning("The database is not available", error=describe_outage(error))
        return problem(503, "the database is not available: try again shortly", {"Retry-After": "2"})

    for outage in OUTAGE:
        app.add_exception_handler(outage, database_down)

    @app.exception_handler(OSError)
    def disk_trouble(request: Request, error: OSError) -> Response:
        log.error("The data folder is not available", error=str(error))
        return problem(503, f"cannot use the data folder: {error.strerror}")

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return problem(415, "send the body as JSON, with Content-Type: application/json")
        kind = error.body.get("kind") if isinstance(error.body, dict) and request.url.path == "/v1/jobs" else None
        return problem(422, describe_invalid(_as_sent(cause, kind) for cause in error.errors()))

    @app.exception_handler(HTTPException)
    def unroutable(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405:  # FastAPI names the methods of only the first route on the path
            return problem(
                405, error.detail, {"Allow": _methods_at(app, getattr(request.scope.get("route"), "path", ""))}
            )
        if error.status_code == 404:
            return problem(404, f"there is no route {request.url.path}: /docs lists them")
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    def crashed(request: Request, error: Exception) -> Response:
        return problem(500, "the server met an error, which its log shows")


def _methods_at(app: FastAPI, path: str) -> str:
    return ", ".join(app.openapi()["paths"].get(path, ["get"])).upper()


def _as_sent(cause: dict[str, Any], kind: object) -> dict[str, Any]:
    """Locate an error as the user sees the request, without FastAPI's `body` and pydantic's union tag."""
    source, *path = cause["loc"]
    if cause["type"] == "json_invalid":
        return cause | {"loc": [source], "msg": f"not JSON: {cause['ctx']['error']} at character {path[0]}"}
    if cause["type"] == "union_tag_not_found":
        return cause | {"loc": ["kind"], "msg": "Field required"}
    if cause["type"] == "union_tag_invalid":
        return cause | {"loc": ["kind"], "msg": f"must be one of {cause['ctx']['expected_tags']}"}
    return cause | {"loc": (path[1:] if path[:1] == [kind] else path) or [source]}
