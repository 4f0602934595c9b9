"""Creation of MLflow runs, and logging of their parameters, metrics and artifacts."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from glioflow.errors import GlioflowError
from glioflow.progress import log_message
from glioflow.redaction import redact_credentials
from glioflow.storage.watchdog import run_if_killed
from glioflow.tracking import killed_run
from glioflow.tracking.client import TrackingClient, get_or_create_experiment, suppress_mlflow_error

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_EXPERIMENT = "glioflow"
_RETRY_INTERVAL_SECONDS = 60
_EXCLUSIVE_KEY_TAG = "glioflow.exclusive_key"


@dataclass
class TrackingRun:
    """An MLflow run that is in progress."""

    tracking: TrackingClient
    id: str
    _next_retry_time: float = 0

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Log `metrics` at `step`. On failure, warn and skip logging for the retry interval."""
        if time.monotonic() < self._next_retry_time:
            return
        try:
            log_to_run(self.tracking, self.id, metrics, step=step)
        except GlioflowError as error:
            self._next_retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
            log_message(f"Training continues, but its metrics in MLflow will have a gap. {error}")


@contextmanager
def start_run(
    tracking: TrackingClient,
    name: str,
    params: Mapping[str, object] | None = None,
    tags: Mapping[str, object] | None = None,
    exclusive_key: str | None = None,
) -> Iterator[TrackingRun]:
    """Yield a new run, which ends as FINISHED, as FAILED on an exception, or as KILLED.

    A watchdog records this process being killed. A container or machine crash kills it too,
    so an earlier RUNNING run with the same alphanumeric `exclusive_key` is also marked as KILLED.
    """
    tags = dict(tags or {})
    with tracking.open_client() as client:
        if exclusive_key:
            tags[_EXCLUSIVE_KEY_TAG] = exclusive_key
            for abandoned_run in client.search_runs(
                [get_or_create_experiment(client, DEFAULT_EXPERIMENT)],
                f"tags.`{_EXCLUSIVE_KEY_TAG}` = '{exclusive_key}' AND status = 'RUNNING'",
            ):
                client.set_terminated(abandoned_run.info.run_id, "KILLED")
        run_id = create_run(client, name, tags)
    status = "FAILED"
    with run_if_killed(
        [sys.executable, "-m", killed_run.__name__, run_id], {killed_run.URI_VARIABLE: tracking.uri}
    ):
        try:
            with tracking.open_client() as client:
                from mlflow.entities import Param

                batch = [Param(key, str(value)) for key, value in (params or {}).items()]
                client.log_batch(run_id, params=batch, synchronous=True)
            yield TrackingRun(tracking, run_id)
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            with suppress(GlioflowError), tracking.open_client() as client:
                client.set_terminated(run_id, status)


def log_to_run(
    tracking: TrackingClient,
    run_id: str | None,
    metrics: Mapping[str, float] | None = None,
    files: Iterable[Path] = (),
    step: int = 0,
) -> None:
    """Log `metrics` at `step`, and `files`, to a run. Do nothing if it is missing or deleted."""
    if run_id is None:
        return
    with tracking.open_client() as client:
        from mlflow.entities import Metric

        if is_run_active(client, run_id):
            now_ms = int(time.time() * 1000)
            batch = [
                Metric(key, float(value), now_ms, step) for key, value in (metrics or {}).items()
            ]
            client.log_batch(run_id, batch, synchronous=True)
            for file in files:
                client.log_artifact(run_id, str(file))


def get_run_url(tracking: TrackingClient, run_id: str) -> str | None:
    """Return the URL of the run's page on the MLflow server, or None for a SQLite store."""
    if tracking.sqlite_path:
        return None
    with tracking.open_client() as client:
        info = client.get_run(run_id).info
    return redact_credentials(
        f"{tracking.uri.rstrip('/')}/#/experiments/{info.experiment_id}/runs/{run_id}"
    )


def create_run(
    client: MlflowClient,
    name: str,
    tags: Mapping[str, object],
    experiment: str = DEFAULT_EXPERIMENT,
) -> str:
    """Create a run called `name` in `experiment`, and return its ID."""
    return client.create_run(
        get_or_create_experiment(client, experiment),
        run_name=name,
        tags={key: str(value) for key, value in tags.items()},
    ).info.run_id


def is_run_active(client: MlflowClient, run_id: str) -> bool:
    """Return True if `run_id` exists in the tracking store and is not deleted."""
    with suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
        return client.get_run(run_id).info.lifecycle_stage == "active"
    return False
