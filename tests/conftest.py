import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from glioflow.imaging.phantoms import write_phantoms
from tests.support.programs import report_missing_reference_data

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already occupy the cores, so thread pools would only add synchronization.
    for _name in ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(_name, "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A shell that is set up for a real registry, state or webhook must not send the tests there.
for _name in [name for name in os.environ if name.startswith("GLIOFLOW_")]:
    if not _name.startswith("GLIOFLOW_TEST_"):
        del os.environ[_name]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.registries",
    "tests.support.s3_server",
    "tests.support.tracking_server",
]


@pytest.fixture(scope="session", autouse=True)
def _isolated_workspace(tmp_path_factory):
    os.environ["GLIOFLOW_WORKSPACE"] = str(tmp_path_factory.mktemp("default") / "workspace")


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A directory of twelve small phantoms. Copy it before changing it."""
    directory = tmp_path_factory.mktemp("phantoms")
    write_phantoms(directory, count=12, shape=(40, 48, 36))
    return directory


@pytest.fixture(scope="session")
def shared_directory():
    """Reference files that lie beside some checkouts."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        report_missing_reference_data("needs the real BraTS files and specs in ../shared")
    return directory
