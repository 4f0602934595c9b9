import json
from datetime import UTC, datetime, timedelta

import pytest

from glioflow.orchestration.execution import launcher
from glioflow.orchestration.run_store import PipelineRun, RunRecord, list_runs
from glioflow.orchestration.scheduling import schedule
from glioflow.orchestration.scheduling.scheduler import run_scheduler, trigger_if_due
from glioflow.storage.lease import hold_lease
from tests.support.programs import run_glioflow, wait_until


@pytest.fixture
def daily(workspace, webhook, tmp_path):
    """A daily schedule whose runs fail immediately, because the source is empty."""
    (tmp_path / "empty").mkdir()
    overrides = {"data.source": tmp_path / "empty", "webhook": webhook.url}
    yield schedule.set_schedule(workspace, "0 2 * * *", overrides, timezone="UTC")
    for run in list_runs(workspace):
        launcher.cancel_run(run)


def get_time_in_days(count):
    return datetime.now(UTC) + timedelta(days=count)


def test_schedule_commands_set_pause_resume_show_and_remove(workspace):
    def run_command(*arguments):
        return run_glioflow("schedule", *arguments, "--workspace", workspace.directory)

    output = run_command("set", "0 2 * * 0", "--timezone", "Asia/Tokyo", "--model", "unet").stdout
    assert all(
        arguments in output for arguments in ("Sunday", "Time zone: Asia/Tokyo", "Next: Sun ")
    )
    assert "Paused" in run_command("pause").stdout
    assert "Next" in run_command("resume").stdout
    document = json.loads(run_command("show", "--json").stdout)
    assert document["overrides"] == {"models": "unet"}
    assert document["next"][0].endswith("T02:00:00+09:00")
    assert run_command("remove").returncode == 0
    assert "no schedule" in run_command("pause").stderr


def test_missed_times_start_one_run_and_notify_failure(workspace, daily, webhook):
    schedule.write_schedule(workspace, daily, due_after=get_time_in_days(-3))
    with run_scheduler(workspace):
        (run,) = wait_until(lambda: list_runs(workspace))
    list(run.follow_events())
    assert (run.record.status, run.record.started_by) == ("failed", "schedule")
    assert [post["message"] for post in webhook.posts] == [run.record.message]
    assert trigger_if_due(workspace, schedule.read_schedule(workspace).due_after) is None


def test_scheduler_continues_after_unreadable_schedule(workspace, daily, capsys):
    schedule.write_schedule(workspace, daily, due_after=get_time_in_days(-3))
    path = schedule._get_schedule_path(workspace)
    content = path.read_bytes()
    path.write_text("{")
    with run_scheduler(workspace):
        wait_until(lambda: "Checking the schedule failed" in capsys.readouterr().err)
        path.write_bytes(content)
        (run,) = wait_until(lambda: list_runs(workspace))
    assert run.record.started_by == "schedule"


def test_trigger_waits_for_cron_time_and_lease(workspace, daily):
    due = next(daily.expression.iterate_times(daily.due_after))
    assert trigger_if_due(workspace, due - timedelta(seconds=1)) is None
    with hold_lease(workspace.state, "a test"):
        assert trigger_if_due(workspace, due) is None
    assert trigger_if_due(workspace, due) is not None


def test_resume_skips_times_missed_while_paused(workspace, daily):
    schedule.write_schedule(workspace, daily, due_after=get_time_in_days(-3), paused=True)
    assert trigger_if_due(workspace) is None
    assert trigger_if_due(workspace, schedule.set_paused(workspace, paused=False).due_after) is None


def test_trigger_reports_start_failure(workspace, daily, webhook):
    workspace.params_path.write_text("sede: 1")
    assert trigger_if_due(workspace, get_time_in_days(1)) is None
    assert "Did you mean seed?" in schedule.read_schedule(workspace).last_result
    assert "Did you mean seed?" in webhook.posts[0]["text"]


def test_json_output_omits_secrets(workspace):
    overrides = {
        "webhook": "http://127.0.0.1/hunter2",
        "tracking_uri": "http://me:hunter2@127.0.0.1",
    }
    schedule.set_schedule(workspace, "0 2 29 2 *", overrides)
    run = PipelineRun(workspace.directory / "runs" / "1")
    RunRecord(raw_settings=overrides, started_by="command").write_file(run.directory / "run.json")
    run.lock_path.touch()
    for command in (["runs"], ["schedule", "show"]):
        output = run_glioflow(*command, "--json", "--workspace", workspace.directory).stdout
        assert '"tracking_uri": "http://127.0.0.1"' in output
        assert "hunter2" not in output
