"""Startup and shutdown of the inference server, in the foreground or on a background thread."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from glioflow.inference.bundle import MANIFEST_FILENAME
from glioflow.models import MODELS
from glioflow.progress import log_message
from glioflow.registry.resolution import resolve_model
from glioflow.serving.access_control import create_listener, get_listener_url, read_token
from glioflow.serving.app import create_app
from glioflow.serving.connections import TimeoutProtocol, get_connection_limit
from glioflow.serving.model_repository import LoadedModel, ModelRepository
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.serving.settings import ServingSettings
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient

_SHUTDOWN_TIMEOUT_SECONDS = 20


def create_repository(
    model: str | None, tracking: TrackingClient, store: ArtifactStore
) -> ModelRepository:
    """Return the repository for `model`.

    None tracks every champion, and a model name tracks its champion. `NAME/VERSION` or a bundle
    path serves that model and never reloads.
    """
    if model is None or (model in MODELS and not Path(model, MANIFEST_FILENAME).is_file()):
        return RegistryModelRepository(tracking, store, model_name=model)
    resolved = resolve_model(model, tracking, store)
    loaded_model = LoadedModel.from_bundle(resolved.bundle_path, resolved.name, resolved.version)
    log_message(f"Serving {loaded_model.name}/{loaded_model.version}.")
    return ModelRepository(loaded_model)


def run_server(
    repository: ModelRepository, settings: ServingSettings, host: str, port: int
) -> None:
    """Serve until interrupted, then finish the in-flight requests."""
    token = read_token()
    with (
        create_listener(host, port, token) as listener,
        _open_server(repository, settings, token) as server,
    ):
        if not repository.models:
            log_message("No model is loaded. A champion will be served as soon as there is one.")
        log_message(f"Listening on {get_listener_url(listener)}. For research, not for diagnosis.")
        server.run([listener])


@contextmanager
def run_background_server(
    repository: ModelRepository, settings: ServingSettings, token: str | None = None, port: int = 0
) -> Iterator[str]:
    """Serve on a background thread on loopback `port` (0: any free port), and yield the URL."""
    with (
        create_listener("127.0.0.1", port, token) as listener,
        _open_server(repository, settings, token) as server,
    ):
        url = get_listener_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def create_uvicorn_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for `app` with timeouts, graceful shutdown and no access log."""
    # python_multipart warns about each malformed form, which the response already reports.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            http=TimeoutProtocol,
            # asyncio accepts this many connections at a time, before any of them can be evicted.
            backlog=get_connection_limit() // 2,
            # Above the idle timeout of most clients and proxies, so that they disconnect first.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
    )


@contextmanager
def _open_server(
    repository: ModelRepository, settings: ServingSettings, token: str | None
) -> Iterator[uvicorn.Server]:
    """Load the models and yield a server. Poll for new champions until the block exits."""
    stop_event = threading.Event()

    def poll_registry() -> None:
        last_message = None
        while not stop_event.wait(settings.poll_seconds):
            try:
                repository.refresh_models()
                last_message = None
            except Exception as error:  # If this thread died, polling would stop silently.
                if last_message != (last_message := f"Cannot refresh the champions: {error}"):
                    log_message(last_message)

    repository.refresh_models()
    polling_thread = threading.Thread(target=poll_registry, daemon=True)
    polling_thread.start()
    try:
        yield create_uvicorn_server(create_app(repository, settings, token))
    finally:
        stop_event.set()
        polling_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
