"""Third-party clients, in an isolated environment so that they do not constrain the lock file."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.endpoints import CASE, compute_expected_mask
from tests.support.programs import find_program

_PACKAGES = ["kserve==0.21.0", "tritonclient[http]==2.76.0", "schemathesis==4.32.5"]


@pytest.fixture
def run_isolated(tmp_path):
    uv = [find_program("uv"), "run", "--isolated", "--no-project", "--python", sys.executable]
    uv += [f"--with={package}" for package in _PACKAGES]
    if not os.environ.get("GLIOFLOW_TEST_ALL") and subprocess.call([*uv, "python", "-V"]):
        pytest.skip(f"needs a package index for {', '.join(_PACKAGES)}")

    def run_command(*command):
        command = [*uv, *map(str, command)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_command


def test_triton_and_kserve_clients_receive_expected_mask(client, bundle, run_isolated, tmp_path):
    scans = {name: scan.voxels for name, scan in CASE.scans.items()}
    np.savez(
        tmp_path / "case.npz",
        affine=CASE.grid.affine,
        expected=compute_expected_mask(bundle),
        **scans,
    )
    output = run_isolated(
        "python", Path(__file__).with_name("clients.py"), client.base_url, "case.npz"
    )
    assert output.splitlines() == [
        f"{name} {encoding} 7 True"
        for encoding in ("binary", "json")
        for name in ("triton", "kserve")
    ]


def test_schemathesis_finds_no_server_error(client, run_isolated):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    run_isolated(
        *("schemathesis", "run", f"{client.base_url}/openapi.json", f"--checks={checks}"),
        *("--seed=1", "--max-examples=20", "--generation-database=none"),
        *("--suppress-health-check=all", "--request-timeout=120"),
    )
    metrics = client.get("/metrics").text
    for route in ("/segment", "/v2/models/{name}/infer"):
        assert f'glioflow_requests_total{{route="{route}",status="400"}}' in metrics
    assert 'status="500"' not in metrics
