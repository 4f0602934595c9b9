"""Runs each task of a `kfp.local` pipeline in a container, on a Docker or Podman socket."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound
from docker.types import DeviceRequest, Mount
from kfp import local
from kfp.local import docker_task_handler
from kubernetes.utils import parse_quantity
from requests import RequestException

from glioflow import __version__
from glioflow.config.schema import Settings
from glioflow.errors import GlioflowError
from glioflow.orchestration.execution import container_access, source_version
from glioflow.orchestration.execution.container_watchdog import RUN_LABEL, start_watchdog
from glioflow.orchestration.run_store import PipelineRun
from glioflow.progress import log_message
from glioflow.redaction import redact_credentials

_POLL_INTERVAL_SECONDS = 0.5
_API_TIMEOUT_SECONDS = 300
_SIGNAL_EXIT_CODE_BASE = 128


@dataclass(frozen=True)
class _ContainerResult:
    exit_code: int
    output: str


class ContainerExecutor:
    """The containers of one run."""

    def __init__(self, run: PipelineRun, settings: Settings) -> None:
        self.errors: list[str] = []
        """The failures that a task could not record itself, in order."""
        self._run, self._settings = run, settings
        self._image_ids: dict[str, str] = {}
        self._training_lock = threading.Lock()

    def init_kfp(self) -> None:
        """Check the engine and the image, and configure `kfp.local` to use them."""
        cluster = self._settings.cluster
        os.environ["DOCKER_HOST"] = os.environ.get("DOCKER_HOST") or find_socket(_list_sockets())
        with _translate_engine_errors(), closing(_create_client()) as client:
            options = self._create_options(client)
            start_watchdog(self._run)
            self._check_image(client, cluster.image, "pipeline", options)
            if cluster.gpus:
                gpu_image = cluster.gpu_image or f"{cluster.image}-gpu"
                self._check_image(client, gpu_image, "gpu", options)
        # KFP's own function has the engine remove the container, and reports success whenever the
        # removal comes before it has read the exit code. It also pulls any image whose name is
        # not spelled as the engine lists it, which on Podman is every short name.
        docker_task_handler.run_docker_container = self._run_task
        local.init(local.DockerRunner(**options), pipeline_root=str(self._run.directory / "tasks"))

    def _create_options(self, client: docker.DockerClient) -> dict[str, Any]:
        environment = container_access.select_environment()
        read_only_paths = container_access.list_read_only_paths(self._settings, environment)
        writable_paths = [
            self._run.directory,
            *container_access.list_writable_paths(self._settings),
        ]
        for path in writable_paths:
            path.mkdir(parents=True, exist_ok=True)
        is_read_only = dict.fromkeys(read_only_paths, True) | dict.fromkeys(writable_paths, False)
        # A rootless engine maps root in the container to the user.
        is_rootless = "name=rootless" in (client.info().get("SecurityOptions") or [])
        memory_bytes = int(parse_quantity(self._settings.cluster.memory))
        return {
            "environment": environment,
            "mounts": [
                Mount(str(path), str(path.resolve()), type="bind", read_only=read_only)
                for path, read_only in sorted(is_read_only.items())
            ],
            "user": "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
            "group_add": [] if is_rootless else list(map(str, os.getgroups())),
            # Services on 127.0.0.1 keep their URLs.
            "network_mode": "host",
            # Under SELinux, the alternative is to relabel the user's data.
            "security_opt": ["no-new-privileges", "label=disable"],
            "mem_limit": memory_bytes,
            "memswap_limit": memory_bytes,
            "labels": {RUN_LABEL: self._run.id},
            # Podman's forced removal otherwise waits ten seconds after SIGTERM.
            "stop_signal": "SIGKILL",
        }

    def _check_image(
        self, client: docker.DockerClient, image: str, kind: str, options: dict[str, Any]
    ) -> None:
        fix = (
            f"Build it with `components/build.sh --no-push REPOSITORY {kind}`, pull it, or name "
            f"another with --set cluster.{'gpu_image' if kind == 'gpu' else 'image'}=IMAGE."
        )
        try:
            # Pinned, so that a rebuild during the run does not change the later tasks' code.
            image_id = self._image_ids[image] = client.images.get(image).id
        except ImageNotFound:
            raise GlioflowError(f"{_describe_engine()} has no image {image}. {fix}") from None
        command = ["python", "-m", source_version.__name__]
        result = _run_container(client, image_id, command, options)
        if cause := self._describe_signal(result.exit_code):
            raise GlioflowError(f"The version check of the image {image} {cause}")
        image_version = result.output.strip().rpartition("\n")[2]
        if result.exit_code or not image_version.startswith(f"{__version__}+"):
            raise GlioflowError(
                f"The image {image} does not contain glioflow {__version__}: its version check "
                f"printed `{image_version:.200}`. {fix}"
            )
        if image_version != (host_version := source_version.compute_source_version()):
            log_message(
                f"Warning: the tasks run glioflow {image_version} from the image {image}, but this "
                f"command is {host_version}. Rebuild the image to run the current source."
            )

    def _run_task(
        self,
        client: docker.DockerClient,
        image: str,
        command: list[str],
        volumes: dict[str, Any],
        **options: Any,
    ) -> int:
        """Run one task and return its exit code. KFP's `volumes` are inside the run's mount."""
        component = command[command.index("--function_to_execute") + 1]
        is_training = component == "train"
        if is_training and (gpu_count := self._settings.cluster.gpus):
            options["device_requests"] = [DeviceRequest(count=gpu_count, capabilities=[["gpu"]])]
        # The tasks' own training lock is in the container's /tmp when the state is on S3.
        lock = self._training_lock if is_training else threading.Lock()
        if lock.locked():
            log_message("A model is training, so the next training task waits for it.")
        client.api.timeout = _API_TIMEOUT_SECONDS
        try:
            with lock, _translate_engine_errors():
                result = _run_container(client, self._image_ids[image], command, options)
        except GlioflowError as error:
            self.errors.append(f"The task {component} failed. {error}")
            return 1
        print(result.output)
        if cause := self._describe_signal(result.exit_code):
            self.errors.append(
                f"The task {component} {cause} Run again to resume. The tasks' logs are in "
                f"{self._run.directory / 'steps'}"
            )
        return result.exit_code

    def _describe_signal(self, exit_code: int) -> str | None:
        """Return the end of a sentence if `exit_code` means that a signal killed the process."""
        if (signal_number := exit_code - _SIGNAL_EXIT_CODE_BASE) not in signal.Signals:
            return None
        if signal_number != signal.SIGKILL:
            return f"was killed by {signal.Signals(signal_number).name}."
        # Podman does not always set the container's OOMKilled flag, so it is not consulted.
        return (
            "was killed by SIGKILL, which usually means that it ran out of memory. Each container "
            f"is limited to {self._settings.cluster.memory}: raise that with "
            "--set cluster.memory=SIZE."
        )


def find_socket(candidates: Sequence[Path]) -> str:
    """Return the URL of the first of `candidates` that this user may connect to."""
    for path in candidates:
        if os.access(path, os.R_OK | os.W_OK):
            return f"unix://{path}"
    raise GlioflowError(
        f"--runner docker found no accessible socket among {', '.join(map(str, candidates))}. "
        "Start Docker, run `systemctl --user start podman.socket`, or set DOCKER_HOST."
    )


def _list_sockets() -> list[Path]:
    runtime_directory = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    names = ("docker.sock", "podman/podman.sock")
    return [directory / name for directory in (runtime_directory, Path("/run")) for name in names]


def _create_client() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=_API_TIMEOUT_SECONDS)
    except DockerException as error:
        raise GlioflowError(
            f"{_describe_engine()} is unreachable: {error}. Start Docker or "
            "`podman system service`, or correct DOCKER_HOST."
        ) from error


def _run_container(
    client: docker.DockerClient, image: str, command: list[str], options: dict[str, Any]
) -> _ContainerResult:
    # As in a pod, `command` replaces the image's entry point.
    container = client.containers.create(image, command[1:], entrypoint=command[:1], **options)
    try:
        container.start()
        # Podman 4 serves a pending `wait` request with a busy loop, which takes a core from tasks.
        while client.api.inspect_container(container.id)["State"]["Running"]:
            time.sleep(_POLL_INTERVAL_SECONDS)
        exit_code = container.wait()["StatusCode"]
        return _ContainerResult(exit_code, container.logs().decode(errors="replace"))
    finally:
        container.remove(force=True)


@contextmanager
def _translate_engine_errors() -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException) as error:
        cause = getattr(error, "explanation", None) or error
        raise GlioflowError(f"{_describe_engine()} failed: {cause}") from error


def _describe_engine() -> str:
    return f"The container engine at {redact_credentials(os.environ['DOCKER_HOST'])}"
