import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glioflow.serving.inference_protocol import JSON_LENGTH_HEADER, MAX_JSON_MB
from tests.support.endpoints import CASE, build_json_request, compute_expected_mask

INFER_PATH = "/v2/models/unet/infer"
REQUEST = build_json_request()


def build_binary_request(dtype="<f4", datatype="FP32"):
    request, binary = build_json_request(binary_data_output=True), b""
    for tensor in request["inputs"][:4]:
        content = np.array(tensor.pop("data"), dtype).tobytes()
        tensor |= {"datatype": datatype, "parameters": {"binary_data_size": len(content)}}
        binary += content
    return json.dumps(request).encode(), binary


def test_metadata_and_health_routes_describe_served_model(client):
    assert client.get("/v2/health/live").json() == {"live": True}
    assert client.get("/v2/health/ready").json() == {"ready": True}
    assert client.get("/v2/").json() == client.get("/v2").json()
    assert client.get("/v2").json()["models"] == {"unet": "7"}
    model = client.get("/v2/models/unet/versions/7").json()
    assert [tensor["name"] for tensor in model["inputs"]] == [
        tensor["name"] for tensor in REQUEST["inputs"]
    ]
    assert client.get("/v2/models/unet/ready").is_success
    assert client.get("/v2/models/unet/versions/8/ready").status_code == 404


def test_infer_accepts_and_returns_json(client, bundle):
    response = client.post("/v2/models/unet/versions/7/infer", json=REQUEST | {"id": "a"}).json()
    mask, volumes = response["outputs"]
    expected = compute_expected_mask(bundle)
    assert (response["model_name"], response["model_version"], response["id"]) == ("unet", "7", "a")
    assert np.array_equal(np.reshape(mask["data"], mask["shape"]), expected)
    assert (
        volumes["data"][0] == response["parameters"]["wt_ml"] == np.count_nonzero(expected) / 1000
    )


@pytest.mark.parametrize(("dtype", "datatype"), [("<f4", "FP32"), ("<u2", "UINT16")])
def test_infer_accepts_and_returns_binary_tensors(client, bundle, dtype, datatype):
    json_bytes, binary = build_binary_request(dtype, datatype)
    response = client.post(
        INFER_PATH, content=json_bytes + binary, headers={JSON_LENGTH_HEADER: str(len(json_bytes))}
    )
    start = int(response.headers[JSON_LENGTH_HEADER])
    size = json.loads(response.content[:start])["outputs"][0]["parameters"]["binary_data_size"]
    assert response.content[start : start + size] == compute_expected_mask(bundle).tobytes()
    assert len(response.content) == start + size + 3 * 8


def test_infer_returns_only_requested_outputs(client):
    response = client.post(INFER_PATH, json=REQUEST | {"outputs": [{"name": "volumes_ml"}]}).json()
    assert [output["name"] for output in response["outputs"]] == ["volumes_ml"]


def _replace_input(index, **changes):
    inputs = list(REQUEST["inputs"])
    inputs[index] = inputs[index] | changes
    return REQUEST | {"inputs": inputs}


_VOXEL_COUNT = CASE.reference.voxels.size
_BAD_REQUESTS = {
    "Expected one each of": REQUEST | {"inputs": REQUEST["inputs"][:4]},
    "inputs: Field required": {},
    "outputs.0.name": REQUEST | {"outputs": [{"name": "logits"}]},
    "t1 has unsupported datatype BYTES": _replace_input(0, datatype="BYTES"),
    "t1 has 2 values": _replace_input(0, data=[1, 2]),
    "t1 has 4 axes": _replace_input(0, shape=[1, *CASE.grid.shape]),
    "has invalid INT16": _replace_input(0, data=[0.5] * _VOXEL_COUNT),
    "has invalid UINT8": _replace_input(0, datatype="UINT8"),
    "has invalid FP32": _replace_input(0, datatype="FP32", data=[1e300] * _VOXEL_COUNT),
    "different grids": _replace_input(0, shape=CASE.grid.shape[::-1]),
    "last row": _replace_input(4, data=CASE.grid.affine.ravel().tolist()[::-1]),
    "no usable spacing": _replace_input(4, data=[0] * 15 + [1]),
    "trained on synthetic": REQUEST | {"parameters": {}},
}


@pytest.mark.parametrize("cause", _BAD_REQUESTS)
def test_invalid_request_returns_400_with_cause(client, cause):
    response = client.post(INFER_PATH, json=_BAD_REQUESTS[cause])
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_inconsistent_lengths_are_rejected(client):
    json_bytes, binary = build_binary_request()
    for content, length, cause in [
        (json_bytes + binary + b"1234", len(json_bytes), "4 bytes follow"),
        (json_bytes + binary[:-4], len(json_bytes), "values but the shape"),
        (json_bytes + binary[:-1], len(json_bytes), "flair has invalid"),
        (json_bytes, len(json_bytes) + 1, JSON_LENGTH_HEADER),
        (json_bytes, -1, JSON_LENGTH_HEADER),
        (b" " * ((MAX_JSON_MB << 20) + 1), (MAX_JSON_MB << 20) + 1, "as binary tensors"),
    ]:
        response = client.post(
            INFER_PATH, content=content, headers={JSON_LENGTH_HEADER: str(length)}
        )
        assert response.is_client_error
        assert cause in response.json()["error"]


_NUMBERS = st.integers() | st.floats()
_JSON = st.recursive(_NUMBERS | st.text(max_size=3) | st.none(), st.lists, max_leaves=8)


@given(
    scan=st.lists(_NUMBERS, min_size=8, max_size=8) | st.lists(_JSON, max_size=8),
    affine=st.lists(_NUMBERS, min_size=12, max_size=12) | st.just(np.eye(4)[:3].ravel().tolist()),
    datatype=st.sampled_from(["FP16", "FP64", "INT8", "UINT64"]),
)
def test_arbitrary_tensor_data_returns_client_error(client, scan, affine, datatype):
    inputs = [
        {"name": name, "datatype": datatype, "shape": [2, 2, 2], "data": scan}
        for name in CASE.scans
    ]
    inputs.append(REQUEST["inputs"][4] | {"data": [*affine, 0, 0, 0, 1]})
    assert client.post(INFER_PATH, content=json.dumps(REQUEST | {"inputs": inputs})).is_client_error
