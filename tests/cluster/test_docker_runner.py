"""`glioflow run --runner docker`, on a Podman service that the tests start."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import docker
import pytest

from glioflow.config.schema import Settings
from glioflow.errors import GlioflowError
from glioflow.models import MODELS
from glioflow.orchestration.execution import container_access, launcher
from glioflow.orchestration.execution.container_watchdog import RUN_LABEL
from glioflow.orchestration.execution.docker_runner import find_socket
from glioflow.orchestration.run_store import list_runs
from glioflow.registry.catalog import list_champions, list_versions
from glioflow.storage.lease import hold_lease
from glioflow.workspace import Workspace
from tests.cluster.images import (
    ROOT,
    build_dockerfile,
    build_image,
    ensure_base_image,
    serve_podman,
)
from tests.cluster.serving_container import assert_mask_matches_cli, run_serving_container
from tests.support.programs import GLIOFLOW, run_glioflow, wait_until

TINY_UNET = ["--model=unet", "--set=unet.widths=[4, 4]", "--set=unet.box=16"]
# The gate refuses a first model that does not beat the FLAIR threshold, which bounds these below.
TRAINING_STEPS = {"unet": 1000, "slice-cnn": 700, "patch-cnn": 2000}
# Three test phantoms are too few for the default gate, which real patients must pass.
PHANTOM_GATE = ["--set=gate.min_patients=3", "--set=gate.confidence=0.501"]
UNPACK_SCRIPT = ROOT.parent / "shared/data/unpack.py"
TIMEOUT_SECONDS = 240


@pytest.fixture(scope="module")
def docker_host():
    with serve_podman() as url:
        yield url


@pytest.fixture
def workspace(docker_host, tmp_path, monkeypatch):
    """The default workspace of the commands in a test, which must leave no container."""
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    monkeypatch.setenv("GLIOFLOW_WORKSPACE", str(tmp_path / "my workspace"))
    workspace = Workspace.from_directory()
    yield workspace
    for run in list_runs(workspace):
        launcher.cancel_run(run)
        wait_until(lambda run=run: not run.is_alive)
        assert not list_containers(docker_host, run)


def list_containers(docker_host, run):
    with docker.APIClient(docker_host) as client:
        return client.containers(all=True, filters={"label": f"{RUN_LABEL}={run.id}"})


def suspend_container(docker_host, run):
    """Send SIGSTOP to a container of `run`, so that it cannot exit. False if none is running."""
    with docker.APIClient(docker_host) as client, suppress(docker.errors.APIError):
        for container in list_containers(docker_host, run):
            client.kill(container["Id"], "SIGSTOP")
            return True
    return False


def run_in_containers(*arguments):
    return run_glioflow("run", "--runner=docker", *arguments)


def test_the_first_accessible_socket_is_selected(tmp_path):
    missing_path, socket_path = tmp_path / "docker.sock", tmp_path / "podman.sock"
    socket_path.touch()
    assert find_socket([missing_path, socket_path]) == f"unix://{socket_path}"
    with pytest.raises(GlioflowError, match=f"among {missing_path}.*DOCKER_HOST"):
        find_socket([missing_path])


def test_only_the_services_variables_are_forwarded(tmp_path, monkeypatch):
    credentials = tmp_path / ".aws/credentials"
    credentials.parent.mkdir()
    credentials.touch()
    variables = {"AWS_SECRET_ACCESS_KEY": "a", "MLFLOW_TRACKING_TOKEN": "b", "no_proxy": "c"}
    monkeypatch.setattr(os, "environ", variables | {"HOME": str(tmp_path), "GITHUB_TOKEN": "d"})
    environment = container_access.select_environment()
    assert environment == variables | {"AWS_SHARED_CREDENTIALS_FILE": str(credentials)}
    assert container_access.list_read_only_paths(Settings(), environment) == [credentials]


def test_the_targets_of_symlinks_and_csv_rows_are_mounted(phantoms, tmp_path):
    first_case, second_case, *_ = sorted(path for path in phantoms.iterdir() if path.is_dir())
    links, table = tmp_path / "links", tmp_path / "cases.csv"
    links.mkdir()
    (links / first_case.name).symlink_to(first_case)
    modalities = ("t1", "t1ce", "t2", "flair")
    scans = [str(next(second_case.glob(f"*_{name}.nii.gz"))) for name in modalities]
    table.write_text(f"{','.join(modalities)}\n{','.join(scans)}\n")
    settings = Settings.from_dict({"data.source": str(links), "data.test": str(table)})
    paths = container_access.list_read_only_paths(settings, {})
    assert set(paths) == {links, first_case, table, second_case}


def test_an_unreachable_socket_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/missing.sock")
    result = run_in_containers("--workspace", tmp_path / "workspace")
    assert result.returncode == 1
    assert f"{tmp_path}/missing.sock is unreachable" in result.stderr


def test_a_missing_image_is_reported(workspace):
    result = run_in_containers("--set=cluster.image=localhost/missing:1")
    assert result.returncode == 1
    assert "has no image localhost/missing:1" in result.stderr
    assert "components/build.sh" in result.stderr


def test_an_image_without_glioflow_is_rejected(workspace):
    image = ensure_base_image("python:3.14-slim-bookworm")
    result = run_in_containers(f"--set=cluster.image={image}")
    assert result.returncode == 1
    assert "does not contain glioflow" in result.stderr
    assert "No module named 'glioflow'" in result.stderr


@pytest.mark.heavy
def test_a_run_on_a_local_workspace_registers_a_model(workspace, phantoms):
    build_image("pipeline")
    result = run_in_containers(phantoms, *TINY_UNET, "--set=unet.steps=3")
    assert result.returncode == 0, result.stderr
    assert "Models to train: unet." in result.stderr
    assert "Report: " in result.stdout
    assert list(map(str, list_versions(workspace.tracking))) == ["unet/1"]
    assert {path.lstat().st_uid for path in workspace.directory.rglob("*")} == {os.getuid()}
    (run,) = list_runs(workspace)
    assert Path(run.record.conclusion.report).is_file()
    assert all(step.output_directory.exists() for step in run.steps if step.output_directory)


@pytest.mark.heavy
def test_a_task_failure_and_a_stale_image_are_reported(workspace, tmp_path):
    (tmp_path / "Dockerfile").write_text(
        f"FROM {build_image('pipeline')}\nUSER 0\n"
        "RUN echo >>/opt/glioflow/lib/python3.14/site-packages/glioflow/errors.py\n"
    )
    build_dockerfile(tmp_path / "Dockerfile", tmp_path, "localhost/glioflow:stale")
    (tmp_path / "empty").mkdir()
    result = run_in_containers(tmp_path / "empty", "--set=cluster.image=localhost/glioflow:stale")
    assert result.returncode == 1
    assert "Rebuild the image" in result.stderr
    assert f"{tmp_path}/empty is empty" in result.stderr


@pytest.mark.heavy
def test_an_oom_kill_names_the_memory_limit(workspace, phantoms):
    build_image("pipeline")
    result = run_in_containers(phantoms, "--set=cluster.memory=48Mi")
    assert result.returncode == 1
    assert re.search(r"The task \w+ was killed .* out of memory.* 48Mi", result.stderr)


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["ctrl-c", "cancel", "kill-runner"])
def test_stopping_a_run_removes_its_containers(method, workspace, docker_host, phantoms):
    build_image("pipeline")
    command = subprocess.Popen([*GLIOFLOW, "run", phantoms, "--runner=docker"])
    (run,) = wait_until(lambda: list_runs(workspace), TIMEOUT_SECONDS)
    wait_until(lambda: run.steps or not run.is_alive, TIMEOUT_SECONDS)
    wait_until(lambda: suspend_container(docker_host, run), TIMEOUT_SECONDS)
    if method == "ctrl-c":
        command.send_signal(signal.SIGINT)
    elif method == "cancel":
        assert run_glioflow("runs", "--cancel").returncode == 0
    else:
        os.kill(int(run.lock_path.read_text()), signal.SIGKILL)
    assert command.wait(TIMEOUT_SECONDS) != 0
    wait_until(lambda: not run.is_alive)
    assert not list_containers(docker_host, run)
    assert run.record.status == ("failed" if method == "kill-runner" else "cancelled")
    with hold_lease(workspace.state, "the next run") as lease:
        assert lease.holder_id != run.id


@pytest.fixture
def cohort(phantoms, tmp_path):
    """`train` and `test` directories: real patients if ../shared has them, otherwise phantoms."""
    directory = tmp_path / "cohort"
    if UNPACK_SCRIPT.exists():
        packs = sorted(UNPACK_SCRIPT.parent.glob("cohort/t*/*.npz"))
        subprocess.run([sys.executable, UNPACK_SCRIPT, directory, *packs], check=True)
    else:
        for index, case in enumerate(sorted(path for path in phantoms.iterdir() if path.is_dir())):
            shutil.copytree(case, directory / ("test" if index < 3 else "train") / case.name)
    return directory


@pytest.mark.heavy
def test_three_champions_come_from_s3_and_mlflow_and_the_serving_image_serves_them(
    workspace, cohort, bucket, server_uri, s3_environment, tmp_path, monkeypatch
):
    build_image("pipeline")
    addresses = {"GLIOFLOW_STATE_URI": f"{bucket}/state", "GLIOFLOW_TRACKING_URI": server_uri}
    for name, value in addresses.items():
        monkeypatch.setenv(name, value)
    result = run_in_containers(
        *(cohort / "train", "--test", cohort / "test", "--set=shards=2"),
        *(f"--set={model}.steps={steps}" for model, steps in TRAINING_STEPS.items()),
        "--set=evaluation.explained_patients=1",
        *([] if UNPACK_SCRIPT.exists() else PHANTOM_GATE),
    )
    print(result.stderr, result.stdout)
    assert result.returncode == 0
    assert list_champions(workspace.tracking) == dict.fromkeys(MODELS, 1)

    (run,) = list_runs(workspace)
    assert len([step for step in run.steps if step.shard is not None]) == 2 + 2 * len(MODELS)
    trainings = [step for step in run.steps if step.step == "train"]
    assert len(trainings) == len(MODELS)
    assert all(earlier.ended < later.started for earlier, later in pairwise(trainings))
    assert container_access.list_writable_paths(Settings.from_dict(run.record.raw_settings)) == []
    assert not (workspace.directory / "state").exists()
    logs = [result.stdout, result.stderr, *map(Path.read_text, run.directory.rglob("*.log"))]
    assert not any(s3_environment["AWS_SECRET_ACCESS_KEY"] in log for log in logs)

    environment, case_directory = s3_environment | addresses, min((cohort / "test").iterdir())
    with run_serving_container(environment) as client:
        for model in MODELS:
            assert_mask_matches_cli(client, model, case_directory, environment, tmp_path)
