import resource
import shlex
import sqlite3
import subprocess

import pytest

from glioflow.orchestration.pipeline.task_context import format_unexpected_error
from glioflow.registry.catalog import list_champions
from glioflow.registry.registration import register_bundle
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.programs import GLIOFLOW, find_program, run_glioflow


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize(
    ("arguments", "filename"),
    [
        (("data", "sample", "samples", "--count", "1"), "samples/"),
        (("data", "add", "{phantoms}"), "state/dvc/"),
        (("step", "ingest", "--set", "data.source={phantoms}", "--out", "out"), "state/dvc/"),
    ],
)
def test_failed_write_is_one_message(arguments, filename, phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "GLIOFLOW_WORKSPACE", str(Workspace.from_directory(tmp_path / "w").directory)
    )
    arguments = [argument.format(phantoms=phantoms) for argument in arguments]
    result = run_glioflow(*arguments, cwd=tmp_path, preexec_fn=limit_file_size)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert filename in message
    assert "cannot be written: File too large. Free some space" in message


def test_failed_sqlite_write_is_one_message(tracking, tmp_path):
    register_bundle(
        make_bundle(tmp_path / "bundle"), tracking, ArtifactStore(tmp_path / "workspace/state")
    )
    arguments = ("promote", "unet", "--force", "--reason", "test")
    workspace = Workspace.from_directory(tracking.sqlite_path.parent).directory
    result = run_glioflow(
        "models", *arguments, "--workspace", workspace, preexec_fn=limit_file_size
    )
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"{workspace}/mlflow.db cannot be written")
    assert list_champions(tracking) == {}


def test_task_error_names_full_disk():
    with sqlite3.connect(":memory:") as connection, pytest.raises(sqlite3.Error) as failure:
        connection.executescript("PRAGMA max_page_count = 1; CREATE TABLE runs (id)")
    connection.close()
    assert "disk is full. Free some space" in format_unexpected_error(failure.value, "log")


def test_run_reports_full_disk_and_gc_frees_it(tmp_path):
    unshare = [find_program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    glioflow = shlex.join(GLIOFLOW)
    script = f"""
        mount -t tmpfs -o size=1m,mode=700 none "$0" && export GLIOFLOW_WORKSPACE="$0" || exit
        {glioflow} gc > /dev/null
        mkdir "$0/state/prepared"
        cat /dev/zero > "$0/state/prepared/case" 2> /dev/null
        {glioflow} run
        {glioflow} gc
    """
    result = subprocess.run(
        [*unshare, "sh", "-c", script, tmp_path], capture_output=True, text=True
    )
    (message,) = result.stderr.splitlines()
    assert "cannot be written: No space left on device" in message
    assert (result.returncode, "1 prepared cases" in result.stdout) == (0, True)
