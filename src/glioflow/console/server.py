"""Starting the console with the endpoint, the scheduler and MLflow's UI."""

import secrets
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from glioflow.console.app import create_app
from glioflow.console.context import ConsoleContext
from glioflow.console.mlflow_ui import run_mlflow_ui
from glioflow.errors import InputError
from glioflow.orchestration.execution.launcher import validate_run_target
from glioflow.orchestration.scheduling.scheduler import run_scheduler
from glioflow.progress import log_message
from glioflow.redaction import redact_url
from glioflow.serving.access_control import (
    TOKEN_VARIABLE,
    build_sign_in_url,
    create_listener,
    get_listener_url,
    read_token,
)
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.serving.request_queue import RequestQueue
from glioflow.serving.server import create_uvicorn_server, run_background_server
from glioflow.workspace import Workspace


def serve_console(
    workspace: Workspace,
    host: str,
    port: int,
    *,
    endpoint_port: int,
    mlflow_port: int,
    kubeflow_url: str | None,
    console_only: bool,
) -> None:
    """Serve until interrupted. Runs are separate processes, and continue afterwards."""
    configured_token, settings = read_token(), workspace.load_settings()
    token = configured_token or secrets.token_hex(24)
    context = ConsoleContext(
        workspace,
        RequestQueue(settings.serving),
        kubeflow_url=validate_run_target(kubeflow_url, {})[0],
    )
    tracking = settings.tracking
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(create_listener(host, port, configured_token))
        if not console_only:
            repository = RegistryModelRepository(tracking, settings.state)
            run_endpoint = partial(
                run_background_server, repository, settings.serving, configured_token
            )
            try:
                url = stack.enter_context(run_endpoint(endpoint_port))
            except InputError:
                log_message(f"Port {endpoint_port} is in use, so the endpoint uses a free port.")
                url = stack.enter_context(run_endpoint(0))
            context = replace(context, model_repository=repository, endpoint_url=url)
        if not tracking.sqlite_path:
            context = replace(context, mlflow_url=redact_url(tracking.uri).rstrip("/"))
        elif not console_only:
            mlflow_server = run_mlflow_ui(
                tracking, mlflow_port, token, workspace.directory / "runs" / "mlflow.log"
            )
            url = stack.enter_context(mlflow_server)
            context = replace(context, mlflow_url=url, mlflow_token=token)
        stack.enter_context(run_scheduler(workspace))

        urls = {
            "Console": get_listener_url(listener),
            "Endpoint": context.endpoint_url,
            "MLflow": context.mlflow_url,
        }
        # A configured token is never printed: it is long-lived, and logs are collected.
        if not configured_token:
            for name in ("Console", "MLflow") if context.mlflow_token else ("Console",):
                urls[name] = build_sign_in_url(str(urls[name]), token)
        lines = (f"{name:10}{url}" for name, url in urls.items() if url)
        print("\n".join(lines), file=sys.__stderr__)  # sys.stderr would redact the token.
        if configured_token:
            log_message(f"Sign in with any name, and ${TOKEN_VARIABLE} as the password.")
        log_message(
            "Ctrl-C stops these and the schedule; runs continue. For research, not for diagnosis."
        )
        create_uvicorn_server(create_app(context, token)).run([listener])
