"""Runs and recurring runs on Kubeflow Pipelines, through KFP's own client."""

import inspect
import io
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kfp
import urllib3
from kfp_server_api import ApiException

from glioflow.config.schema import ClusterSettings, Settings
from glioflow.errors import GlioflowError
from glioflow.orchestration.pipeline import components
from glioflow.orchestration.pipeline.compiler import compute_version_name, write_pipeline
from glioflow.orchestration.pipeline.parameters import to_arguments
from glioflow.orchestration.run_store import PipelineRun
from glioflow.progress import log_message
from glioflow.redaction import redact_credentials

TOKEN_VARIABLE = "GLIOFLOW_KUBEFLOW_TOKEN"
_PIPELINE_NAME = "glioflow"
_RECURRING_RUN_NAME = "glioflow-retraining"
_POLL_SECONDS = 2
_POLL_TIMEOUT_SECONDS = 600
# A run's task list holds every Argo node: also drivers, loops and attempts such as `executor(0)`.
_TASK_NAMES = {
    name.replace("_", "-") for name, _ in inspect.getmembers(components, inspect.isfunction)
}


@dataclass(frozen=True)
class KubeflowConnection:
    client: Any
    settings: ClusterSettings
    raw_settings: Mapping[str, Any]

    def submit_run(self, name: str) -> str:
        """Start a run and return its KFP ID."""
        return self.client.run_pipeline(
            job_name=f"{_PIPELINE_NAME} {name}", **self._create_job_arguments()
        ).run_id

    def replace_recurring_run(self, cron: str) -> None:
        """Create the recurring run, then delete the previous one, as KFP cannot edit it."""
        previous_runs = self.list_recurring_runs()
        self.client.create_recurring_run(
            job_name=_RECURRING_RUN_NAME,
            cron_expression=cron,
            max_concurrency="1",  # The API encodes 64-bit integers as strings.
            no_catchup=True,
            namespace=self.settings.namespace,
            **self._create_job_arguments(),
        )
        for recurring_run in previous_runs:
            self.client.delete_recurring_run(recurring_run.recurring_run_id)

    def list_recurring_runs(self) -> list[Any]:
        response = self.client.list_recurring_runs(
            namespace=self.settings.namespace,
            filter=_create_name_filter(_RECURRING_RUN_NAME),
            page_size=100,
        )
        return response.recurring_runs or []

    def _create_job_arguments(self) -> dict[str, Any]:
        pipeline_id, version = self._upload_pipeline()
        experiment = self.client.create_experiment(
            _PIPELINE_NAME, namespace=self.settings.namespace
        )
        return {
            "experiment_id": experiment.experiment_id,
            "pipeline_id": pipeline_id,
            "version_id": version,
            "params": to_arguments(self.raw_settings),
            "service_account": self.settings.service_account,
        }

    def _upload_pipeline(self) -> tuple[str, str]:
        """Return the IDs of the pipeline and its version, uploading whichever is missing."""
        client, namespace = self.client, self.settings.namespace
        # The other settings are run parameters, so changing them creates no new version.
        compile_settings = {
            key: value
            for key, value in self.raw_settings.items()
            if key.startswith("cluster.") or key.endswith("_uri")
        }
        with tempfile.TemporaryDirectory() as directory:
            write_pipeline(compile_settings, path := Path(directory, "glioflow.yaml"))
            name = compute_version_name(path)
            pipeline_id = (
                client.get_pipeline_id(_PIPELINE_NAME, namespace)
                or client.upload_pipeline(
                    str(path), _PIPELINE_NAME, namespace=namespace
                ).pipeline_id
            )
            versions = client.list_pipeline_versions(
                pipeline_id, filter=_create_name_filter(name)
            ).pipeline_versions
            version = (
                versions[0]
                if versions
                else client.upload_pipeline_version(str(path), name, pipeline_id)
            )
        return pipeline_id, version.pipeline_version_id


