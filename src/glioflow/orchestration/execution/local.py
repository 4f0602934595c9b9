"""Executes the pipeline on this machine with kfp.local, in subprocesses or containers."""

import shlex
import sys
import warnings
from pathlib import Path

from glioflow.config.schema import ClusterSettings, Settings
from glioflow.data.versioning.dvc_project import sync_pointer
from glioflow.errors import GlioflowError
from glioflow.orchestration.pipeline.parameters import to_arguments
from glioflow.orchestration.run_store import PipelineRun


def execute_locally(run: PipelineRun, temporary_directory: Path) -> None:
    from glioflow.orchestration.pipeline.definition import build_pipeline

    raw_settings, workspace = run.record.raw_settings, run.directory.parents[1]
    settings = Settings.from_dict(raw_settings)
    (run.directory / "tasks").mkdir()
    warnings.filterwarnings("ignore", module="kfp")  # kfp.local warns of each pod-only setting.
    if run.record.runner == "docker":
        from glioflow.orchestration.execution.docker_runner import ContainerExecutor

        executor = ContainerExecutor(run, settings)
        executor.init_kfp()
        cluster = settings.cluster.model_copy(update={"retries": 0, "s3_endpoint": None})
        container_errors = executor.errors
    else:
        _init_subprocess_runner(run, temporary_directory)
        cluster, container_errors = ClusterSettings(retries=0), []
    pipeline = build_pipeline(cluster, {})
    sync_pointer(workspace, settings.state)
    try:
        pipeline(**to_arguments(raw_settings))
    except RuntimeError as error:
        raise GlioflowError(next(iter(container_errors), None) or _describe_failure(run)) from error
    finally:
        sync_pointer(workspace, settings.state, is_strict=False)


def _init_subprocess_runner(run: PipelineRun, temporary_directory: Path) -> None:
    from kfp import local

    # kfp.local rewrites `python3` in a task's paths, so it must not see the workspace's own.
    (temporary_directory / "tasks").symlink_to(run.directory / "tasks")
    sys.executable = shlex.quote(sys.executable)  # It also interpolates this into a shell script.
    local.init(
        local.SubprocessRunner(use_venv=False), pipeline_root=str(temporary_directory / "tasks")
    )


def _describe_failure(run: PipelineRun) -> str:
    steps = run.steps
    if failed := [step for step in steps if step.status == "failed"]:
        return min(failed, key=lambda step: step.ended or 0).message
    for step in steps:
        if step.status == "running":
            return (
                f"{step.name} was killed, usually for lack of memory. Run again to resume. "
                f"Its log is {run.get_step_path(step, 'log')}"
            )
    return f"A task could not start. The log is {run.log_path}"
