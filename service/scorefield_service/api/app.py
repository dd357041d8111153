"""The application."""

from fastapi import Depends, FastAPI
from fastapi.responses import RedirectResponse

from scorefield.version import __version__
from scorefield_service.api import ensembles, jobs, models
from scorefield_service.api.dependencies import refuse_unknown_parameters
from scorefield_service.api.guard import LocalOnly
from scorefield_service.api.problems import PROBLEM_RESPONSES, answer_errors_with_problems
from scorefield_service.jobs.queue import JobQueue
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue


def create_app(settings: Settings) -> FastAPI:
    """Open the data folder, and route requests to it."""
    app = FastAPI(
        title="scorefield",
        version=__version__,
        summary="Lattice φ⁴ theory by HMC and by data-free diffusion, with honest errors.",
        responses=PROBLEM_RESPONSES,
        redoc_url=None,
    )
    app.state.catalogue = Catalogue(settings)
    app.state.queue = JobQueue(app.state.catalogue)
    app.add_middleware(LocalOnly)
    answer_errors_with_problems(app)
    for resource in (jobs, models, ensembles):
        app.include_router(resource.router, dependencies=[Depends(refuse_unknown_parameters)])

    @app.get("/healthz", tags=["Service"])
    async def health() -> dict[str, str]:
        return {"status": "ok", "version": __version__}

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("/docs")

    return app
