"""A real MLflow server on PostgreSQL and S3, started as the deployment in `mlflow/` starts it."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from glioflow.tracking.client import TrackingClient
from tests.support.programs import find_free_port, find_program, is_url_ready, run_in_background

DEPLOYMENT = Path(__file__).parents[2] / "mlflow"


@pytest.fixture(scope="session")
def postgres():
    """The `PG*` environment variables of a temporary PostgreSQL server."""
    initdb = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve()
    port, password = str(find_free_port()), secrets.token_hex(12)
    # PostgreSQL refuses to run as root, and other users cannot access pytest's directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(password)
        if user:
            for path in (directory, Path(directory, "password")):
                shutil.chown(path, user)
        options = ["--username=mlflow", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        subprocess.run(
            [initdb, "data", *options, "--encoding=UTF8", "--no-locale"],
            cwd=directory,
            user=user,
            check=True,
            capture_output=True,
        )
        listen_options = ["-h", "127.0.0.1", "-p", port]
        with run_in_background(
            [initdb.with_name("postgres"), "-D", "data", "-F", "-k", "", *listen_options],
            lambda: subprocess.call([initdb.with_name("pg_isready"), "-q", *listen_options]) == 0,
            cwd=directory,
            user=user,
        ) as server:
            yield {
                "PGHOST": "127.0.0.1",
                "PGPORT": port,
                "PGUSER": "mlflow",
                "PGPASSWORD": password,
                "PGDATABASE": "postgres",
            }
            # Its workers leave the process group, so the server must terminate them itself.
            server.send_signal(signal.SIGQUIT)
            server.wait()


@pytest.fixture(scope="session")
def mlflow_server(postgres, s3_environment, tmp_path_factory):
    """The server's URL. Its clients need no S3 credentials."""
    port = find_free_port()
    server_environment = {
        "ARTIFACTS": "s3://mlflow",
        "MLFLOW_HOST": "127.0.0.1",
        "MLFLOW_PORT": str(port),
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    with run_in_background(
        ["sh", DEPLOYMENT / "start.sh"],
        lambda: is_url_ready(f"http://127.0.0.1:{port}/health"),
        env=os.environ | postgres | s3_environment | server_environment,
        cwd=tmp_path_factory.mktemp("mlflow"),
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def server_uri(mlflow_server):
    """The server's URL, with no model registered."""
    with TrackingClient(mlflow_server).open_client() as client:
        for model in client.search_registered_models():
            client.delete_registered_model(model.name)
    return mlflow_server
