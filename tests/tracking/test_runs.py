import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from glioflow.tracking.client import TrackingClient
from glioflow.tracking.runs import TrackingRun, start_run
from tests.support.programs import find_free_port, wait_until


def test_log_metrics_warns_and_continues_when_server_is_unreachable(capsys):
    unreachable = TrackingClient(f"http://127.0.0.1:{find_free_port()}")
    TrackingRun(unreachable, "run").log_metrics({"loss": 1})
    assert "Training continues" in capsys.readouterr().err


def test_concurrent_processes_create_database_once(tmp_path):
    script = (
        "import sys; from glioflow.tracking.runs import TrackingClient, log_to_run, start_run\n"
        "tracking = TrackingClient(sys.argv[1])\n"
        "with start_run(tracking, 'run') as run: log_to_run(tracking, run.id, {}, ['note'])"
    )
    (tmp_path / "note").touch()
    command = [sys.executable, "-c", script, f"sqlite:///{tmp_path}/new/mlflow.db"]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(
            lambda _: subprocess.run(command, cwd=tmp_path, capture_output=True), "ab"
        )
    assert [(result.returncode, result.stdout + result.stderr) for result in results] == [
        (0, b"")
    ] * 2
    assert len(list((tmp_path / "new" / "mlartifacts").rglob("note"))) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "note"]


def get_run_status(tracking, run_id):
    with tracking.open_client() as client:
        return client.get_run(run_id).info.status


def test_run_of_killed_process_is_marked_killed(tracking):
    script = (
        "import os, sys; from glioflow.tracking.runs import TrackingClient, start_run\n"
        "with start_run(TrackingClient(sys.argv[1]), 'unet') as run:\n"
        "    print(run.id, flush=True); os.killpg(0, 9)"
    )
    command = [sys.executable, "-c", script, tracking.uri]
    result = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert result.returncode == -9
    wait_until(lambda: get_run_status(tracking, result.stdout.strip()) == "KILLED", 300)


def test_start_run_marks_only_abandoned_run_with_same_key(tracking):
    with start_run(tracking, "unet", exclusive_key="a") as finished:
        pass
    with (
        start_run(tracking, "unet", exclusive_key="a") as abandoned,
        start_run(tracking, "unet", exclusive_key="b") as other,
        start_run(tracking, "unet", exclusive_key="a") as latest,
    ):
        statuses = [
            get_run_status(tracking, run.id) for run in (finished, abandoned, other, latest)
        ]
    assert statuses == ["FINISHED", "KILLED", "RUNNING", "RUNNING"]
