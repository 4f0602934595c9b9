"""The serving image in a container, and a comparison of its masks with the command line's."""

import os
import secrets
from contextlib import contextmanager

import httpx
import nibabel
import numpy as np

from glioflow.imaging.case import MODALITIES
from tests.cluster.images import build_image, run_podman
from tests.support.endpoints import decode_mask
from tests.support.programs import find_free_port, is_url_ready, run_glioflow, wait_until


@contextmanager
def run_serving_container(environment):
    """Yield a client of the serving image, which runs as its own user with a read-only root."""
    port, token = find_free_port(), secrets.token_hex(8)
    url = f"http://127.0.0.1:{port}"
    environment = environment | {
        "GLIOFLOW_LISTEN_HOST": "127.0.0.1",
        "GLIOFLOW_LISTEN_PORT": port,
        "GLIOFLOW_TOKEN": token,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    container_id = run_podman(
        *("run", "--detach", "--pull=never", "--network=host", "--cap-drop=all"),
        *("--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp"),
        *(f"--env={name}={value}" for name, value in environment.items()),
        build_image("serving"),
    ).strip()
    try:
        wait_until(lambda: is_url_ready(f"{url}/v2/health/ready"), timeout_seconds=300)
        with httpx.Client(base_url=url, auth=("", token), trust_env=False, timeout=600) as client:
            yield client
    finally:
        print(run_podman("logs", container_id))
        run_podman("rm", "--force", "--time=0", container_id)


def assert_mask_matches_cli(client, model, case_directory, environment, output_directory):
    """Compare the endpoint's mask for a case with that of `glioflow segment`, voxel by voxel."""
    scans = {name: next(case_directory.glob(f"*_{name}.nii.gz")) for name in MODALITIES}
    files = {name: (path.name, path.read_bytes()) for name, path in scans.items()}
    wait_until(lambda: client.get(f"/v2/models/{model}/ready").is_success, timeout_seconds=300)
    response = client.post("/segment", data={"model": model}, files=files)

    arguments = (case_directory, "--model", model, "--out", output_directory / model)
    result = run_glioflow("segment", *arguments, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    (mask_path,) = (output_directory / model).glob("*.nii.gz")
    expected_voxels = np.asarray(nibabel.load(mask_path).dataobj)
    assert expected_voxels.any()
    assert np.array_equal(decode_mask(response).voxels, expected_voxels)
