"""The S3 server in `mlflow/`: authentication, durability, conditional writes and migration."""

import os
import re
import secrets
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path
from threading import Barrier

import httpx
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.programs import find_program, is_url_ready, run_in_background
from tests.support.s3_server import (
    INTERNAL_PORT_COUNT,
    create_s3_client,
    create_server_environment,
    get_client_environment,
    run_s3_server,
)

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
BUCKETS = ("glioflow", "mlflow")
WRITER_COUNT = 6
KEY_COUNT = 12
# Above boto3's multipart threshold of 8 MB.
MULTIPART_SIZE = 9 * 2**20


def read_objects(client):
    """The content of every object, by bucket and key."""
    return {
        (bucket, item["Key"]): client.get_object(Bucket=bucket, Key=item["Key"])["Body"].read()
        for bucket in BUCKETS
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        for item in page.get("Contents", [])
    }


def write_sample_objects(client):
    objects = {
        ("glioflow", "state/index.json"): b"{}",
        ("glioflow", "state/empty"): b"",
        ("glioflow", "brats/case 1+é/t1.nii.gz"): secrets.token_bytes(MULTIPART_SIZE),
        ("mlflow", "1/run/artifacts/model.onnx"): secrets.token_bytes(100_000),
    }
    for (bucket, key), content in objects.items():
        client.upload_fileobj(BytesIO(content), bucket, key)
    return objects


