import pytest

from glioflow.errors import InputError
from glioflow.orchestration.pipeline.parameters import adapt_to_cluster
from glioflow.orchestration.run_store import PipelineRun, RunRecord
from glioflow.orchestration.scheduling import schedule
from glioflow.workspace import Workspace
from tests.support.consoles import create_browser_client, serve_console_in_thread
from tests.support.programs import run_glioflow

SECRET = "hunter2"
SETTINGS = {
    "webhook": f"http://127.0.0.1:1/{SECRET}",
    "data.source": f"s3://key:{SECRET}/{SECRET}@scans/new",
    "data.remote": f"http://127.0.0.1:1/dvc?a=1&X-Amz-Signature={SECRET}",
    "cluster.s3_endpoint": f"http://me:{SECRET}@{SECRET}@127.0.0.1:1",
}


@pytest.fixture
def workspace(tmp_path):
    return Workspace.from_directory(tmp_path / "workspace")


def test_settings_command_hides_secrets(workspace):
    settings = SETTINGS | {"tracking_uri": f"http://me:{SECRET} {SECRET}@127.0.0.1:1/mlflow"}
    workspace.params_path.write_text("\n".join(f"{key}: {url}" for key, url in settings.items()))
    output = run_glioflow("settings", "--workspace", workspace.directory).stdout
    assert SECRET not in output
    for line in (
        'webhook: "(hidden)"',
        'tracking_uri: "http://127.0.0.1:1/mlflow"',
        'data.source: "s3://scans/new"',
    ):
        assert f"\n{line}" in output


@pytest.mark.parametrize(
    ("params", "assignment", "cause"),
    [
        (f"webhook: chat.example/{SECRET}", "seed=1", "webhook cannot be"),
        (f"webhook: http://a/{SECRET}\nwebhook: http://b/{SECRET}", "seed=1", "duplicate key"),
        ("", f"webhook:http://a/{SECRET}", "expected KEY=VALUE"),
        ("", f"webhook:http://a/{SECRET}?a=b", "no setting webhook"),
        ("", f"serving.endpoint=http://me:{SECRET * 20}@a", "serving.endpoint cannot be"),
        ("", f"state_uri=ftp://me:{SECRET}@127.0.0.1", "ftp://127.0.0.1"),
        ("", f"tracking_uri=postgresql://127.0.0.1/db?password={SECRET}", "Unsupported"),
        ("", f"tracking_uri=http://127.0.0.1:{SECRET}/x@127.0.0.1:1", "percent-encode"),
    ],
)
def test_error_messages_hide_secrets(workspace, params, assignment, cause):
    key, _, value = assignment.partition("=")
    is_service = key in ("state_uri", "tracking_uri")
    workspace.params_path.write_text(f"{key}: {value}" if is_service else params)
    command = ["models", "export", "unet", "-o", "out"] if is_service else ["settings"]
    command += [] if is_service else ["--set", assignment]
    result = run_glioflow(*command, "--workspace", workspace.directory, cwd=workspace.directory)
    assert cause in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_runs_schedule_and_pages_hide_secrets(workspace):
    workspace.params_path.write_text(f"cluster.s3_endpoint: {SETTINGS['cluster.s3_endpoint']}")
    schedule.set_schedule(workspace, "0 2 29 2 *", SETTINGS)
    run = PipelineRun(workspace.directory / "runs" / "20240101-000000-0000")
    RunRecord(
        raw_settings=SETTINGS,
        started_by="command",
        status="failed",
        message=f"{SETTINGS['data.source']} is empty.",
    ).write_file(run.directory / "run.json")
    run.lock_path.touch()
    outputs = [
        run_glioflow(*command.split(), "--workspace", workspace.directory).stdout
        for command in ("runs", "runs --json", "schedule show", "schedule show --json")
    ]
    with serve_console_in_thread(workspace) as url, create_browser_client(url) as client:
        outputs += [client.get(path).text for path in (f"/runs/{run.id}", "/schedule")]
    for output in outputs:
        assert "s3://scans/new" in output
        assert SECRET not in output


def test_credentials_are_not_compiled_into_pipeline():
    with pytest.raises(InputError, match=r"cluster\.s3_endpoint contains credentials") as raised:
        adapt_to_cluster({"cluster.s3_endpoint": SETTINGS["cluster.s3_endpoint"]})
    assert SECRET not in str(raised.value)
