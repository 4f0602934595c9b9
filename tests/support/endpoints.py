"""A test case encoded as requests, and a client of a running inference server."""

import gzip
import io
from contextlib import contextmanager
from functools import cache

import httpx
import nibabel
import numpy as np

from glioflow.imaging.io.nifti import decode_nifti, encode_nifti
from glioflow.imaging.io.reader import require_single_volume
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.segmenter import Segmenter
from glioflow.serving.server import run_background_server
from glioflow.serving.settings import ServingSettings
from tests.support.programs import (
    GLIOFLOW,
    find_free_port,
    find_program,
    is_url_ready,
    run_in_background,
)

CASE = make_phantom(1, shape=(40, 48, 36)).without_labels()


def encode_form_files(case=CASE, filename_format="{}.nii.gz"):
    return {
        field: (filename_format.format(field), encode_nifti(scan))
        for field, scan in case.scans.items()
    }


FILES = encode_form_files()


@cache
def make_full_size_case():
    return make_phantom(1, shape=(240, 240, 155)).without_labels()


def encode_blank_files():
    """Return four gzipped files of 512×512×256 float64 zeros: 2 GiB once decompressed."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((512, 512, 256))
    header.set_data_dtype(np.float64)
    header.write_to(file := io.BytesIO())
    content = gzip.compress(file.getvalue()) + gzip.compress(bytes(512 * 512 * 8)) * 256
    return dict.fromkeys(CASE.scans, ("blank.nii.gz", content))


def decode_mask(response):
    assert response.status_code == 200, response.text
    return require_single_volume(decode_nifti(io.BytesIO(response.content), "the response"))


def compute_expected_mask(bundle, case=CASE, labels=None):
    return Segmenter.from_directory(bundle).segment(case).to_volume(labels).voxels


def build_json_request(case=CASE, **parameters):
    arrays = {name: ("INT16", scan.voxels) for name, scan in case.scans.items()}
    arrays["affine"] = ("FP64", case.grid.affine)
    inputs = [
        {"name": name, "datatype": datatype, "shape": array.shape, "data": np.ravel(array).tolist()}
        for name, (datatype, array) in arrays.items()
    ]
    return {"inputs": inputs, "parameters": {"synthetic": True} | parameters}


@contextmanager
def open_server_client(repository, token=None, **settings):
    """Start the real server with a short poll interval, and yield an HTTP client for it."""
    with (
        run_background_server(
            repository, ServingSettings(poll_seconds=0.05, **settings), token
        ) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        yield client


def get_served_version(client):
    """Return the served version of unet, or None."""
    return client.get("/v2").json()["models"].get("unet")


@contextmanager
def run_limited_server(bundle, limit_option):
    """Run `glioflow serve` under a `prlimit` option, and yield its process and an HTTP client."""
    url = f"http://127.0.0.1:{(port := find_free_port())}"
    command = [*GLIOFLOW, "serve", "--model", bundle, "--port", port]
    with (
        run_in_background(
            [find_program("prlimit"), limit_option, *command],
            lambda: is_url_ready(f"{url}/v2/health/ready"),
        ) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        yield process, client
