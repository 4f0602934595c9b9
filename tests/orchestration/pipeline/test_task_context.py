"""A task's lease and environment, and what the exit task reports about it."""

import os
from pathlib import Path

import psutil
import pytest

from glioflow.errors import GlioflowError
from glioflow.orchestration.pipeline.compiler import write_pipeline
from glioflow.orchestration.pipeline.lifecycle import end_run, mark_success
from glioflow.orchestration.pipeline.parameters import RunContext, encode_json, encode_task_settings
from glioflow.orchestration.pipeline.task_context import run_task, run_task_with_lease
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.keys import OUTCOMES
from glioflow.storage.lease import StateLockedError, hold_lease, release_lease
from tests.support.pods import start_pipeline
from tests.support.programs import wait_until


@pytest.fixture
def raw_settings(tmp_path, webhook):
    return {
        "state_uri": str(tmp_path / "state"),
        "tracking_uri": f"sqlite:///{tmp_path}/mlflow.db",
        "webhook": webhook.url,
    }


def is_locked(raw_settings):
    try:
        with hold_lease(ArtifactStore(raw_settings["state_uri"]), "the test"):
            return False
    except StateLockedError:
        return True


def fail_task(raw_settings, run_id, message, step="train", **job):
    settings = encode_task_settings(raw_settings, RunContext(run_id))
    with pytest.raises(SystemExit), run_task(step, settings, **job):
        raise GlioflowError(message)


def list_messages(webhook):
    return [post["message"] for post in webhook.posts]


def test_killed_task_notifies_webhook(bucket, raw_settings, webhook, tmp_path):
    state, pipeline_path = ArtifactStore(f"{bucket}/state"), tmp_path / "pipeline.yaml"
    write_pipeline(
        raw_settings | {"state_uri": state.uri, "tracking_uri": webhook.url}, pipeline_path
    )
    log = Path(tmp_path / "artifacts.log")
    # While the test has the lease, `plan` waits for it and cannot finish before it is killed.
    with hold_lease(state, "the test"), start_pipeline(pipeline_path, log.with_suffix("")) as run:
        wait_until(lambda: log.exists() and "is locked by the test" in log.read_text())
        psutil.Process(run.pid).children(recursive=True)[-1].kill()
        assert run.wait(300) != 0
        assert is_locked({"state_uri": state.uri})
    assert list_messages(webhook) == ["plan was killed: it ran out of memory, or its pod was lost."]
    assert state.list_names(OUTCOMES) == []


def test_end_run_reports_only_its_own_failure(raw_settings, webhook):
    for run_id in ("a", "b"):
        fail_task(raw_settings, run_id, f"error in {run_id}")
        release_lease(ArtifactStore(raw_settings["state_uri"]), run_id)
    mark_success(encode_task_settings(raw_settings, RunContext("c")))
    for run_id in ("c", "b", "a"):
        end_run(encode_json(raw_settings), "", run_id)
    assert list_messages(webhook) == ["error in b", "error in a"]


def test_end_run_omits_duplicate_and_retried_failures(raw_settings, webhook):
    fail_task(raw_settings, "a", "transient error")
    with run_task("train", encode_task_settings(raw_settings, RunContext("a"))):
        pass
    for shard in (0, 1):
        fail_task(raw_settings, "a", "permanent error", "evaluate", shard=shard)
    end_run(encode_json(raw_settings), "", "a")
    assert list_messages(webhook) == ["permanent error"]


def test_failure_outside_step_notifies_webhook(raw_settings, webhook, monkeypatch):
    monkeypatch.setenv("GLIOFLOW_WEBHOOK", webhook.url)
    end_run(encode_json(raw_settings), "", "no-task-started")
    end_run("sede: 1", raw_settings["state_uri"], "unknown-setting")
    fail_task(raw_settings | {"folds": 99}, "invalid-value", "not reached")
    end_run(encode_json(raw_settings | {"folds": 99}), "", "invalid-value")
    driver_error, unknown_setting, invalid_value = list_messages(webhook)
    assert "KFP could not start a task" in driver_error
    assert "Did you mean seed?" in unknown_setting
    assert "folds" in invalid_value


def test_lease_is_held_between_tasks_until_exit_task(raw_settings):
    with run_task("plan", encode_task_settings(raw_settings, RunContext("a"))):
        pass
    end_run(encode_json(raw_settings), "", "another-run")
    assert is_locked(raw_settings)
    end_run(encode_json(raw_settings), "", "a")
    assert not is_locked(raw_settings)


def test_task_fails_if_lease_changed_holder_since_plan(raw_settings):
    with run_task_with_lease("plan", encode_task_settings(raw_settings, RunContext("a"))) as (
        _,
        lease,
    ):
        settings = encode_task_settings(raw_settings, RunContext("a", lease.generation))
    release_lease(
        ArtifactStore(raw_settings["state_uri"]), "a"
    )  # The effect of an expired hand-off.
    with run_task("ingest", settings):
        pass
    release_lease(ArtifactStore(raw_settings["state_uri"]), "a")
    with hold_lease(ArtifactStore(raw_settings["state_uri"]), "glioflow gc"):
        pass
    with pytest.raises(SystemExit, match="acquired by glioflow gc"), run_task("train", settings):
        pytest.fail("the step ran")


def test_standalone_component_holds_lease_for_its_duration(raw_settings):
    with run_task("ingest", encode_json(raw_settings)):
        assert is_locked(raw_settings)
    assert not is_locked(raw_settings)
    assert ArtifactStore(raw_settings["state_uri"]).list_names(OUTCOMES) == []


def test_prefixed_aws_variables_override_plain_ones(raw_settings, monkeypatch):
    names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    for name in names:
        monkeypatch.setenv(name, "plain")
    with run_task("ingest", encode_json(raw_settings)):
        assert [os.environ.get(name) for name in names] == ["plain"] * 4
    for name in names[:3]:
        monkeypatch.setenv(f"GLIOFLOW_{name}", "prefixed")
    with run_task("ingest", encode_json(raw_settings)):
        assert [os.environ.get(name) for name in names] == ["prefixed"] * 3 + [None]
