import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from glioflow.data.splitting.split import Split
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.orchestration.execution import launcher
from glioflow.orchestration.run_store import find_run, list_runs
from glioflow.registry import catalog
from glioflow.storage.lease import StateLockedError, hold_lease
from glioflow.workspace import Workspace
from tests.support.programs import GLIOFLOW, list_processes, run_glioflow, wait_until

SPECIAL_NAME = """a "python3" ü's $HOME %41"""


def run_checked(*arguments):
    result = run_glioflow(*arguments)
    assert result.returncode == 0, result.stderr
    return result


def list_version_names(workspace):
    return [str(version) for version in catalog.list_versions(workspace.tracking)]


@pytest.mark.parametrize("is_retrained", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_run_trains_then_skips_unchanged_then_retrains_changed_data(
    is_retrained, tmp_path, webhook, monkeypatch
):
    monkeypatch.setenv("GLIOFLOW_WEBHOOK", webhook.url)
    workspace = Workspace.from_directory(tmp_path / SPECIAL_NAME)
    workspace.params_path.write_text("evaluation.explain: false")
    workspace_options = ["--workspace", workspace.directory]

    first = run_checked("run", *workspace_options)
    assert catalog.list_champions(workspace.tracking) == {"unet": 1, "slice-cnn": 1, "patch-cnn": 1}
    for expected in ("synthetic", "unet", "slice-cnn", "patch-cnn", "FLAIR threshold"):
        assert expected in first.stdout.split("Promoted")[0]
    assert first.stdout.count("Promoted") == 3
    assert not any(word in first.stderr for word in ("INFO", "WARNING", "Warning", "Traceback"))
    report = Path(first.stdout.rpartition("Report: ")[2].strip())
    assert "patch-cnn" in report.read_text()
    (run,) = list_runs(workspace)
    assert {step.status for step in run.steps} == {"succeeded"}
    (training,) = (step for step in run.steps if step.name == "train unet")
    assert any("loss" in event.figures for event in run.read_events(training))
    trained, versions = workspace.state.list_names("trained"), list_version_names(workspace)

    data = tmp_path / f"data {SPECIAL_NAME}"
    run_checked("data", "sample", data)
    second = run_checked("run", data, *workspace_options)
    assert "Nothing is new" in second.stderr
    assert second.stdout.replace("(earlier run) ", "") == first.stdout
    assert [step.name for step in list_runs(workspace)[0].steps] == ["plan"]
    assert (workspace.state.list_names("trained"), list_version_names(workspace)) == (
        trained,
        versions,
    )
    assert webhook.posts == []  # These runs succeeded, with empty loops over shards and folds.
    if not is_retrained:
        return

    case = make_phantom(0)
    for number in range(1, 9):
        if case.id in Split.load_current(workspace.state).train:
            break
        case = make_phantom(number)
    case.scans["t2"].voxels[tuple(extent // 2 for extent in case.grid.shape)] += 50
    write_case(case, data)
    run_checked("run", data, "--model", "slice-cnn", *workspace_options)
    assert len(workspace.state.list_names("trained")) == len(trained) + 1
    assert set(list_version_names(workspace)) - set(versions) == {"slice-cnn/2"}
    records = json.loads(run_checked("runs", "--json", *workspace_options).stdout)
    assert [record["conclusion"]["trained"] for record in records][:2] == [["slice-cnn"], []]


def test_run_rejects_invalid_data_before_training(phantoms, workspace, tmp_path):
    def run_failing(data):
        result = run_glioflow("run", data, "--workspace", workspace.directory)
        run = list_runs(workspace)[0]
        assert (result.returncode, result.stdout, run.record.status) == (1, "", "failed")
        assert result.stderr.count(run.record.message) == 1
        assert "Traceback" not in result.stderr
        assert {step.step for step in run.steps} <= {"plan", "ingest", "validate"}
        return run.record.message

    assert "path is empty" in run_glioflow("run", "", "--workspace", workspace.directory).stderr
    (data := tmp_path / SPECIAL_NAME).mkdir()
    assert str(data) in run_failing(data)
    shutil.copytree(phantoms, data, dirs_exist_ok=True)
    missing, unreadable = sorted(data.glob("*/*_flair.nii.gz"))[:2]
    missing.unlink()
    unreadable.write_bytes(unreadable.read_bytes()[:500])
    message = run_failing(data)
    assert f"{missing.parent.name}: no FLAIR" in message
    assert unreadable.name in message
    assert "--skip-invalid" in message


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_attached_run_stops_with_command_and_excludes_second_run(stop_signal, phantoms, workspace):
    command = [*GLIOFLOW, "run", phantoms, "--workspace", workspace.directory]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            (run,) = wait_until(lambda: list_runs(workspace))
            wait_until(lambda: len(run.steps) > 1)
            with pytest.raises(StateLockedError, match=f"locked by run {run.id}"):
                launcher.start_run(workspace, workspace.load_raw_settings())
        finally:
            process.send_signal(stop_signal)
        assert "Traceback" not in process.stderr.read()
    wait_until(lambda: not run.is_alive)
    assert (run.record.status, process.returncode != 0) == ("cancelled", True)
    wait_until(lambda: not has_live_process(run), timeout_seconds=5)
    with hold_lease(workspace.state, "a test") as lease:
        assert lease.generation == 2


def test_killed_run_is_listed_as_failed(workspace):
    run = launcher.start_run(workspace, workspace.load_raw_settings())
    os.killpg(int(run.lock_path.read_text()), signal.SIGKILL)
    list(run.follow_events())
    assert find_run(workspace, run.id).record.status == "failed"
    assert "exited unexpectedly" in run.record.message


def has_live_process(run):
    return int(run.lock_path.read_text()) in {group for _, group in list_processes()}
