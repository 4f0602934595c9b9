"""Access control for glioflow's servers: loopback clients only, or token authentication."""

import base64
import hmac
import ipaddress
import os
import secrets
import socket
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from glioflow.errors import InputError

TOKEN_VARIABLE = "GLIOFLOW_TOKEN"


def read_token() -> str | None:
    """Return `$GLIOFLOW_TOKEN` or None. There is no flag: other users can read command lines."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"${TOKEN_VARIABLE} must be printable ASCII. Try `openssl rand -hex 24`.")
    return token or None


def create_listener(host: str, port: int, token: str | None) -> socket.socket:
    """Return a listening socket. A `host` other than loopback requires a `token`."""
    if token is None and not _is_loopback(host):
        raise InputError(
            f"Host {host!r} is not a loopback address, so a token is required. "
            f"Set ${TOKEN_VARIABLE}, for instance to the output of `openssl rand -hex 24`."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from error
    # Inherited by connections. Without it, each short response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class AccessControlMiddleware:
    """ASGI middleware that rejects unauthenticated, DNS-rebinding and cross-site requests."""

    app: ASGIApp
    token: str | None
    public_paths: Collection[str] = ()
    """Paths that do not require the token."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None if scope["type"] == "lifespan" else self._check_request(scope)
        await (response or self.app)(scope, receive, send)

    def _check_request(self, scope: Scope) -> Response | None:
        """Return the response to send instead of the application's, if any."""
        request = Request(scope)
        headers, is_read = request.headers, request.method in ("GET", "HEAD")
        if self.token is None:
            # After DNS rebinding, the Host header still has the attacker's domain.
            if not _is_loopback(_parse_hostname(headers)):
                message = (
                    f"Expected Host localhost or 127.0.0.1. For other hosts, set ${TOKEN_VARIABLE}."
                )
                return JSONResponse({"error": message}, 403)
        elif is_read and _is_equal(request.query_params.get("token", ""), self.token):
            return _create_sign_in_response(request, self.token)
        elif scope["path"] not in self.public_paths and not _is_authenticated(request, self.token):
            message = (
                "Missing or invalid token. Send `Authorization: Bearer TOKEN`. In a browser, open "
                "the link that `glioflow ui` printed, or enter the token as the password."
            )
            # Chromium shows no password prompt if the same header also offers Bearer.
            return JSONResponse(
                {"error": message}, 401, {"WWW-Authenticate": 'Basic realm="glioflow"'}
            )
        # A script's read has an Origin. MLflow's CORS policy allows it from any loopback port.
        if (not is_read or "origin" in headers) and _is_cross_origin(headers):
            return JSONResponse({"error": "Cross-origin requests are not allowed."}, 403)
        return None


def build_sign_in_url(url: str, token: str) -> str:
    """Return a link to the server at `url` that exchanges `token` for a cookie."""
    return f"{url}/?{urlencode({'token': token})}"


def _create_sign_in_response(request: Request, token: str) -> Response:
    """Set the session cookie, and redirect to the same URL without the token."""
    query = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
    # A location that starts with two slashes would name another host.
    location = "/" + quote(request.scope["path"].lstrip("/")) + (f"?{query}" if query else "")
    response = RedirectResponse(location, 303, {"Cache-Control": "no-store"})
    response.set_cookie(
        _get_cookie_name(request),
        _derive_cookie_value(token),
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https",
    )
    return response


def _is_authenticated(request: Request, token: str) -> bool:
    cookie = request.cookies.get(_get_cookie_name(request), "")
    return _is_equal(cookie, _derive_cookie_value(token)) or secrets.compare_digest(
        _parse_token(request.headers), token.encode()
    )


def _get_cookie_name(request: Request) -> str:
    """Return a name with the port that the browser uses: all ports of a host share its cookies."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"glioflow-{port}" if port.isdecimal() else "glioflow"


def _derive_cookie_value(token: str) -> str:
    return hmac.digest(token.encode(), b"session cookie", "sha256").hex()


def _is_equal(received: str, expected: str) -> bool:
    return secrets.compare_digest(received.encode(), expected.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parse_hostname(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _parse_token(headers: Headers) -> bytes:
    """Return the Bearer token, or the Basic password, which is all that a browser prompts for."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    try:
        return (
            base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
        )
    except ValueError:
        return b""


def _is_cross_origin(headers: Headers) -> bool:
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
