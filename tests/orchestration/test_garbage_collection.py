import os
import time

from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.splitting.cohort import Cohort
from glioflow.inference.bundle import Bundle
from glioflow.orchestration.run_store import RunMarkers, RunRecord
from glioflow.registry.registration import register_bundle
from glioflow.registry.resolution import resolve_model
from glioflow.storage.keys import OUTCOMES
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort, make_settings


def run_gc(workspace, *options):
    command = ["gc", *options, "--workspace", str(workspace.directory)]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def write_ended_run(workspace, run_id, status):
    RunRecord(raw_settings={}, started_by="command", status=status, ended=time.time()).write_file(
        workspace.directory / "runs" / run_id / "run.json"
    )
    (workspace.directory / "runs" / run_id / "runner.lock").touch()


def test_gc_deletes_caches_and_retains_data(tmp_path, workspace, phantoms):
    make_cohort(make_settings(tmp_path, phantoms))
    state = workspace.state
    for name in (".partial-old", ".partial-young"):
        state.write_bytes(f"prepared/{name}", b"half")
    os.utime(state.directory / "prepared/.partial-old", (0, 0))

    assert "12 prepared cases" in run_gc(workspace, "--dry-run")
    assert len(state.list_names("prepared")) == 12
    state.write_bytes("evaluations/key-maps/case.nii.gz", b"map")
    run_gc(workspace)
    assert not state.list_names("evaluations")
    assert [path.name for path in (state.directory / "prepared").iterdir()] == [".partial-young"]
    cohort = Cohort.load_current(state)
    assert all(cohort.load_preprocessed(entry).label_map.any() for entry in cohort.cases)


def test_gc_retains_all_networks_of_registered_ensemble(tmp_path, tracking, workspace):
    state, bundle = workspace.state, make_bundle(tmp_path / "bundle", members=["fold", "whole"])
    register_bundle(bundle, tracking, state)
    for key in ("fold", "other", "whole"):
        state.upload_artifact(f"trained/{key}", bundle)
    run_gc(workspace, "--unfinished")
    assert sorted(state.list_names("trained")) == ["fold", "whole"]


def test_gc_retains_unfinished_outputs_until_a_run_succeeds(tmp_path, tracking, workspace):
    state, bundle = workspace.state, make_bundle(tmp_path / "bundle")
    register_bundle(bundle, tracking, state)
    key = Bundle.from_directory(bundle).manifest.lineage.key
    for stored_key in (f"trained/{key}", "trained/other", "checkpoints/other", "bundles/other"):
        state.upload_artifact(stored_key, bundle)

    write_ended_run(workspace, "1", "failed")
    run_gc(workspace)
    assert state.has_key("checkpoints/other")
    assert state.has_key("trained/other")

    write_ended_run(workspace, "2", "succeeded")
    run_gc(workspace, "--keep-runs", "1")
    assert (state.list_names("trained"), state.list_names("checkpoints")) == ([key], [])
    assert state.list_names("bundles") == [
        resolve_model("unet/1", tracking, state).bundle_path.name
    ]
    assert [path.name for path in workspace.directory.glob("runs/[!.]*")] == ["2"]


def test_gc_deletes_only_expired_run_markers(workspace):
    state = workspace.state
    RunMarkers(state, "cancelled").write_failure("train unet", "train unet was killed")
    os.utime(state.directory / OUTCOMES / "cancelled.train-unet.failed", (0, 0))
    RunMarkers(state, "finishing").mark_success()
    assert "1 markers of cancelled runs" in run_gc(workspace)
    assert state.list_names(OUTCOMES) == ["finishing.succeeded"]


def test_gc_keeps_checkpoint_written_after_last_run(workspace):
    write_ended_run(workspace, "1", "succeeded")
    workspace.state.write_bytes("checkpoints/later", b"weights")
    os.utime(workspace.state.directory / "checkpoints/later", (time.time() + 5,) * 2)
    run_gc(workspace)
    assert workspace.state.list_names("checkpoints") == ["later"]
