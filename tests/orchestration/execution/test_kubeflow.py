import json
import re
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

from glioflow.errors import GlioflowError
from glioflow.orchestration.execution import kubeflow, launcher
from glioflow.orchestration.pipeline.parameters import parse_arguments
from glioflow.orchestration.run_store import list_runs
from glioflow.orchestration.scheduling import schedule
from glioflow.steps import STEPS
from tests.support.backend_rules import read_noncompliant_pipeline
from tests.support.kfp_api import TOKEN, serve_kfp_api, validate_request
from tests.support.programs import find_free_port, run_glioflow, wait_until

SWAGGER = Path(__file__).parents[4] / "shared/specs/kfp-api-v2beta1.swagger.json"
RAW_SETTINGS = {"data.source": "s3://scans/brats", "cluster.namespace": "lab", "folds": 5}


@pytest.fixture
def api(monkeypatch):
    """The fake API. If the swagger specification is available, every request must satisfy it."""
    monkeypatch.setenv(kubeflow.TOKEN_VARIABLE, TOKEN)
    with serve_kfp_api() as api:
        yield api
    if SWAGGER.exists():
        swagger = json.loads(SWAGGER.read_text())
        for request in api.requests:
            validate_request(request, swagger)


def parse_job_settings(job):
    parameters = dict(job["runtime_config"]["parameters"])
    return parse_arguments(parameters.pop("settings"), parameters)


def test_run_on_kubeflow_uploads_submits_and_polls(api, workspace):
    options = ["--on", api.url, "--namespace", "lab", "--image", "lab/glioflow:7"]
    result = run_glioflow(
        "run", "s3://scans/brats", "--set", "folds=5", "--workspace", workspace.directory, *options
    )
    assert result.returncode == 0, result.stderr
    (run,), (version,), (experiment,) = map(api.list_resources, ("runs", "versions", "experiments"))
    assert result.stdout == f"Finished. Results: {api.url}/#/runs/details/{run['run_id']}\n"
    for state in ("running", "succeeded"):
        assert set(re.findall(f"^(.*): {state}$", result.stderr, re.MULTILINE)) == {
            *(*STEPS, "plan", "ingest-shard", "score-shard", "report", "notify")
        }
    assert (
        run["pipeline_version_reference"]["pipeline_version_id"] == version["pipeline_version_id"]
    )
    assert (run["experiment_id"], experiment["namespace"]) == (experiment["experiment_id"], "lab")
    spec = version["pipeline_spec"]
    assert {
        executor["container"]["image"] for executor in spec["deploymentSpec"]["executors"].values()
    } == {"lab/glioflow:7"}
    assert set(run["runtime_config"]["parameters"]) <= set(
        spec["root"]["inputDefinitions"]["parameters"]
    )
    raw_settings = parse_job_settings(run)
    assert (raw_settings["data.source"], raw_settings["folds"]) == ("s3://scans/brats", "5")
    assert raw_settings["state_uri"].startswith("s3://")
    assert not any(
        TOKEN in path.read_text() for path in list_runs(workspace)[0].directory.glob("*.*")
    )


def test_failed_run_raises_and_cancelled_run_is_terminated(api, workspace):
    api.states = ["FAILED"]
    with pytest.raises(GlioflowError, match=r"The run failed.*/#/runs/details/"):
        launcher.run(workspace=workspace.directory, on=api.url)
    api.states = ["RUNNING"]
    run = launcher.start_run(
        workspace, workspace.load_raw_settings(None, {"seed": 1}), kubeflow_url=api.url
    )
    wait_until(lambda: run.record.kfp_id)
    launcher.cancel_run(run)
    assert (api.states, run.record.status, run.is_alive) == (["CANCELED"], "cancelled", False)
    assert len(api.list_resources("versions")) == 1