def test_requests_without_valid_credentials_are_refused(s3_environment, bucket):
    bucket_name = bucket.removeprefix("s3://")
    client = create_s3_client(s3_environment)
    client.put_object(Bucket=bucket_name, Key="key", Body=b"original")

    with httpx.Client(base_url=s3_environment["AWS_ENDPOINT_URL"], trust_env=False) as anonymous:
        for method in ("GET", "PUT", "DELETE"):
            for path in (f"/{bucket_name}", f"/{bucket_name}/key"):
                assert anonymous.request(method, path, timeout=60).status_code == 403
    for variable, expected_code in [
        ("AWS_ACCESS_KEY_ID", "InvalidAccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
    ]:
        unauthorized = create_s3_client(s3_environment | {variable: "glioflow"})
        with pytest.raises(ClientError, match=expected_code):
            unauthorized.get_object(Bucket=bucket_name, Key="key")
        with pytest.raises(ClientError, match=expected_code):
            unauthorized.put_object(Bucket=bucket_name, Key="key", Body=b"overwritten")
    assert client.get_object(Bucket=bucket_name, Key="key")["Body"].read() == b"original"


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_the_server_does_not_start_without_credentials(variable, tmp_path):
    environment = create_server_environment(tmp_path) | {variable: ""}
    with pytest.raises(pytest.fail.Exception, match=variable), run_s3_server(environment):
        pass


def test_only_the_s3_port_binds_to_the_published_address(tmp_path):
    environment = create_server_environment(tmp_path) | {"S3_HOST": "127.0.0.2"}
    with run_s3_server(environment) as process:
        addresses = {
            tuple(connection.laddr)
            for child in psutil.Process(process.pid).children()
            for connection in child.net_connections("inet")
            if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
        }
    first_port = int(environment["S3_INTERNAL_PORT"])
    internal = {("127.0.0.1", first_port + offset) for offset in range(INTERNAL_PORT_COUNT)}
    assert addresses == internal | {("127.0.0.2", int(environment["S3_PORT"]))}


def test_objects_survive_sigkill_and_a_replaced_access_key_is_revoked(tmp_path):
    environment = create_server_environment(tmp_path)
    old_client = create_s3_client(get_client_environment(environment))
    with run_s3_server(environment) as process:
        children = psutil.Process(process.pid).children()
        expected = write_sample_objects(old_client)
    assert not psutil.wait_procs(children, timeout=60)[1]

    environment["AWS_ACCESS_KEY_ID"] = secrets.token_hex(10)
    client = create_s3_client(get_client_environment(environment))
    with run_s3_server(environment):
        # A write after the restart must not reuse the storage of an earlier one.
        expected["mlflow", "new"] = secrets.token_bytes(100_000)
        client.put_object(Bucket="mlflow", Key="new", Body=expected["mlflow", "new"])
        assert read_objects(client) == expected
        with pytest.raises(ClientError, match="InvalidAccessKeyId"):
            old_client.list_objects_v2(Bucket="mlflow")


@pytest.mark.parametrize("header", ["IfNoneMatch", "IfMatch"])
def test_exactly_one_concurrent_conditional_put_succeeds(header, s3_environment, bucket):
    # Just after startup, concurrent writes can get status 500 before the condition is evaluated.
    # The legacy mode has no retry quota, which this many threads on one client would exhaust.
    config = Config(retries={"mode": "legacy", "total_max_attempts": 10}, max_pool_connections=100)
    client = create_s3_client(s3_environment, config=config)
    bucket_name = bucket.removeprefix("s3://")

    def try_put(barrier, request):
        barrier.wait(timeout=60)
        try:
            client.put_object(**request)
        except ClientError as error:
            return error.response["Error"]["Code"]
        return "OK"

    def race_writers(key):
        target = {"Bucket": bucket_name, "Key": key}
        value = client.put_object(**target, Body=b"0")["ETag"] if header == "IfMatch" else "*"
        bodies = [f"writer {index}".encode() for index in range(WRITER_COUNT)]
        requests = [target | {header: value, "Body": body} for body in bodies]
        with ThreadPoolExecutor(WRITER_COUNT) as writers:
            codes = list(writers.map(partial(try_put, Barrier(WRITER_COUNT)), requests))
        assert Counter(codes) == {"OK": 1, "PreconditionFailed": WRITER_COUNT - 1}
        assert client.get_object(**target)["Body"].read() == bodies[codes.index("OK")]

    # Writers that contend for a key wait for seconds, so the keys are tested in parallel.
    with ThreadPoolExecutor(KEY_COUNT) as races:
        list(races.map(race_writers, (f"leases/{index}" for index in range(KEY_COUNT))))


def run_changelog_step(comment, client_environment, working_directory):
    """Run the changelog's shell block that starts with `# comment`, on this server's port."""
    [script] = re.findall(rf"```sh\n(# {comment}.*?)```", CHANGELOG.read_text(), re.DOTALL)
    script = script.replace("http://127.0.0.1:9000", client_environment["AWS_ENDPOINT_URL"])
    environment = {
        "PATH": os.pathsep.join([str(Path(find_program("rclone")).parent), os.environ["PATH"]]),
        "HOME": str(working_directory),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": client_environment["AWS_ACCESS_KEY_ID"],
        "AWS_SECRET_ACCESS_KEY": client_environment["AWS_SECRET_ACCESS_KEY"],
    }
    return subprocess.run(
        ["sh", "-c", script], env=environment, cwd=working_directory, capture_output=True, text=True
    )


def test_the_changelog_steps_copy_every_object_from_minio(tmp_path):
    minio_environment = get_client_environment(create_server_environment(tmp_path))
    minio_environment["AWS_ACCESS_KEY_ID"] = "glioflow"
    minio_url = minio_environment["AWS_ENDPOINT_URL"]
    for bucket in BUCKETS:
        (tmp_path / "minio" / bucket).mkdir(parents=True)
    with run_in_background(
        [find_program("minio"), "server", "minio", "--address", minio_url.removeprefix("http://")],
        lambda: is_url_ready(f"{minio_url}/minio/health/cluster"),
        cwd=tmp_path,
        env={
            "HOME": str(tmp_path),
            "MINIO_ROOT_USER": minio_environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": minio_environment["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        },
    ):
        minio_client = create_s3_client(minio_environment)
        expected = write_sample_objects(minio_client)
        result = run_changelog_step("Export", minio_environment, tmp_path)
        assert result.returncode == 0, result.stderr
        assert read_objects(minio_client) == expected

    server_environment = create_server_environment(tmp_path / "seaweedfs")
    client_environment = get_client_environment(server_environment)
    client = create_s3_client(client_environment)
    with run_s3_server(server_environment):
        result = run_changelog_step("Import", client_environment, tmp_path)
        assert result.returncode == 0, result.stderr
        assert read_objects(client) == expected

        # A repeated import reports an object that has changed since, and does not overwrite it.
        expected["glioflow", "state/index.json"] = b"[]"
        client.put_object(Bucket="glioflow", Key="state/index.json", Body=b"[]")
        result = run_changelog_step("Import", client_environment, tmp_path)
        assert result.returncode != 0
        assert "state/index.json" in result.stderr
        assert read_objects(client) == expected
