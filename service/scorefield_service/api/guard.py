"""The service has no accounts, so it must not be driven by whatever web page its user has open."""

import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from scorefield_service.api.problems import problem

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class LocalOnly:
    """Refuses a Host that is not loopback, as DNS rebinding sends, and an Origin other than the service's own."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            if not _LOOPBACK.fullmatch(host):
                answer = problem(403, "this service answers only as localhost or 127.0.0.1")
            elif headers.get("origin", f"http://{host}") != f"http://{host}":
                answer = problem(403, "this service does not answer web pages from another origin")
        await answer(scope, receive, send)
