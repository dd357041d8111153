"""What is refused before a request reaches its route: strangers, and bodies past their limit."""

import re
import secrets

from fastapi import HTTPException, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scorefield_service.api.problems import problem
from scorefield_service.settings import Settings

PUBLIC_PATHS = ("/", "/docs", "/openapi.json", "/healthz", "/readyz")
"""These need no token, nor do the files of the web page. They show no data and change nothing."""
PAGE_FILES = "/web"
_UPLOAD_PATHS = ("/v1/models", "/v1/ensembles")
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """With a token, only its bearers are answered. Without one, only programs on this machine, and no other site."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._token = app, settings.api_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            known = secrets.compare_digest(given.strip().encode(), self._token.get_secret_value().encode())
            if path in PUBLIC_PATHS or path.startswith(f"{PAGE_FILES}/") or (known and scheme.lower() == "bearer"):
                return None
            cause = "the token is wrong" if given else "send the header Authorization: Bearer TOKEN"
            return problem(401, f"{cause} (SCOREFIELD_API_TOKEN)", {"WWW-Authenticate": "Bearer"})
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):  # as after DNS rebinding
            return problem(403, "without a token, this service answers only as localhost or 127.0.0.1")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return problem(403, "this service does not answer web pages from another origin")
        return None


class BodyLimit:
    """Refuses by the declared length before reading a byte, and counts a body that declares none."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        setting = "max_upload_size" if scope["path"].rstrip("/") in _UPLOAD_PATHS else "max_body_size"
        limit, received = getattr(self._settings, setting), 0
        cause = f"the body is past the limit of {limit:,} bytes (SCOREFIELD_{setting.upper()})"

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, cause)
            return message

        too_long = int(Headers(scope=scope).get("content-length", 0)) > limit
        return await (problem(413, cause) if too_long else self._app)(scope, receive_counted, send)
