"""A process that removes a run's containers once its runner has exited, even by SIGKILL."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import docker

from glioflow.orchestration.run_store import PipelineRun
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.lease import release_lease

RUN_LABEL = "glioflow.run"
_CREATE_REQUEST_SECONDS = 1


def start_watchdog(run: PipelineRun) -> None:
    # The write end stays open until this process exits, which the watchdog reads as end of file.
    read_descriptor, _ = os.pipe()
    subprocess.Popen(
        [sys.executable, "-m", __name__, run.directory],
        stdin=read_descriptor,
        close_fds=False,  # It inherits `run.lock`, so the run is alive until it has finished.
        start_new_session=True,  # Cancelling kills the runner's process group.
    )
    os.close(read_descriptor)


def main() -> None:
    run, client = PipelineRun(Path(sys.argv[1])), docker.from_env()
    sys.stdin.read()
    _remove_containers(client, run)
    # The engine may still have been creating a container for the runner.
    time.sleep(_CREATE_REQUEST_SECONDS)
    _remove_containers(client, run)
    # A killed task's claim would otherwise lock the state until it expires.
    release_lease(ArtifactStore(run.record.raw_settings["state_uri"]), run.id)


def _remove_containers(client: docker.DockerClient, run: PipelineRun) -> None:
    for container in client.api.containers(all=True, filters={"label": f"{RUN_LABEL}={run.id}"}):
        with suppress(docker.errors.NotFound):
            client.api.remove_container(container["Id"], force=True)


if __name__ == "__main__":
    main()
