"""The application."""

from anyio import CapacityLimiter
from fastapi import Depends, FastAPI

from scorefield.version import __version__
from scorefield_service.api import ensembles, jobs, models, operations
from scorefield_service.api.dependencies import refuse_unknown_parameters
from scorefield_service.api.guard import PUBLIC_PATHS, BodyLimit, Guard
from scorefield_service.api.metrics import RequestMetrics, create_registry
from scorefield_service.api.page import serve_page
from scorefield_service.api.problems import PROBLEM_RESPONSES, answer_errors_with_problems
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.own_token import keep_token
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue

_STREAM_THREADS = 2
"""Streams share a few threads of their own, so that however many there are, other requests do not queue behind them."""
_UPLOAD_THREADS = 4
"""Uploaded files are checked on at most this many threads, so that they hold up no other request."""


def create_app(settings: Settings, *, make_token: bool = False) -> FastAPI:
    """Open the data folder, and route requests to it. With `make_token`, its own token serves if none is given."""
    app = FastAPI(
        title="scorefield",
        version=__version__,
        summary="Lattice φ⁴ theory by HMC and by data-free diffusion, with honest errors.",
        responses=PROBLEM_RESPONSES,
        docs_url=None,
        redoc_url=None,
    )
    app.state.settings = settings
    app.state.catalogue = Catalogue(settings)
    app.state.queue = JobQueue(app.state.catalogue, settings)
    app.state.metrics = create_registry(app.state.catalogue, settings.worker_timeout)
    app.state.stream_threads = CapacityLimiter(_STREAM_THREADS)
    app.state.upload_threads = CapacityLimiter(_UPLOAD_THREADS)
    app.state.export_processes = CapacityLimiter(1)
    token = settings.api_token.get_secret_value() if settings.api_token else None
    app.state.own_token = None
    if make_token and not token:
        with app.state.catalogue.database.exclusive():  # two servers that start together must agree
            token = app.state.own_token = keep_token(app.state.catalogue.folder)
    app.add_middleware(BodyLimit, settings)
    app.add_middleware(Guard, token, is_own=bool(app.state.own_token))
    app.add_middleware(RequestMetrics, app.state.metrics)
    answer_errors_with_problems(app)
    for resource in (jobs, models, ensembles):
        app.include_router(resource.router, dependencies=[Depends(refuse_unknown_parameters)])
    app.include_router(operations.router)
    serve_page(app, "own token" if app.state.own_token else "token" if token else "open")
    if token:
        _declare_token(app)
    return app


def _declare_token(app: FastAPI) -> None:
    """`Guard` works outside the routes, so FastAPI does not know of it."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].keys() - PUBLIC_PATHS:
        for operation in document["paths"][path].values():
            operation["security"] = [{"token": []}]
