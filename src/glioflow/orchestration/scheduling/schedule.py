"""A workspace's schedule: a KFP recurring run, or a record that the local scheduler polls."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field
from tzlocal import get_localzone_name

from glioflow.config.schema import flatten_settings
from glioflow.errors import GlioflowError, InputError
from glioflow.orchestration.execution.launcher import validate_run_target
from glioflow.orchestration.scheduling.cron import CronExpression
from glioflow.storage.documents import VersionedDocument
from glioflow.storage.locks import create_file_lock
from glioflow.workspace import Workspace

if TYPE_CHECKING:
    from glioflow.orchestration.execution.kubeflow import KubeflowConnection

NO_SCHEDULE_MESSAGE = 'There is no schedule. Create one with `glioflow schedule set "0 2 * * 0"`.'


class Schedule(VersionedDocument):
    cron: str
    timezone: str
    overrides: dict[str, Any]
    """For a local schedule, these override `params.yaml` as it is when each run starts."""
    kubeflow_url: str | None = Field(None, alias="on")
    paused: bool = False
    due_after: datetime = Field(default_factory=lambda: datetime.now(UTC), alias="since")
    """When it was set, resumed or last triggered. Only later cron times are due."""
    last_result: str = Field("", alias="last")
    """The result of the last local trigger."""

    @property
    def expression(self) -> CronExpression:
        return CronExpression(self.cron, self.timezone)

    def list_next_times(self, count: int = 3) -> list[datetime]:
        return (
            []
            if self.paused
            else list(islice(self.expression.iterate_times(datetime.now(UTC)), count))
        )


def read_schedule(workspace: Workspace) -> Schedule | None:
    """Return the stored schedule, without querying a cluster."""
    return (
        Schedule.from_file(_get_schedule_path(workspace))
        if _get_schedule_path(workspace).exists()
        else None
    )


def fetch_schedule(workspace: Workspace) -> Schedule:
    """Return the schedule, with `paused` read from its cluster if it has one."""
    schedule = _require_schedule(workspace)
    if not schedule.kubeflow_url:
        return schedule
    with _connect_to_cluster(schedule) as cluster:
        paused = all(
            recurring_run.status == "DISABLED"
            for recurring_run in _require_recurring_runs(cluster, schedule)
        )
    return schedule.model_copy(update={"paused": paused})


def set_schedule(
    workspace: Workspace,
    cron: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    timezone: str | None = None,
    kubeflow_url: str | None = None,
) -> Schedule:
    """Replace the schedule. `timezone` defaults to this machine's time zone."""
    if kubeflow_url and timezone not in (None, "UTC"):
        raise InputError(
            "A recurring run uses the time zone of KFP's controller, normally UTC. "
            "Write the schedule in that zone and omit --timezone."
        )
    expression = CronExpression(
        cron, timezone or ("UTC" if kubeflow_url else get_localzone_name() or "UTC")
    )
    kubeflow_url, raw_settings = validate_run_target(
        kubeflow_url, workspace.load_raw_settings(None, overrides)
    )
    stored_overrides = (
        raw_settings
        if kubeflow_url
        else {key: raw_settings[key] for key in flatten_settings(overrides or {})}
    )
    schedule = Schedule(
        cron=cron,
        timezone=expression.timezone,
        overrides=stored_overrides,
        kubeflow_url=kubeflow_url,
    )
    with lock_schedule(workspace):
        if (
            (previous := read_schedule(workspace))
            and previous.kubeflow_url
            and _get_target(previous) != _get_target(schedule)
        ):
            raise InputError(
                f"This workspace has a schedule on {previous.kubeflow_url}. "
                "Run `glioflow schedule remove` first, or both would start runs."
            )
        if kubeflow_url:
            with _connect_to_cluster(schedule) as cluster:
                cluster.replace_recurring_run(expression.kubeflow_expression)
        return write_schedule(workspace, schedule)


def set_paused(workspace: Workspace, paused: bool = True) -> Schedule:
    """Pause or resume the schedule. Runs that were due while it was paused are skipped."""
    with lock_schedule(workspace):
        schedule = _require_schedule(workspace)
        if schedule.kubeflow_url:
            with _connect_to_cluster(schedule) as cluster:
                client = cluster.client
                set_status = client.disable_recurring_run if paused else client.enable_recurring_run
                for recurring_run in _require_recurring_runs(cluster, schedule):
                    set_status(recurring_run.recurring_run_id)
        return write_schedule(workspace, schedule, paused=paused, due_after=datetime.now(UTC))


def remove_schedule(workspace: Workspace) -> None:
    with lock_schedule(workspace):
        if (schedule := _require_schedule(workspace)).kubeflow_url:
            with _connect_to_cluster(schedule) as cluster:
                for recurring_run in cluster.list_recurring_runs():
                    cluster.client.delete_recurring_run(recurring_run.recurring_run_id)
        _get_schedule_path(workspace).unlink()


def lock_schedule(workspace: Workspace) -> AbstractContextManager[object]:
    """Return the lock to hold between reading and writing the schedule."""
    return create_file_lock(_get_schedule_path(workspace))


def write_schedule(workspace: Workspace, schedule: Schedule, **fields: Any) -> Schedule:
    (updated := schedule.model_copy(update=fields)).write_file(_get_schedule_path(workspace))
    return updated


def _get_schedule_path(workspace: Workspace) -> Path:
    return workspace.directory / "runs" / "schedule.json"


def _require_schedule(workspace: Workspace) -> Schedule:
    if schedule := read_schedule(workspace):
        return schedule
    raise GlioflowError(NO_SCHEDULE_MESSAGE)


def _get_target(schedule: Schedule) -> tuple[str | None, str | None]:
    return schedule.kubeflow_url, schedule.overrides.get("cluster.namespace")


@contextmanager
def _connect_to_cluster(schedule: Schedule) -> Iterator[KubeflowConnection]:
    from glioflow.orchestration.execution.kubeflow import connect_to_kubeflow

    with connect_to_kubeflow(str(schedule.kubeflow_url), schedule.overrides) as cluster:
        yield cluster


def _require_recurring_runs(cluster: KubeflowConnection, schedule: Schedule) -> list[Any]:
    if recurring_runs := cluster.list_recurring_runs():
        return recurring_runs
    raise GlioflowError(
        f"{schedule.kubeflow_url} no longer has the recurring run. Set the schedule again."
    )
