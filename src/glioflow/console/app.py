"""The console's FastAPI application: routes, access control and error handling."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glioflow.console.context import ConsoleContext
from glioflow.console.rendering import render_page
from glioflow.console.routes import data, models, overview, runs, schedule, segment, viewer
from glioflow.errors import GlioflowError, LimitError
from glioflow.redaction import redact_credentials
from glioflow.registry.catalog import ModelNotFoundError
from glioflow.serving.access_control import AccessControlMiddleware, build_sign_in_url
from glioflow.tracking.uri import RegistryUnreachableError

HEALTH_PATH = "/healthz"
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_STATUS_BY_ERROR = {
    ModelNotFoundError: 404,
    LimitError: 413,
    RegistryUnreachableError: 503,
    GlioflowError: 400,
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # With no-referrer a form's Origin is null, and access control would reject the request.
    "Referrer-Policy": "same-origin",
    # Patient images must not enter the browser's cache.
    "Cache-Control": "no-store",
}


def create_app(context: ConsoleContext, token: str | None) -> FastAPI:
    error_classes = [GlioflowError, HTTPException, RequestValidationError]
    app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(error_classes, _handle_error))
    app.state.context = context
    for module in (overview, runs, data, models, viewer, segment, schedule):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))

    @app.get(HEALTH_PATH)
    async def get_health() -> dict[str, bool]:
        return {"live": True}

    @app.get("/favicon.ico")
    async def get_icon() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "icon.svg")

    @app.get("/mlflow")
    async def redirect_to_mlflow() -> Response:
        """Sign in to MLflow's UI. A browser keeps the link's fragment across redirects."""
        if not (context.mlflow_url and context.mlflow_token):
            raise HTTPException(404, "This console has not started MLflow's UI.")
        return RedirectResponse(build_sign_in_url(context.mlflow_url, context.mlflow_token), 303)

    app.add_middleware(AccessControlMiddleware, token=token, public_paths=(HEALTH_PATH,))
    app.add_middleware(_SecurityHeadersMiddleware)
    return app


async def _handle_error(request: Request, error: Any) -> Response:
    """Render `error` as a page, or as JSON for a request from the console's script."""
    headers = {}
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        status, message = 404, "The URL has an invalid parameter."
    else:
        status = next(
            status
            for error_class, status in _STATUS_BY_ERROR.items()
            if isinstance(error, error_class)
        )
        message = redact_credentials(str(error)).encode(errors="replace").decode()
    if "text/html" in request.headers.get("accept", ""):
        return render_page(request, "error.html", status, message=message, missing=status == 404)
    return JSONResponse({"error": message}, status, headers)


@dataclass(frozen=True)
class _SecurityHeadersMiddleware:
    """Adds the security headers that a response has not set itself."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await self.app(scope, receive, send_with_headers)
