"""Starts and cancels runs. Each has its own process, which can outlive the caller."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from glioflow.errors import GlioflowError, InputError
from glioflow.orchestration.run_store import PipelineRun, Runner, RunRecord
from glioflow.progress import get_display
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.disk_space import describe_full_disk
from glioflow.storage.lease import release_lease, reserve_lease
from glioflow.storage.permissions import create_restricted_directory
from glioflow.workspace import Workspace

_STOP_TIMEOUT_SECONDS = 3
_RUNNER_START_SECONDS = 60


def run(
    data: str | Path | None = None,
    *,
    test: str | Path | None = None,
    preset: str | None = None,
    models: Iterable[str] | str | None = None,
    init: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workspace: str | Path | None = None,
    on: str | None = None,
    runner: str = "subprocess",
) -> RunRecord:
    """Run the pipeline locally, or on the Kubeflow URL `on`, and show its progress.

    `init` fine-tunes a registered version, and then trains no other model unless `models` lists it.
    With `runner="docker"`, each task runs in the pipeline image, on Docker or Podman.
    The result's `conclusion` has the table, the decisions and the report. A failure raises
    GlioflowError, and Ctrl-C stops the tasks.
    """
    from glioflow.config.schema import Settings, parse_model_name

    opened_workspace = Workspace.from_directory(workspace)
    init_overrides = {} if init is None else {"init": init, "models": parse_model_name(init)}
    raw_settings = opened_workspace.load_raw_settings(
        preset, init_overrides | create_overrides(data, test, models) | dict(overrides or {})
    )
    if init and parse_model_name(init) not in Settings.from_dict(raw_settings).models:
        raise InputError(
            f"--init is {init}, but --model excludes {parse_model_name(init)}. Add it."
        )
    pipeline_run = start_run(
        opened_workspace, raw_settings, kubeflow_url=on, runner=runner, is_attached=on is None
    )
    try:
        for event in pipeline_run.follow_events():
            get_display().show_event(event)
    except BaseException:
        cancel_run(pipeline_run)
        raise
    finally:
        get_display().close()
    if (record := pipeline_run.record).status != "succeeded":
        raise GlioflowError(describe_full_disk(pipeline_run.directory) or record.message)
    return record


def create_overrides(
    data: str | Path | None, test: str | Path | None, models: Iterable[str] | str | None
) -> dict[str, Any]:
    """Return the setting overrides for DATA, --test and --model."""
    if "" in (data, test):
        raise InputError("The data's path is empty. Pass a directory, or omit the argument.")
    names = models if isinstance(models, str) else ",".join(models or [])
    overrides = {"data.source": data, "data.test": test, "models": names or None}
    return {key: str(value) for key, value in overrides.items() if value is not None}


def start_run(
    workspace: Workspace,
    raw_settings: Mapping[str, Any],
    *,
    kubeflow_url: str | None = None,
    runner: str = "subprocess",
    started_by: str = "command",
    is_attached: bool = False,
) -> PipelineRun:
    """Start a run with `raw_settings` and return without waiting for it.

    With `is_attached`, the run stops when this process exits, even by SIGKILL.
    """
    if runner not in get_args(Runner):
        raise InputError(f"Expected --runner {' or '.join(get_args(Runner))}, got {runner}.")
    if kubeflow_url and runner != "subprocess":
        raise InputError(f"--runner {runner} runs on this machine. Remove either it or --on.")
    kubeflow_url, raw_settings = validate_run_target(kubeflow_url, raw_settings)
    run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    pipeline_run = PipelineRun(workspace.directory / "runs" / run_id)
    create_restricted_directory(pipeline_run.directory.parent)
    if not kubeflow_url:
        reserve_lease(
            ArtifactStore(raw_settings["state_uri"]), f"run {run_id}", run_id, _RUNNER_START_SECONDS
        )
    record = RunRecord(
        raw_settings=raw_settings, started_by=started_by, kubeflow_url=kubeflow_url, runner=runner
    )
    with pipeline_run.create_directory(record) as lock, pipeline_run.log_path.open("ab") as log:
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "glioflow.orchestration.execution.runner",
                *["--attached"] * is_attached,
            ],
            cwd=pipeline_run.directory,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(process.pid))
    threading.Thread(target=_reap_process, args=(process,), daemon=True).start()
    return pipeline_run


def validate_run_target(
    kubeflow_url: str | None, raw_settings: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """Validate the arguments, and return the normalized URL and the settings for that target."""
    from glioflow.config.schema import Settings
    from glioflow.orchestration.pipeline.parameters import adapt_to_cluster

    Settings.from_dict(raw_settings)
    if kubeflow_url is None:
        return None, dict(raw_settings)
    # Without a URL, KFP's client would connect to the kubeconfig's cluster.
    if not re.fullmatch(r"https?://[^\s/@?#]+[^\s?#]*", kubeflow_url):
        raise InputError("--on takes the URL of Kubeflow Pipelines, as http(s)://HOST[/PATH].")
    return kubeflow_url.rstrip("/"), adapt_to_cluster(raw_settings)


def cancel_run(pipeline_run: PipelineRun) -> None:
    """Stop a run's tasks. Completed outputs are kept, and training resumes from its checkpoint."""
    if (record := pipeline_run.record).status != "running":
        return
    if record.kubeflow_url and record.kfp_id:
        from glioflow.orchestration.execution.kubeflow import connect_to_kubeflow

        with connect_to_kubeflow(record.kubeflow_url, record.raw_settings) as cluster:
            cluster.client.terminate_run(record.kfp_id)
    pipeline_run.record_end("cancelled", "The run was cancelled.")
    for stop_signal in (signal.SIGTERM, signal.SIGKILL):
        if pipeline_run.is_alive and (process_group := pipeline_run.process_id):
            with suppress(ProcessLookupError):
                os.killpg(process_group, stop_signal)
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while pipeline_run.is_alive and time.monotonic() < deadline:
            time.sleep(0.05)
    if not record.kubeflow_url:
        release_lease(ArtifactStore(record.raw_settings["state_uri"]), pipeline_run.id)


def _reap_process(process: subprocess.Popen[bytes]) -> None:
    # Keep its stdin open until then: an attached runner treats end of file as this process's exit.
    process.wait()
    if process.stdin:
        process.stdin.close()
