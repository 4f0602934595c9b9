"""Measure the endpoint's overhead per case, and its memory use over many requests.

    python benchmarks/serving.py [--model BUNDLE] [--case DIR] [--requests 500]

By default the case is a full-size phantom and the model has hand-set weights, which times the
server but not a network. The memory test sends valid and invalid cases of many sizes.
"""

import argparse
import http.client
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from glioflow.data.discovery.search import discover_cases
from glioflow.imaging.case import Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.io.nifti import encode_nifti
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.inference.segmenter import Segmenter
from glioflow.serving.inference_protocol import JSON_LENGTH_HEADER
from tests.support.bundles import make_bundle
from tests.support.endpoints import encode_form_files
from tests.support.programs import GLIOFLOW, find_free_port, is_url_ready, run_in_background


def make_full_size_phantom() -> Case:
    """Return a phantom of a real head's size, on the 240×240×155 grid of BraTS."""
    phantom = make_phantom(0, shape=(160, 190, 155))
    grid = Grid((240, 240, 155), phantom.grid.affine)
    scans = {
        name: replace(scan, voxels=np.pad(scan.voxels, ((40, 40), (25, 25), (0, 0))), grid=grid)
        for name, scan in phantom.scans.items()
    }
    return Case.from_scans(phantom.id, scans, phantom.scheme)


def encode_tensor_request(case: Case, datatype: str = "FP32") -> dict[str, Any]:
    dtype = {"FP32": "<f4", "INT16": "<i2"}[datatype]
    arrays = {name: (datatype, scan.voxels.astype(dtype)) for name, scan in case.scans.items()}
    arrays["affine"] = ("FP64", case.grid.affine)
    inputs = [
        {"name": name, "datatype": datatype, "shape": array.shape}
        | {"parameters": {"binary_data_size": array.nbytes}}
        for name, (datatype, array) in arrays.items()
    ]
    parameters = {"synthetic": case.synthetic, "binary_data_output": True}
    text = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    content = b"".join([text, *(array.tobytes() for _, array in arrays.values())])
    return {"content": content, "headers": {JSON_LENGTH_HEADER: str(len(text))}}


def create_sender(request: httpx.Request) -> Callable[[], bytes]:
    """Return a function that sends `request` by `http.client`: httpx copies large bodies often."""
    body, headers = request.read(), dict(request.headers)

    def send_request() -> bytes:
        with closing(http.client.HTTPConnection(request.url.host, request.url.port)) as connection:
            connection.request("POST", request.url.path, body, headers)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return response.read()

    return send_request


def read_gauge(client: httpx.Client, name: str) -> float:
    lines = client.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def measure_overhead(
    client: httpx.Client, segmenter: Segmenter, directory: Path, repeats: int
) -> None:
    files = discover_cases(directory)[0]
    case = files.load_case(labelled=False)
    form = {field: (path.name, path.read_bytes()) for field, path in files.scans.items()}
    infer = f"/v2/models/{segmenter.bundle.manifest.model}/infer"

    def segment_from_files() -> bytes:
        loaded = files.load_case(labelled=False)
        return encode_nifti(segmenter.segment(loaded).to_volume())

    calls = {
        "Python, from files to a file": segment_from_files,
        "POST /segment": create_sender(client.build_request("POST", "/segment", files=form)),
        "Python, from a case in memory": lambda: segmenter.segment(case).to_volume(),
        "v2, binary FP32": create_sender(
            client.build_request("POST", infer, **encode_tensor_request(case))
        ),
        "v2, binary INT16": create_sender(
            client.build_request("POST", infer, **encode_tensor_request(case, "INT16"))
        ),
    }
    local, served, *_ = (call() for call in calls.values())
    print(f"{case.id}, {case.grid}; the two files are {'equal' if local == served else 'UNEQUAL'}")
    seconds = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            before = read_gauge(client, "process_cpu_seconds_total")
            started, client_cpu = time.perf_counter(), time.process_time()
            call()
            wall, client_cpu = time.perf_counter() - started, time.process_time() - client_cpu
            seconds[name].append(
                (wall, client_cpu + read_gauge(client, "process_cpu_seconds_total") - before)
            )
    for name, pairs in seconds.items():
        wall, cpu = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:34} {wall:.2f} s, {cpu:.2f} s of CPU (median of {repeats})")


def measure_memory(client: httpx.Client, name: str, requests: int) -> None:
    rng = np.random.default_rng(0)
    cases = [make_phantom(n, shape=tuple(rng.integers(40, 80, 3).tolist())) for n in range(10)]
    payloads = [("/segment", {"files": encode_form_files(case)}, 200) for case in cases]
    payloads += [
        (f"/v2/models/{name}/infer", encode_tensor_request(case), 200) for case in cases[:5]
    ]
    payloads += [
        ("/segment", {"files": encode_form_files(cases[0]) | {"t2": ("t2.nii", b"<html>")}}, 400)
    ]
    for request_index in range(1, requests + 1):
        path, content, status = payloads[request_index % len(payloads)]
        assert client.post(path, **content).status_code == status
        if request_index % max(1, requests // 10) == 0:
            resident = read_gauge(client, "process_resident_memory_bytes")
            print(f"after {request_index:4} requests: {resident / 1e6:.0f} MB resident")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--case", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--requests", type=int, default=500)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        bundle = arguments.model or make_bundle(
            Path(temporary_directory, "bundle"), synthetic=False
        )
        directory = arguments.case or write_case(
            make_full_size_phantom(), Path(temporary_directory)
        )
        segmenter, port = Segmenter.from_directory(bundle), find_free_port()
        url = f"http://127.0.0.1:{port}"
        with (
            run_in_background(
                [*GLIOFLOW, "serve", "--model", bundle, "--port", port],
                lambda: is_url_ready(f"{url}/v2/health/ready"),
            ),
            httpx.Client(base_url=url, trust_env=False, timeout=300) as client,
        ):
            measure_memory(client, segmenter.bundle.manifest.model, arguments.requests)
            measure_overhead(client, segmenter, directory, arguments.repeats)


if __name__ == "__main__":
    main()