@pytest.mark.parametrize("kind", ["runs", "recurringruns"])
def test_rejected_service_account_error_names_fix(api, kind):
    def create_job():
        raw_settings = RAW_SETTINGS | {"cluster.service_account": "glioflow-pipeline"}
        with kubeflow.connect_to_kubeflow(api.url, raw_settings) as kfp:
            kfp.submit_run("test") if kind == "runs" else kfp.replace_recurring_run("0 0 2 * * 0")

    with pytest.raises(GlioflowError, match=r"not allowed.*ALLOWEDSERVICEACCOUNTS"):
        create_job()
    api.allowed_accounts = ["glioflow-pipeline"]
    with pytest.raises(GlioflowError, match=r"403.*verb `use`"):
        create_job()
    api.usable_accounts = ["glioflow-pipeline"]
    create_job()
    assert [job["service_account"] for job in api.list_resources(kind)] == ["glioflow-pipeline"]


def test_pipeline_with_unknown_field_is_rejected(api, tmp_path):
    (path := tmp_path / "pipeline.yaml").write_bytes(read_noncompliant_pipeline())
    with (
        pytest.raises(GlioflowError, match=r"400.*policy.*2\.16 or later"),
        kubeflow.connect_to_kubeflow(api.url, {}) as kfp,
    ):
        kfp.client.upload_pipeline(str(path), "glioflow")


def test_schedule_maintains_one_recurring_run(api, workspace):
    schedule.set_schedule(workspace, "0 1 * * *", RAW_SETTINGS, kubeflow_url=api.url)
    schedule.set_schedule(workspace, "0 2 * * 7", RAW_SETTINGS, kubeflow_url=api.url)
    (job,) = api.list_resources("recurringruns")
    assert job["trigger"] == {"cron_schedule": {"cron": "0 0 2 * * 0"}}
    assert (job["max_concurrency"], job["no_catchup"], job["namespace"]) == ("1", True, "lab")
    assert parse_job_settings(job)["data.source"] == "s3://scans/brats"

    schedule.set_paused(workspace)
    assert job["status"] == "DISABLED"
    schedule.set_paused(workspace, paused=False)
    assert not schedule.fetch_schedule(workspace).paused
    job["status"] = "DISABLED"  # As from KFP's own UI.
    assert schedule.fetch_schedule(workspace).paused
    with pytest.raises(GlioflowError, match="both would start runs"):
        schedule.set_schedule(workspace, "0 2 * * 0")
    schedule.remove_schedule(workspace)
    assert (api.list_resources("recurringruns"), schedule.read_schedule(workspace)) == ([], None)


@pytest.mark.usefixtures("shared_directory")
def test_validate_request_rejects_invalid_requests(api, workspace):
    schedule.set_schedule(workspace, "0 2 * * 0", RAW_SETTINGS, kubeflow_url=api.url)
    swagger, request = json.loads(SWAGGER.read_text()), api.requests[-1]
    validate_request(request, swagger)
    for invalid_fields in ({"cron": "0 2 * * 0"}, {"mode": "ON"}):
        with pytest.raises(jsonschema.ValidationError):
            validate_request(replace(request, body=request.body | invalid_fields), swagger)
    with pytest.raises(AssertionError):
        validate_request(replace(request, query={"force": "true"}), swagger)


def test_connection_errors_raise_glioflow_error(api, workspace, monkeypatch):
    with pytest.raises(GlioflowError, match="is on this machine"):
        launcher.run(workspace.directory, workspace=workspace.directory, on=api.url)
    with pytest.raises(GlioflowError, match="--on takes the URL"):
        launcher.validate_run_target("", {})
    with (
        pytest.raises(GlioflowError, match="is unreachable"),
        kubeflow.connect_to_kubeflow(f"http://127.0.0.1:{find_free_port()}", {}) as connection,
    ):
        connection.list_recurring_runs()
    monkeypatch.setenv(kubeflow.TOKEN_VARIABLE, "another")
    with (
        pytest.raises(GlioflowError, match=r"returned HTTP 401.*GLIOFLOW_KUBEFLOW_TOKEN"),
        kubeflow.connect_to_kubeflow(api.url, {}) as connection,
    ):
        connection.list_recurring_runs()
