"""Marks an MLflow run as KILLED. The watchdog of `start_run` executes this module."""

import os
import sys

from glioflow.tracking.client import TrackingClient

URI_VARIABLE = "GLIOFLOW_TRACKING_URI"
"""Not an argument, because the URI can contain a password."""


def mark_run_killed(tracking: TrackingClient, run_id: str) -> None:
    # `open_client` would recreate a deleted database.
    if tracking.sqlite_path and not tracking.sqlite_path.exists():
        return
    with tracking.open_client() as client:
        if client.get_run(run_id).info.status == "RUNNING":
            client.set_terminated(run_id, "KILLED")


if __name__ == "__main__":
    mark_run_killed(TrackingClient(os.environ[URI_VARIABLE]), sys.argv[1])
