"""Who may ask. Without a token that is only this machine's programs, and never a web page from elsewhere."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from probbandit.server.protocol import failure


def is_loopback(host: str | None) -> bool:
    """No other name is looked up, since its owner could point it anywhere."""
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            return failure(path, 403, "Web pages on other origins may not call this server.")
        if self._token is None:
            # A page whose own name has been pointed at this machine would count as the same origin.
            if not is_loopback(_name_in(host)):
                return failure(
                    path, 403, "Without a token, the server answers only as localhost or 127.0.0.1."
                )
        elif path != "/health" and not hmac.compare_digest(_token_in(headers), self._token.encode()):
            refusal = failure(path, 401, 'Send the server\'s token, as in "Authorization: Bearer TOKEN".')
            refusal.headers["WWW-Authenticate"] = 'Basic realm="probbandit", charset="UTF-8"'
            return refusal
        return None


def _name_in(host: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname
    return None


def _token_in(headers: Headers) -> bytes:
    """In either way that OFREP allows, or as the password that a browser asks for."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return (given if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode("latin-1")
