"""What the release stored still opens, and what its documentation shows gives the same result.

The current code is used through its public interfaces only. To keep the release's workspace between
invocations, set RELEASE_TEST_CACHE to a directory. Several checkouts can share it.
"""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from filelock import FileLock

import glioflow
from tests.release.command_line import (
    enter_copy,
    read_json,
    run_command,
    run_json_command,
    run_registration_steps,
    run_training_steps,
)
from tests.release.examples import EXAMPLES
from tests.support.programs import find_program

RELEASE_COMMIT = "75b794b"
ROOT = Path(__file__).parents[2]
SNAPSHOT_SOURCES = ("command_line.py", "create_snapshot.py", "examples.py")
# Only the type is compared for messages, and for values that depend on the time or are random.
MESSAGE_KEYS = {"sentence", "message", "problems", "table", "decisions"}
VOLATILE_KEYS = {"time", "created", "next", "since"}
# Stored bundles no longer erase uncertain enhancement or invent core, so neither may the reference.
REMOVED_RULES_PATCH = """
is_sure = lambda evidence, level, least_mm3: True
with_core = lambda tissues, evidence, share: tissues
"""


def extract_release(output_directory):
    git = [find_program("git"), "-C", ROOT]
    archive = subprocess.run([*git, "archive", RELEASE_COMMIT], capture_output=True)
    if archive.returncode:
        message = f"needs commit {RELEASE_COMMIT}; in a shallow clone, run `git fetch --unshallow`"
        (pytest.fail if os.environ.get("GLIOFLOW_TEST_ALL") else pytest.skip)(message)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(output_directory, filter="data")
    with (output_directory / "src/glioflow/models/cleanup.py").open("a") as file:
        file.write(REMOVED_RULES_PATCH)


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """Contains the release's `source`, its `snapshot` and its `results.pickle`."""
    cache_directory = Path(os.environ.get("RELEASE_TEST_CACHE") or tmp_path_factory.getbasetemp())
    if "PYTEST_XDIST_WORKER" in os.environ and not os.environ.get("RELEASE_TEST_CACHE"):
        cache_directory = cache_directory.parent
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in SNAPSHOT_SOURCES)
    sources += REMOVED_RULES_PATCH.encode()
    directory = cache_directory.resolve() / f"release-{hashlib.sha256(sources).hexdigest()[:12]}"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "results.pickle").exists():
            shutil.rmtree(directory, ignore_errors=True)
            extract_release(directory / "source")
            result = subprocess.run(
                [sys.executable, "-m", "tests.release.create_snapshot", directory],
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": str(directory / "source/src")},
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, result.stderr[-6000:]
    return directory


@pytest.fixture(scope="module")
def release_results(release_directory):
    return pickle.loads((release_directory / "results.pickle").read_bytes())


@pytest.fixture(autouse=True)
def _enter_snapshot_copy(release_directory, tmp_path):
    with enter_copy(release_directory / "snapshot", tmp_path / "copy"):
        yield


def assert_compatible(actual, expected, path="result"):
    """`actual` equals `expected`, except that its dictionaries may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} has no key {key!r}"
            is_random_id = key == "id" and "action" in expected
            if key in MESSAGE_KEYS | VOLATILE_KEYS or is_random_id:
                assert type(actual[key]) is type(value), f"{path}[{key!r}]"
                assert bool(actual[key]) == bool(value), f"{path}[{key!r}]"
            else:
                assert_compatible(actual[key], value, f"{path}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_compatible(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, np.ndarray):
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=path, strict=True)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_gives_the_release_result(name, release_results):
    assert_compatible(EXAMPLES[name](), release_results[name])


def test_every_release_option_is_accepted():
    options = read_json("options.json")
    assert "--force" in options["models promote"]
    for command, arguments in options.items():
        run_command(f"{command} {arguments} --help")
    run_command("models promote --unknown --help", exit_codes=[2])


@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu", "paper"])
def test_every_release_setting_is_accepted(preset):
    shutil.copy(f"settings-{preset}.yaml", "workspace/params.yaml")
    expected = yaml.safe_load(Path("workspace/params.yaml").read_text())
    assert_compatible(yaml.safe_load(run_command("settings")), expected)


def read_ports(path):
    """The type of each input and output of a compiled definition, and whether it is optional."""
    definition = next(yaml.safe_load_all(path.read_text()))
    return definition["pipelineInfo"]["name"], {
        (direction, name): (
            port.get("parameterType") or port["artifactType"]["schemaTitle"],
            port.get("isOptional", False),
        )
        for direction in ("inputDefinitions", "outputDefinitions")
        for ports in definition["root"].get(direction, {}).values()
        for name, port in ports.items()
    }


def test_components_and_pipeline_keep_their_ports(release_directory):
    run_command("compile -o compiled --workspace new")
    source = release_directory / "source"
    paths = [*source.glob("components/*.yaml"), source / "pipelines/glioflow.yaml"]
    assert len(paths) == 10
    for path in paths:
        expected_name, expected_ports = read_ports(path)
        name, ports = read_ports("compiled" / path.relative_to(source))
        assert name == expected_name
        assert ports.items() >= expected_ports.items(), name
        for direction, port_name in ports.keys() - expected_ports.keys():
            _, is_optional = ports[direction, port_name]
            assert is_optional or direction == "outputDefinitions", f"{name} requires {port_name}"


def read_kernels(bundle_directory):
    """The sorted values of the network's convolution kernels, whatever its layers are called."""
    kernels = []

    def collect_kernel(name, item):
        if isinstance(item, h5py.Dataset) and item.ndim >= 4 and not name.startswith("optimizer"):
            kernels.append(item[()].ravel())

    with zipfile.ZipFile(f"{bundle_directory}/model.keras") as archive:
        weights = BytesIO(archive.read("model.weights.h5"))
    with h5py.File(weights) as file:
        file.visititems(collect_kernel)
    return np.sort(np.concatenate(kernels))


def test_fine_tuning_starts_from_the_release_weights():
    # The release wrote these step outputs. The learning rate leaves the initial weights unchanged.
    data_options = "--cohort steps/cohort --split steps/split"
    settings = "--set init=unet/1 --set unet.steps=2 --set unet.learning_rate=0.00000001"
    run_training_steps(data_options, "tuned", settings)
    run_registration_steps(data_options, "tuned")
    run_command("models export unet/3 -o exported")
    assert read_json("exported/bundle.json")["lineage"]["parent"] == "unet/1"
    np.testing.assert_allclose(read_kernels("exported"), read_kernels("bundles/unet"), atol=1e-5)


def test_retraining_keeps_data_versions_and_subsets(release_results):
    record = glioflow.run(models=["unet"], overrides={"seed": 4, "unet.steps": 2})
    assert record.status == "succeeded"
    assert record.conclusion.trained == ["unet"]
    assert Path(record.conclusion.report).is_file()

    data_versions = release_results["list_workspace"]["data versions"]
    assert_compatible(run_json_command("data versions"), data_versions)
    run_command("models export unet/3 -o retrained")
    lineage = read_json("retrained/bundle.json")["lineage"]
    expected = read_json("steps/bundle/bundle.json")["lineage"]
    assert lineage["seed"] == 4
    for key in ("data_version", "split", "case_keys"):
        assert lineage[key] == expected[key], key
    # The gate compared it with the release's champion, which two steps of training cannot replace.
    entry = run_json_command("models history unet")[-1]
    assert (entry["challenger"], entry["before"], entry["after"]) == (3, 2, 2)
