"""The context in which a step runs as a KFP task: settings, lease, logs and status records."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from glioflow.config.schema import Settings
from glioflow.errors import GlioflowError
from glioflow.orchestration.pipeline.environment import export_aws_variables
from glioflow.orchestration.pipeline.parameters import RunContext, decode_task_settings
from glioflow.orchestration.run_store import (
    RUN_DIRECTORY_VARIABLE,
    PipelineRun,
    RunMarkers,
    StepRecord,
)
from glioflow.progress import EVENT_LOG_VARIABLE, log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.disk_space import describe_write_failure
from glioflow.storage.lease import Lease, hold_lease

# How long a run keeps the lease between two tasks, while the next pod is scheduled and pulled.
_LEASE_HANDOFF_SECONDS = 900
_MIN_LOGGED_SECONDS = 10


def get_artifact_path(artifact: Any) -> Path:
    return Path(artifact.path).resolve()


def get_model_and_fold(artifact: Any) -> dict[str, Any]:
    """Return the model and fold in the metadata of `artifact`, which identify a task."""
    fold = int(artifact.metadata.get("fold", -1))
    return {"model": artifact.metadata.get("model"), "fold": None if fold < 0 else fold}


def get_current_run() -> PipelineRun | None:
    """Return the run of this task, or None unless glioflow started it on this machine."""
    directory = os.environ.get(RUN_DIRECTORY_VARIABLE)
    return PipelineRun(Path(directory)) if directory else None


@contextmanager
def run_task(
    step: str, settings: str, output_artifact: Any = None, **identity: Any
) -> Iterator[Settings]:
    """Yield the task's settings, in the context of `run_task_with_lease`."""
    with run_task_with_lease(step, settings, output_artifact, **identity) as (task_settings, _):
        yield task_settings


@contextmanager
def run_task_with_lease(
    step: str, settings: str, output_artifact: Any = None, **identity: Any
) -> Iterator[tuple[Settings, Lease]]:
    """Hold the state's lease in an empty working directory, and record how the block ends."""
    export_aws_variables()
    record = StepRecord(
        step=step,
        output_directory=output_artifact and get_artifact_path(output_artifact),
        **identity,
    )
    logging.getLogger().setLevel(logging.WARNING)  # KFP's executor sets every logger to INFO.
    if run := get_current_run():
        _redirect_output(run, record)
    markers, message = None, ""
    try:
        with ExitStack() as stack:
            stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
            raw_settings, context = decode_task_settings(settings)
            state = open_state(raw_settings)
            if context:
                markers = RunMarkers(state, context.run_id)
                stack.enter_context(markers.track_task(record.name))
            task_settings = Settings.from_dict(raw_settings)
            if not task_settings.tracking_uri:
                raise GlioflowError("The task's settings must include tracking_uri.")
            yield task_settings, stack.enter_context(_hold_task_lease(state, record.name, context))
        if (seconds := round(time.time() - record.started)) >= _MIN_LOGGED_SECONDS:
            log_message(f"{record.name} took {seconds // 60}:{seconds % 60:02}.")
    except GlioflowError as error:
        sys.exit(message := str(error))
    except Exception as error:
        log_location = run.get_step_path(record, "log") if run else "the task's log"
        message = f"{record.name} failed: {format_unexpected_error(error, log_location)}"
        raise
    finally:
        if run:
            status = "failed" if message else "succeeded"
            run.write_step(record, status=status, message=message, ended=time.time())
        if message and markers:
            with suppress(Exception):  # The state itself may be what failed.
                markers.write_failure(record.name, message)


def open_state(raw_settings: Mapping[str, Any]) -> ArtifactStore:
    """Open the state without validating the other settings, whose errors are recorded in it."""
    if not raw_settings.get("state_uri"):
        raise GlioflowError("The task's settings must include state_uri and tracking_uri.")
    return ArtifactStore(raw_settings["state_uri"])


def _hold_task_lease(
    state: ArtifactStore, task_name: str, context: RunContext | None
) -> AbstractContextManager[Lease]:
    if context is None:
        return hold_lease(state, f"the KFP task {task_name}", wait=True)
    return hold_lease(
        state,
        f"KFP run {context.run_id}",
        holder_id=context.run_id,
        wait=True,
        handoff_seconds=_LEASE_HANDOFF_SECONDS,
        generation=context.lease_generation,
    )


def format_unexpected_error(error: Exception, log_location: object) -> str:
    return (
        describe_write_failure(error)
        or f"{type(error).__name__}: {error!s:.500}\nThe details are in {log_location}"
    )


def _redirect_output(run: PipelineRun, record: StepRecord) -> None:
    run.write_step(record)
    os.environ[EVENT_LOG_VARIABLE] = str(run.get_step_path(record, "events"))
    with run.get_step_path(record, "log").open("ab") as log_file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log_file.fileno(), stream.fileno())
