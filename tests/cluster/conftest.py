from pathlib import Path

import pytest

from tests.cluster.api_server import run_api_server
from tests.steps.test_deploy import prepared, run  # noqa: F401 (fixtures)
from tests.support.programs import report_missing_reference_data, wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    """An API server with KServe's and KFP's CRDs and the CPU overlay, and with no node."""
    crds = sorted((ROOT.parent / "shared" / "specs").glob("*-crd.yaml"))
    if not crds:
        report_missing_reference_data("needs the CRDs of KServe and KFP in ../shared/specs")
    with run_api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        server.kubectl("create", *(f"--filename={crd}" for crd in crds))
        wait_until(lambda: server.run("kubectl", "get", "isvc,pipelineversions").returncode == 0)
        server.kubectl("apply", "-k", ROOT / "k8s/overlays/cpu")
        # No controller is there to make it, and no pod is admitted without it.
        server.kubectl("create", "serviceaccount", "default")
        yield server
