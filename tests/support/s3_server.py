"""A real S3 server, started by the script that the image in `mlflow/` runs."""

import os
import secrets
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.programs import find_free_port, find_program, is_url_ready, run_in_background

START_SCRIPT = Path(__file__).parents[2] / "mlflow" / "start-s3.sh"
INTERNAL_PORT_COUNT = 8


def find_free_port_range():
    """The first of `INTERNAL_PORT_COUNT` free ports, below the kernel's ephemeral range."""
    while True:
        first_port = 20000 + INTERNAL_PORT_COUNT * secrets.randbelow(1500)
        with suppress(OSError), ExitStack() as listeners:
            for port in range(first_port, first_port + INTERNAL_PORT_COUNT):
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
            return first_port


def create_server_environment(data_directory):
    """The variables for `START_SCRIPT`, with free ports and random credentials."""
    program_directories = [str(Path(find_program(name)).parent) for name in ("weed", "socat")]
    return {
        "PATH": os.pathsep.join([*program_directories, os.environ["PATH"]]),
        "HOME": str(data_directory),
        "S3_DATA_DIRECTORY": str(data_directory),
        "S3_HOST": "127.0.0.1",
        "S3_PORT": str(find_free_port()),
        "S3_INTERNAL_PORT": str(find_free_port_range()),
        "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
    }


def get_client_environment(server_environment):
    return {
        "AWS_ENDPOINT_URL": "http://{S3_HOST}:{S3_PORT}".format_map(server_environment),
        "AWS_ACCESS_KEY_ID": server_environment["AWS_ACCESS_KEY_ID"],
        "AWS_SECRET_ACCESS_KEY": server_environment["AWS_SECRET_ACCESS_KEY"],
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@contextmanager
def run_s3_server(server_environment):
    """Yield the script's process. On exit, its process group receives SIGKILL."""
    health_url = get_client_environment(server_environment)["AWS_ENDPOINT_URL"] + "/healthz"
    with run_in_background(
        [START_SCRIPT], lambda: is_url_ready(health_url), env=server_environment
    ) as process:
        yield process


def create_s3_client(client_environment, **options):
    import boto3

    return boto3.Session().client(
        "s3",
        endpoint_url=client_environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=client_environment["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=client_environment["AWS_SECRET_ACCESS_KEY"],
        region_name=client_environment["AWS_DEFAULT_REGION"],
        **options,
    )


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    """The `AWS_*` variables for a server that has the buckets `glioflow` and `mlflow`."""
    server_environment = create_server_environment(tmp_path_factory.mktemp("s3"))
    with run_s3_server(server_environment):
        yield get_client_environment(server_environment)


@pytest.fixture
def bucket(s3_environment, monkeypatch):
    """`s3://NAME` of an empty bucket, with `s3_environment` set in `os.environ`."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    bucket_name = f"test-{secrets.token_hex(6)}"
    create_s3_client(s3_environment).create_bucket(Bucket=bucket_name)
    return f"s3://{bucket_name}"
