"""The real server under a 1 GiB limit, where exceeding the limit makes an allocation fail."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.grid import Grid
from glioflow.imaging.volume import Volume
from glioflow.inference.segmenter import Segmenter
from glioflow.serving.inference_protocol import JSON_LENGTH_HEADER
from tests.support.endpoints import (
    CASE,
    FILES,
    decode_mask,
    encode_blank_files,
    encode_form_files,
    make_full_size_case,
    run_limited_server,
)

INFER_PATH = "/v2/models/unet/infer"


@pytest.fixture(scope="module", params=["--as", "--data"])
def server(bundle, request):
    with run_limited_server(bundle, f"{request.param}={1 << 30}") as process_and_client:
        yield process_and_client


@pytest.fixture
def limited_client(server):
    """A client of the limited server, which must release each test's memory and keep working."""
    process, client = server
    yield client
    assert client.post("/segment", files=FILES).is_success
    assert psutil.Process(process.pid).memory_info().rss < 300 << 20


def build_tensor_request(case, dtype, datatype):
    arrays = {name: (datatype, scan.voxels.astype(dtype)) for name, scan in case.scans.items()}
    arrays["affine"] = ("FP64", case.grid.affine)
    inputs = [
        {
            "name": name,
            "datatype": datatype,
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, (datatype, array) in arrays.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"synthetic": True}}).encode()
    content = b"".join([header, *(array.tobytes() for _, array in arrays.values())])
    return {"content": content, "headers": {JSON_LENGTH_HEADER: str(len(header))}}


def assert_not_admitted(response):
    assert response.status_code == 413, response.text
    assert "needs about" in response.json()["error"]


def test_largest_admitted_brain_is_segmented_and_larger_ones_are_rejected(limited_client):
    """One non-zero voxel in a corner enlarges the bounding box that the network processes."""
    statuses = []
    for length in (300, *range(230, 150, -10)):
        padding = [(0, length - size) for size in CASE.grid.shape]
        scans = {name: np.pad(scan.voxels, padding) for name, scan in CASE.scans.items()}
        scans["t1"][-1, -1, -1] = 1
        grid = Grid(scans["t1"].shape, CASE.grid.affine)
        case = replace(
            CASE, scans={name: Volume(scans[name], grid, synthetic=True) for name in MODALITIES}
        )
        response = limited_client.post("/segment", files=encode_form_files(case))
        statuses.append(response.status_code)
        if response.is_success:
            break
        assert_not_admitted(response)
    assert statuses[0] == 413
    assert decode_mask(response).voxels.shape == grid.shape


def test_blank_scans_are_rejected_before_decompression(limited_client):
    assert_not_admitted(limited_client.post("/segment", files=encode_blank_files()))


@pytest.mark.parametrize(("item", "status"), [(b"[[[[]]]],", 413), (b'"ab",', 400)])
def test_json_at_size_limit_is_rejected(limited_client, item, status):
    data = item * (16_000_000 // len(item))
    content = b'{"inputs":[{"name":"t1","datatype":"FP32","shape":[1],"data":[%b0]}]}' % data
    response = limited_client.post(INFER_PATH, content=content)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_concurrent_full_size_cases_succeed_or_are_told_to_retry(limited_client):
    case = make_full_size_case()
    tensors = build_tensor_request(case, np.float32, "FP32") | {"url": INFER_PATH}
    requests = [tensors] * 5 + [{"url": "/segment", "files": encode_form_files(case)}]
    with ThreadPoolExecutor(len(requests)) as pool:
        responses = list(pool.map(lambda request: limited_client.post(**request), requests))
    assert {response.status_code for response in responses} == {200, 429}
    assert all(response.is_success or response.json()["error"] for response in responses)


def test_failed_allocation_is_reported_as_json(client, monkeypatch):
    monkeypatch.setattr(Segmenter, "preprocess_input", lambda *_: np.empty(1 << 60, np.uint8))
    response = client.post("/segment", files=FILES)
    assert (response.status_code, "out of memory" in response.json()["error"]) == (413, True)
