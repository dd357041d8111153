"""The web page at `/`. Its files show no data, which it asks for like any other client."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from scorefield_service.api.guard import PAGE_FILES

_FOLDER = Path(__file__).parents[1] / "web"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def serve_page(app: FastAPI, needs_token: bool) -> None:
    page = (_FOLDER / "index.html").read_text(encoding="utf-8")
    page = page.replace('data-access="open"', 'data-access="token"') if needs_token else page

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers=_HEADERS)

    app.mount(PAGE_FILES, StaticFiles(directory=_FOLDER))
