"""Access control: the Host header, the per-launch token and the response headers."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ALLOWED_HOSTS = ("127.0.0.1", "localhost", "[::1]")
"""With any port, because an SSH tunnel may listen on a different one. Other names could be DNS rebinding."""

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_INVALID_TOKEN_MESSAGE = "The access token is missing or out of date. Open the full URL that `yolodata view` printed."


class TokenMiddleware:
    """Requires `token` in the X-Token header or, for GET requests such as those of <img>, in the query string.

    A cookie is not used, because browsers send it to every port of the host.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        query_token = connection.query_params.get("token", "") if scope.get("method") == "GET" else ""
        is_valid = secrets.compare_digest(connection.headers.get("x-token", query_token).encode(), self._token)
        app = self._app if is_valid else PlainTextResponse(_INVALID_TOKEN_MESSAGE, 401)
        await app(scope, receive, send)


class ResponseHeadersMiddleware:
    """Restricts the page to its own origin, and makes browsers revalidate responses with no Cache-Control header."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        await self._app(scope, receive, send_with_headers)