@contextmanager
def connect_to_kubeflow(url: str, raw_settings: Mapping[str, Any]) -> Iterator[KubeflowConnection]:
    """Connect to KFP at `url`. API errors inside the block are raised as `GlioflowError`."""
    settings, token = Settings.from_dict(raw_settings).cluster, os.environ.get(TOKEN_VARIABLE)
    with _translate_api_errors(url), warnings.catch_warnings(action="ignore"):
        # KFP's client would retry this for 25 s, and accept a login page as healthy.
        health = urllib3.request(
            "GET",
            f"{url}/apis/v2beta1/healthz",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=10,
            retries=False,
        )
        if health.status != 200 or not health.data.startswith(b"{"):
            raise ApiException(health.status, "unexpected response to the API's health check.")
        client = kfp.Client(url, existing_token=token, namespace=settings.namespace or "kubeflow")
        with redirect_stdout(io.StringIO()):  # KFP prints a link to each new resource.
            yield KubeflowConnection(client, settings, raw_settings)


@contextmanager
def _translate_api_errors(url: str) -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        cause = " ".join(str(error.body or error.reason).split())
        raise GlioflowError(
            f"Kubeflow Pipelines at {url} returned HTTP {error.status}: {cause[:300]} "
            f"{_suggest_fix(cause)}"
        ) from error
    except urllib3.exceptions.HTTPError as error:
        raise GlioflowError(
            f"Kubeflow Pipelines at {url} is unreachable. Check the URL, or your "
            "`kubectl port-forward`."
        ) from error


def _suggest_fix(cause: str) -> str:
    if re.search(r"Resource:serviceaccounts\b", cause):
        return (
            "The caller needs the verb `use` on cluster.service_account: add it to the "
            "RoleBinding glioflow-pipeline-user."
        )
    if re.search(r"service ?account.*not allowed", cause, re.IGNORECASE):
        return (
            "Add cluster.service_account to ALLOWEDSERVICEACCOUNTS on KFP's API server, as "
            "k8s/kfp-api-server.yaml does."
        )
    if "unknown field" in cause:
        return "glioflow needs Kubeflow Pipelines 2.16 or later."
    return f"Check the URL, --namespace and the token in ${TOKEN_VARIABLE}."


def execute_on_kubeflow(run: PipelineRun) -> None:
    """Submit `run` and log its tasks' states until it ends."""
    url, raw_settings = str(run.record.kubeflow_url), run.record.raw_settings
    with connect_to_kubeflow(url, raw_settings) as cluster:
        run.update_record(kfp_id=cluster.submit_run(run.id))
    record = run.record
    services = redact_credentials(f"{raw_settings['state_uri']} and {raw_settings['tracking_uri']}")
    log_message(f"Started {record.kubeflow_run_url}, on {services}.")
    logged_states: dict[str, str] = {}
    last_response_time = time.monotonic()
    while True:
        try:
            with _translate_api_errors(url):
                remote_run = cluster.client.get_run(record.kfp_id)
        except GlioflowError as error:
            if time.monotonic() - last_response_time > _POLL_TIMEOUT_SECONDS:
                raise GlioflowError(
                    f"{error} The run may still be running: {record.kubeflow_run_url}"
                ) from error
        else:
            last_response_time = time.monotonic()
            if _has_run_ended(run, remote_run, logged_states):
                return
        time.sleep(_POLL_SECONDS)


def _has_run_ended(run: PipelineRun, remote_run: Any, logged_states: dict[str, str]) -> bool:
    for task in (remote_run.run_details and remote_run.run_details.task_details) or []:
        is_step = task.display_name in _TASK_NAMES
        if is_step and task.state and logged_states.get(task.task_id) != task.state:
            logged_states[task.task_id] = task.state
            log_message(f"{task.display_name}: {task.state.lower()}")
    if remote_run.state == "FAILED":
        cause = f" {remote_run.error.message}" if remote_run.error else ""
        raise GlioflowError(
            f"The run failed.{cause} See the failed task's log: {run.record.kubeflow_run_url}"
        )
    if remote_run.state == "CANCELED":
        run.record_end("cancelled", "The run was cancelled in Kubeflow.")
    return remote_run.state in ("SUCCEEDED", "SKIPPED", "CANCELED")


def _create_name_filter(name: str) -> str:
    predicate = {"operation": "EQUALS", "key": "display_name", "string_value": name}
    return json.dumps({"predicates": [predicate]})
