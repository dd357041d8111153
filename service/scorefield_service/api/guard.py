"""What is refused before a request reaches its route: strangers, and bodies past their limit."""

import re
import secrets

from fastapi import HTTPException, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scorefield_service import own_token
from scorefield_service.api.problems import problem
from scorefield_service.settings import Settings

PUBLIC_PATHS = ("/", "/docs", "/openapi.json", "/healthz", "/readyz")
"""These need no token, nor do the files of the web page. They show no data and change nothing."""
PAGE_FILES = "/web"
_UPLOAD_PATHS = ("/v1/models", "/v1/ensembles")
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """With a token, only its bearers are answered. Without one, only programs on this machine, and no other site."""

    def __init__(self, app: ASGIApp, token: str | None, is_own: bool) -> None:
        """Only a token that the server has made is proved on request. A user's might be guessed from the proof."""
        self._app, self._own, self._start = app, token if is_own else None, secrets.token_hex()
        self._accepted = [token] if token else []
        if self._own:
            self._accepted.append(own_token.key(self._own, self._start))
        self._source = f"the file {own_token.TOKEN_FILE} in the data folder" if is_own else "SCOREFIELD_API_TOKEN"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            answer = self._proof(scope["server"], headers) or self._refusal(scope["path"], headers)
        await (answer or self._app)(scope, receive, send)

    def _proof(self, address: own_token.Address, headers: Headers) -> Response | None:
        if not self._own or not (challenge := headers.get(own_token.CHALLENGE_HEADER)):
            return None
        proof = own_token.proof(self._own, challenge, address)
        return Response(status_code=204, headers={own_token.PROOF_HEADER: proof, own_token.START_HEADER: self._start})

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self._accepted:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            known = any(secrets.compare_digest(given.strip().encode(), each.encode()) for each in self._accepted)
            if path in PUBLIC_PATHS or path.startswith(f"{PAGE_FILES}/") or (known and scheme.lower() == "bearer"):
                return None
            cause = "the token is wrong" if given else "send the header Authorization: Bearer TOKEN"
            return problem(401, f"{cause} (it is in {self._source})", {"WWW-Authenticate": "Bearer"})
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
