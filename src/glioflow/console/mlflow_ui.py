"""MLflow's UI on a SQLite registry, behind the token, in a process that exits with the console."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glioflow.serving.access_control import (
    AccessControlMiddleware,
    create_listener,
    get_listener_url,
)
from glioflow.serving.server import create_uvicorn_server
from glioflow.tracking.client import TrackingClient

_MLFLOW_ENVIRONMENT = {
    "MLFLOW_SERVER_ALLOWED_HOSTS": "localhost:*,127.0.0.1:*",
    # glioflow uses neither.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}


@contextmanager
def run_mlflow_ui(tracking: TrackingClient, port: int, token: str, log_path: Path) -> Iterator[str]:
    """Start the UI on loopback and yield its URL, which responds after a few seconds."""
    log_path.parent.mkdir(exist_ok=True)
    with create_listener("127.0.0.1", port, token) as listener, log_path.open("wb") as output:
        url = get_listener_url(listener)
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, tracking.uri, str(listener.fileno())],
            bufsize=0,
            cwd=log_path.parent,
            env=os.environ | _MLFLOW_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with process:  # Leaving the block closes the pipe, and waits.
        assert process.stdin is not None
        process.stdin.write(f"{token}\n".encode())
        yield url


def _main(tracking_uri: str, listener_descriptor: str) -> None:
    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)  # This process leads the group of any child of MLflow's.

    if not (token := sys.stdin.readline().strip()):
        return
    threading.Thread(target=exit_with_parent, daemon=True).start()
    app = AccessControlMiddleware(TrackingClient(tracking_uri).create_ui_app(), token, ("/health",))
    create_uvicorn_server(app).run([socket.socket(fileno=int(listener_descriptor))])


if __name__ == "__main__":
    _main(*sys.argv[1:])
