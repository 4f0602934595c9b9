"""Fault injection for registry writes, and a subprocess that forces promotions.

Usage: `python -m tests.promotion.fault_injection TRACKING_URI STATE_URI KILL_INDEX VERSION...`.
The process kills itself before write number KILL_INDEX (from 0). With -1, it waits for a line on
stdin instead.
"""

import os
import signal
import sys
from itertools import count

import pytest

from glioflow.promotion.actions import force_promotion
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient

WRITE_METHODS = (
    "log_param",
    "log_artifacts",
    "set_registered_model_alias",
    "delete_registered_model_alias",
    "update_model_version",
)


class SimulatedKill(BaseException):
    pass


def raise_kill():
    raise SimulatedKill


def inject_before_write(monkeypatch, write_index, callback):
    """Call `callback` once, before this process's registry write number `write_index` (from 0)."""
    from mlflow import MlflowClient

    write_counter = count()

    def wrap_method(original_method):
        def call_method(*arguments, **options):
            if next(write_counter) == write_index:
                callback()
            return original_method(*arguments, **options)

        return call_method

    for name in WRITE_METHODS:
        monkeypatch.setattr(MlflowClient, name, wrap_method(getattr(MlflowClient, name)))


if __name__ == "__main__":
    uri, state_uri, kill_index, *versions = sys.argv[1:]
    tracking = TrackingClient(uri)
    with tracking.open_client():
        inject_before_write(
            pytest.MonkeyPatch(), int(kill_index), lambda: os.kill(os.getpid(), signal.SIGKILL)
        )
    if kill_index == "-1":
        print("ready", flush=True)
        input()
    for version in versions:
        print(
            force_promotion(
                tracking, "unet", int(version), "a test", ArtifactStore(state_uri)
            ).champion_changed
        )
