"""The local scheduler: starts a workspace's runs when they are due."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from glioflow.errors import GlioflowError
from glioflow.orchestration.execution import launcher
from glioflow.orchestration.scheduling import schedule
from glioflow.progress import log_message
from glioflow.steps.notify import notify_failure
from glioflow.storage.lease import StateLockedError
from glioflow.workspace import Workspace

_POLL_SECONDS = 5


@contextmanager
def run_scheduler(workspace: Workspace) -> Iterator[None]:
    """Poll the schedule during the block, so that changes by any process take effect."""
    stop_event = threading.Event()

    def poll_schedule() -> None:
        while not stop_event.is_set():
            try:
                trigger_if_due(workspace)
            except Exception as error:  # One failed poll must not cancel later runs.
                log_message(f"Checking the schedule failed, and will be retried: {error}")
            stop_event.wait(_POLL_SECONDS)

    thread = threading.Thread(target=poll_schedule, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def trigger_if_due(
    workspace: Workspace, now: datetime | None = None
) -> launcher.PipelineRun | None:
    """Start one run if any cron time has passed since the last trigger.

    The last trigger time is stored, so a due run survives a restart or a run in progress.
    """
    now = now or datetime.now(UTC)
    with schedule.lock_schedule(workspace):
        current = schedule.read_schedule(workspace)
        if (
            current is None
            or current.kubeflow_url
            or current.paused
            or next(current.expression.iterate_times(current.due_after)) > now
        ):
            return None
        try:
            raw_settings = workspace.load_raw_settings(None, current.overrides)
            run = launcher.start_run(workspace, raw_settings, started_by="schedule")
            result = f"Started run {run.id}."
        except StateLockedError:
            return None
        except GlioflowError as error:
            run, result = None, f"The scheduled run could not start. {error}"
            with suppress(GlioflowError):
                notify_failure(
                    current.overrides.get("webhook") or workspace.read_params().get("webhook"),
                    result,
                )
        schedule.write_schedule(workspace, current, due_after=now, last_result=result)
        log_message(result)
    return run
