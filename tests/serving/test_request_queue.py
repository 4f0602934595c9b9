import gc
import socket
import tempfile
import tracemalloc
from contextlib import ExitStack, contextmanager

import pytest

from glioflow.imaging.io.nifti import encode_nifti
from glioflow.imaging.phantoms import make_phantom
from tests.support.endpoints import FILES, open_server_client
from tests.support.programs import wait_until

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=x"}
PART_HEADER = b'--x\r\nContent-Disposition: form-data; name="t1"; filename="t1.nii"\r\n\r\n'


@contextmanager
def open_partial_upload(client, framing="Content-Length: 1000", body_prefix=PART_HEADER):
    """Yield a connection that has sent the headers and `body_prefix`, and sends no more."""
    with socket.create_connection((client.base_url.host, client.base_url.port), 120) as connection:
        content_type = FORM_HEADERS["Content-Type"]
        head = f"POST /segment HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}"
        connection.sendall(f"{head}\r\n{framing}\r\n\r\n".encode() + body_prefix)
        yield connection


def wait_for_queue_length(client, count):
    return wait_until(lambda: f"glioflow_queue {count}.0" in client.get("/metrics").text)


@pytest.mark.parametrize(
    ("settings", "request_count", "size"),
    [({"queue": 2}, 2, 1000), ({"max_upload_mb": 1}, 3, 1 << 20)],
)
def test_full_queue_returns_429_and_recovers(repository, settings, request_count, size):
    with open_server_client(repository, **settings) as client:
        with ExitStack() as uploads:
            for _ in range(request_count):
                uploads.enter_context(open_partial_upload(client, f"Content-Length: {size}"))
            wait_for_queue_length(client, request_count)
            response = client.post("/segment", files=FILES)
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
            assert client.get("/v2/health/ready").is_success
        wait_for_queue_length(client, 0)
        assert client.post("/segment", files=FILES).is_success


def test_oversized_upload_is_rejected_before_completion(repository):
    chunk = PART_HEADER + bytes(1 << 20)
    chunked = f"{len(chunk):x}\r\n".encode() + chunk
    with open_server_client(repository, max_upload_mb=1) as client:
        with open_partial_upload(client, f"Content-Length: {1 << 40}") as declared:
            assert declared.recv(12) == b"HTTP/1.1 413"
        with open_partial_upload(client, "Transfer-Encoding: chunked", chunked) as undeclared:
            assert undeclared.recv(12) == b"HTTP/1.1 413"
        response = client.post("/v2/models/unet/infer", content=bytes(3 << 20))
        assert "limit of 1 MiB" in response.json()["error"]


def test_upload_timeout_releases_queue_slot(repository):
    with (
        open_server_client(repository, upload_seconds=0.1) as client,
        open_partial_upload(client) as stalled,
    ):
        assert stalled.recv(12) == b"HTTP/1.1 408"
        wait_for_queue_length(client, 0)


def test_content_encoding_is_rejected(client):
    response = client.post("/segment", files=FILES, headers={"Content-Encoding": "gzip"})
    assert response.status_code == 415


@pytest.mark.parametrize("outcome", [200, 400, "tensors"])
def test_scans_are_not_written_to_disk_or_retained_after_request(client, monkeypatch, outcome):
    scans = make_phantom(0, shape=(96, 96, 64)).scans
    files = {name: ("blob", encode_nifti(scan, gzipped=False)) for name, scan in scans.items()}
    if outcome == 400:
        files["flair"] = files["t2"]
    path = "/v2/models/unet/infer" if outcome == "tensors" else "/segment"
    request = client.build_request("POST", path, files=files)
    request.read()
    monkeypatch.delattr(tempfile, "TemporaryFile")
    client.send(request)
    # With the garbage collector disabled, scans retained by a reference cycle are counted too.
    gc.disable()
    tracemalloc.start()
    try:
        assert client.send(request).status_code == (200 if outcome == 200 else 400)
        assert tracemalloc.get_traced_memory()[1] > 4 * len(files["t1"][1])
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < len(files["t1"][1]) / 3, 10)
    finally:
        tracemalloc.stop()
        gc.enable()
