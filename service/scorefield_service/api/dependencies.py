"""What routes share: the catalogue and the queue, common parameters, and their declarations."""

from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request

from scorefield.errors import InputError
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue


async def _catalogue(request: Request) -> Catalogue:
    catalogue: Catalogue = request.app.state.catalogue
    return catalogue


async def _queue(request: Request) -> JobQueue:
    queue: JobQueue = request.app.state.queue
    return queue


async def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


TheSettings = Annotated[Settings, Depends(_settings)]
TheCatalogue = Annotated[Catalogue, Depends(_catalogue)]
TheQueue = Annotated[JobQueue, Depends(_queue)]

Offset = Annotated[int, Query(ge=0, le=2**31 - 1, description="How many to skip.")]
PageSize = Annotated[int, Query(ge=1, le=1000, description="How many to give at most.")]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeated request with the same key gives the first job."),
]


async def refuse_unknown_parameters(request: Request) -> None:
    """A mistyped query parameter must not pass for its default."""
    known = []
    for parameter in request.scope["route"].dependant.query_params:
        of_a_model = getattr(parameter.field_info.annotation, "model_fields", {})
        known += [field.alias or name for name, field in of_a_model.items()] or [parameter.alias]
    if unknown := [name for name in request.query_params if name not in known]:
        raise InputError(f"{unknown[0]}: unknown query parameter; this route takes {', '.join(known) or 'none'}")


def with_headers(**descriptions: str) -> dict[str, Any]:
    """The OpenAPI declaration of a response's headers, with `_` for `-` in their names."""
    headers = {name.replace("_", "-"): text for name, text in descriptions.items()}
    return {"headers": {name: {"description": text, "schema": {"type": "string"}} for name, text in headers.items()}}
