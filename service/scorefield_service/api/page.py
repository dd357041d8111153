"""The web page at `/` and the API reference at `/docs`. Their files show no data, and need no other host."""

from pathlib import Path
from typing import Literal

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from scorefield_service.api.guard import PAGE_FILES

_FOLDER = Path(__file__).parents[1] / "web"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    # The address may hold the token, which these two keep out of other requests and out of caches.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class _Files(StaticFiles):
    """Browsers must ask whether their copies are current, or they would mix the modules of two versions."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def serve_page(app: FastAPI, access: Literal["open", "token", "own token"]) -> None:
    page, reference = ((_FOLDER / name).read_text(encoding="utf-8") for name in ("index.html", "reference.html"))
    page = page.replace('data-access="open"', f'data-access="{access}"')

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers=_HEADERS)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(reference, headers=_HEADERS)

    app.mount(f"{PAGE_FILES}/swagger", _Files(packages=[("fastapi_offline", "static")]))
    app.mount(PAGE_FILES, _Files(directory=_FOLDER))
