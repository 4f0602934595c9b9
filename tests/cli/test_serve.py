import os
import signal
import socket
import sys
from contextlib import contextmanager

import httpx
import numpy as np

from glioflow.promotion.actions import force_promotion
from glioflow.registry.registration import register_bundle
from glioflow.storage.artifact_store import ArtifactStore
from tests.support.bundles import make_bundle
from tests.support.endpoints import FILES, compute_expected_mask, decode_mask
from tests.support.programs import find_free_port, is_url_ready, run_glioflow, run_in_background

_BLOCKED = ("tensorflow", "keras", "mlflow", "dvc", "kfp", "great_expectations", "pandas")
_SCRIPT = (
    f"import sys; sys.modules |= dict.fromkeys({_BLOCKED}); from glioflow.cli import main; main()"
)


@contextmanager
def run_restricted_server(tmp_path, *arguments, **variables):
    """`glioflow serve` where the pipeline's libraries cannot be imported, with no workspace."""
    port, workspace = find_free_port(), tmp_path / "no-workspace"
    url = f"http://127.0.0.1:{port}"
    variables |= {"LISTEN_PORT": port, "WORKSPACE": workspace}
    env = os.environ | {f"GLIOFLOW_{name}": str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", _SCRIPT, "serve", *arguments]
    with (
        run_in_background(
            command, lambda: is_url_ready(f"{url}/v2/health/ready"), env=env
        ) as server,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        yield client
        server.send_signal(signal.SIGTERM)
        server.wait(120)
    assert not workspace.exists()


def test_a_bundle_is_served_with_no_registry(tmp_path):
    bundle = make_bundle(tmp_path / "bundle", key="0123456789abcdef")
    with run_restricted_server(
        tmp_path, "--model", bundle, SERVE_SET="serving.max_upload_mb=1"
    ) as client:
        response = client.post("/segment", files=FILES)
        assert response.headers["glioflow-version"] == "0123456789ab"
        assert np.array_equal(decode_mask(response).voxels, compute_expected_mask(bundle))
        assert client.post("/segment", content=bytes(2 << 20)).status_code == 413


def test_serve_is_configured_by_environment_and_restarts_without_mlflow(tracking, tmp_path):
    state = ArtifactStore(tmp_path / "state")
    register_bundle(make_bundle(tmp_path / "bundle"), tracking, state)
    force_promotion(tracking, "unet", 1, "a test", state)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for uri in (tracking.uri, f"http://127.0.0.1:{closed.getsockname()[1]}"):
            with run_restricted_server(
                tmp_path, TRACKING_URI=uri, STATE_URI=state.uri, TOKEN="a"
            ) as client:
                assert client.post("/segment", files=FILES).status_code == 401
                response = client.post(
                    "/segment", files=FILES, headers={"Authorization": "Bearer a"}
                )
                assert response.headers["glioflow-version"] == "1"


def test_non_bundle_directory_is_rejected(tmp_path):
    result = run_glioflow("serve", "--port", 0, "--model", tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{tmp_path} is not a model bundle")
