import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from glioflow.storage import lease
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.lease import LeaseLostError, StateLockedError, hold_lease, release_lease
from glioflow.workspace import Workspace
from tests.support.cohorts import make_cohort
from tests.support.programs import GLIOFLOW, run_glioflow, run_in_background, wait_until

HOLDER_SCRIPT = """
import sys, time
from glioflow.storage.lease import hold_lease
from glioflow.storage.artifact_store import ArtifactStore

with hold_lease(ArtifactStore(sys.argv[1]), "the child"):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(params=["directory", "s3"])
def state(request, tmp_path):
    if request.param == "s3":
        return ArtifactStore(request.getfixturevalue("bucket") + "/state")
    return ArtifactStore(tmp_path / "state")


def is_lease_free(state):
    try:
        with hold_lease(state, "a probe"):
            return True
    except StateLockedError:
        return False


def advance_clock(monkeypatch, seconds):
    get_time = time.time
    monkeypatch.setattr(lease.time, "time", lambda: get_time() + seconds)


def test_concurrent_acquisition_admits_one_holder(state):
    def try_acquire(index):
        try:
            lease.reserve_lease(ArtifactStore(state.uri), f"run {index}", str(index), 600)
        except StateLockedError as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        errors = list(pool.map(try_acquire, range(8)))
    assert errors.count(None) == 1
    assert all(f"locked by run {errors.index(None)} on " in error for error in errors if error)


def test_lease_is_held_until_last_claim_is_withdrawn(state):
    with hold_lease(state, "run", holder_id="a"):
        with hold_lease(state, "task", holder_id="a") as shared_lease:
            assert shared_lease.generation == 1
        assert not is_lease_free(state)
    assert is_lease_free(state)


def test_handoff_reserves_lease_until_released(state):
    with hold_lease(state, "run", holder_id="a", handoff_seconds=600):
        pass
    release_lease(state, "b")
    assert not is_lease_free(state)
    release_lease(state, "a")
    assert is_lease_free(state)


@pytest.mark.parametrize("is_same_machine", [True, False])
def test_lease_expires_after_holder_is_killed(state, monkeypatch, is_same_machine):
    if not is_same_machine:
        monkeypatch.setattr(lease, "_get_pid_namespace", lambda: "another machine")
    command = [sys.executable, "-c", HOLDER_SCRIPT, state.uri]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        was_free = is_lease_free(state)
        holder.kill()
    assert not was_free
    assert is_lease_free(state) == is_same_machine
    advance_clock(monkeypatch, lease.CLAIM_TTL_SECONDS)
    assert is_lease_free(state)


def test_claim_is_renewed_in_background(state, monkeypatch):
    def read_expiry():
        (claim,) = json.loads(state.read_bytes(lease.LEASE_KEY))["claims"].values()
        return claim["expires_at"]

    monkeypatch.setattr(lease, "_RENEWAL_SECONDS", 0.05)
    with hold_lease(state, "run"):
        first_expiry = read_expiry()
        assert wait_until(lambda: read_expiry() > first_expiry)


def test_replaced_holder_is_interrupted(state, monkeypatch):
    monkeypatch.setattr(lease, "_RENEWAL_SECONDS", 0.05)
    successor = lease.Lease(holder_id="b", description="run b", generation=2)

    def run_until_interrupted():
        with hold_lease(state, "run a"):
            state.update_bytes(lease.LEASE_KEY, lambda _: successor.model_dump_json().encode())
            time.sleep(120)
            pytest.fail("the block was not interrupted")

    with pytest.raises(LeaseLostError, match="acquired by run b"):
        run_until_interrupted()


def test_stale_generation_is_rejected(state):
    with hold_lease(state, "run a", holder_id="a") as first_lease:
        pass
    with hold_lease(state, "run a", holder_id="a", generation=first_lease.generation):
        pass
    assert is_lease_free(state)
    with pytest.raises(LeaseLostError), ExitStack() as stack:
        stack.enter_context(hold_lease(state, "run a", holder_id="a", generation=1))


def test_concurrent_runs_on_one_s3_state_admit_one(bucket, phantoms, tmp_path):
    options = [phantoms, "--set", f"state_uri={bucket}/state", "--workspace"]
    processes = [
        subprocess.Popen(
            [*GLIOFLOW, "run", *options, tmp_path / name], stderr=subprocess.PIPE, text=True
        )
        for name in "ab"
    ]
    try:
        (rejected,) = wait_until(lambda: [item for item in processes if item.poll() is not None])
        wait_until(lambda: ArtifactStore(f"{bucket}/state").list_names("prepared"), 300)
        (run_directory,) = tmp_path.glob("*/runs/[!.]*")
        assert rejected.returncode == 1
        assert f"locked by run {run_directory.name} on " in rejected.stderr.read()
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
            process.communicate()


def test_data_add_waits_for_lease(phantoms, tmp_path):
    workspace = Workspace.from_directory(tmp_path / "workspace")
    command = [*GLIOFLOW, "data", "add", phantoms, "--workspace", workspace.directory]
    with hold_lease(workspace.state, "run a"):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "locked by run a" in process.stderr.readline()
        assert not workspace.state.list_names("dvc")
    process.communicate()
    assert process.returncode == 0
    assert workspace.state.list_names("dvc")


def test_gc_during_step_train_deletes_no_checkpoint(phantoms, tmp_path):
    workspace = Workspace.from_directory(tmp_path / "workspace")
    cohort, split = make_cohort(workspace.load_settings(None, {"data.source": phantoms}))
    options = ["--cohort", cohort, "--split", split, "--workspace", workspace.directory]
    options += ["--set", "training.checkpoint_seconds=0", "--set", "slice-cnn.batch_size=2"]
    options += ["--set", "slice-cnn.steps=400"]
    samples = tmp_path / "samples"
    result = run_glioflow("step", "augment", "--model", "slice-cnn", "--out", samples, *options)
    assert result.returncode == 0, result.stderr
    command = [
        *GLIOFLOW,
        "step",
        "train",
        "--samples",
        samples,
        "--out",
        tmp_path / "out",
        *options,
    ]
    with run_in_background(command, lambda: workspace.state.list_names("checkpoints")) as training:
        training.send_signal(signal.SIGSTOP)
        result = run_glioflow("gc", "--unfinished", "--workspace", workspace.directory)
    assert result.returncode == 1
    assert "locked by `glioflow step train`" in result.stderr
    assert len(workspace.state.list_names("checkpoints")) == 1
