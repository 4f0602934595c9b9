"""The run store: reads and writes the records of pipeline runs, for any process.

Each run has a directory under the workspace's `runs/`:

run.json          status, times, settings and result
steps/NAME.json   each task's status and times, with NAME.events and NAME.log
runner.lock       the runner's process ID, locked while it is alive
runner.log        KFP's output
tasks/            KFP's artifacts

A cluster's tasks share no directory, so `RunMarkers` are in the state.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TextIO

from pydantic import Field

from glioflow.errors import GlioflowError
from glioflow.progress import ProgressEvent
from glioflow.storage import atomic
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument
from glioflow.storage.keys import OUTCOMES
from glioflow.storage.locks import is_file_locked, open_locked_file
from glioflow.workspace import Workspace

RUN_DIRECTORY_VARIABLE = "GLIOFLOW_RUN"
"""The environment variable that gives a local run's directory to its tasks."""

Runner = Literal["subprocess", "docker"]
RunStatus = Literal["running", "succeeded", "failed", "cancelled"]


class StatusRecord(VersionedDocument):
    status: RunStatus = "running"
    started: float = Field(default_factory=time.time)
    ended: float | None = None
    message: str = ""
    """The error message, after a failure."""


class StepRecord(StatusRecord):
    step: str
    model: str | None = None
    fold: int | None = None
    shard: int | None = None
    output_directory: Path | None = Field(None, alias="out")

    @property
    def name(self) -> str:
        """The task's display name, such as `train unet fold 2`."""
        indices = {"fold": self.fold, "shard": self.shard}
        suffixes = [f"{label} {index}" for label, index in indices.items() if index is not None]
        return " ".join(filter(None, [self.step, self.model, *suffixes]))


class RunSummary(VersionedDocument):
    """The result that a successful run prints."""

    trained: list[str]
    """The models that this run trained. The others' metrics and decisions are an earlier run's."""
    table: str
    decisions: dict[str, str]
    report: str
    """The path or s3:// URI of the HTML report."""

    def __str__(self) -> str:
        decisions = [
            decision if model in self.trained else f"(earlier run) {decision}"
            for model, decision in self.decisions.items()
        ]
        return "\n".join([self.table.rstrip(), "", *decisions, "", f"Report: {self.report}"])


class RunRecord(StatusRecord):
    raw_settings: dict[str, Any] = Field(alias="choices")
    """The settings by dotted key. Pass them to `start_run` to repeat the run."""
    started_by: str
    conclusion: RunSummary | None = None
    kubeflow_url: str | None = Field(None, alias="on")
    """The URL of Kubeflow Pipelines, where the run's ID is `kfp_id`. None for a local run."""
    kfp_id: str | None = None
    runner: Runner = "subprocess"

    @property
    def kubeflow_run_url(self) -> str | None:
        return f"{self.kubeflow_url}/#/runs/details/{self.kfp_id}" if self.kfp_id else None


@dataclass(frozen=True)
class PipelineRun:
    """A run's directory. No property is cached."""

    directory: Path

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def lock_path(self) -> Path:
        """The file with the runner's process ID, which the runner keeps locked until it exits."""
        return self.directory / "runner.lock"

    @property
    def log_path(self) -> Path:
        return self.directory / "runner.log"

    @property
    def is_alive(self) -> bool:
        return is_file_locked(self.lock_path)

    @property
    def process_id(self) -> int | None:
        """The runner's process ID, which is also its process group's. None until it has started."""
        return int(self.lock_path.read_text() or 0) or None

    @property
    def event_log_path(self) -> Path:
        """The runner's own progress events, as opposed to a task's."""
        return self.directory / "steps" / "run.events"

    def create_directory(self, record: RunRecord) -> TextIO:
        """Create the run's directory atomically, and return its open, locked `lock_path`.

        The runner must inherit that file, so that the lock lasts exactly as long as it does.
        """
        with atomic.stage_path(self.directory) as temporary_directory:
            (temporary_directory / "steps").mkdir(parents=True)
            record.write_file(temporary_directory / "run.json")
            return open_locked_file(PipelineRun(temporary_directory).lock_path)

    @property
    def record(self) -> RunRecord:
        is_alive = self.is_alive
        record = RunRecord.from_file(self.directory / "run.json")
        if is_alive or record.status != "running":
            return record
        log_location = record.kubeflow_run_url or self.log_path
        message = f"The runner process exited unexpectedly. See {log_location}."
        return record.model_copy(update={"status": "failed", "message": message})

    @property
    def steps(self) -> list[StepRecord]:
        """The started tasks, by start time. An interrupted task has the run's status."""
        status = self.record.status
        steps = map(StepRecord.from_file, self.directory.glob("steps/[!.]*.json"))
        return [
            step.model_copy(update={"status": status}) if step.status == "running" else step
            for step in sorted(steps, key=lambda step: step.started)
        ]

    def get_step_path(self, step: StepRecord, extension: Literal["json", "events", "log"]) -> Path:
        return self.directory / "steps" / f"{step.name.replace(' ', '-')}.{extension}"

    def write_step(self, step: StepRecord, **fields: Any) -> None:
        step.model_copy(update=fields).write_file(self.get_step_path(step, "json"))

    def update_record(self, **fields: Any) -> None:
        self.record.model_copy(update=fields).write_file(self.directory / "run.json")

    def record_end(self, status: RunStatus, message: str = "") -> None:
        if self.record.status == "running":
            self.update_record(status=status, message=message, ended=time.time())

    def read_events(self, step: StepRecord) -> list[ProgressEvent]:
        return _read_new_events(self.get_step_path(step, "events"), {})

    def follow_events(self) -> Iterator[ProgressEvent]:
        """Yield every event from the first, polling for new ones until the runner exits."""
        offsets: dict[Path, int] = {}
        while True:
            is_alive = self.is_alive
            event_logs = self.directory.glob("steps/*.events")
            events = [event for path in event_logs for event in _read_new_events(path, offsets)]
            yield from sorted(events, key=lambda event: event.time)
            if not is_alive:
                return
            time.sleep(0.2)


def _read_new_events(event_log: Path, offsets: dict[Path, int]) -> list[ProgressEvent]:
    if not event_log.exists():
        return []
    with event_log.open("rb") as file:
        file.seek(offsets.get(event_log, 0))
        *lines, partial_line = file.read().split(b"\n")
        offsets[event_log] = file.tell() - len(partial_line)
    return [ProgressEvent(**json.loads(line)) for line in lines]


@dataclass(frozen=True)
class RunMarkers:
    """The markers in the state from which a run's exit task learns whether the run succeeded.

    KFP's final status is unusable: it is RUNNING after an OOM kill, a lost pod or a driver error,
    and also after a successful run with an empty loop. Its error message is always empty.
    """

    state: ArtifactStore
    run_id: str

    @property
    def _success_key(self) -> str:
        return f"{OUTCOMES}/{self.run_id}.succeeded"

    def mark_success(self) -> None:
        self.state.write_bytes(self._success_key, b"")

    def write_failure(self, task_name: str, message: str) -> None:
        self.state.write_bytes(self._get_failure_key(task_name), message.encode(errors="replace"))

    @contextmanager
    def track_task(self, task_name: str) -> Iterator[None]:
        """Record the task as killed until the block succeeds, since SIGKILL runs no handler."""
        self.write_failure(
            task_name, f"{task_name} was killed: it ran out of memory, or its pod was lost."
        )
        yield
        self.state.delete_artifact(self._get_failure_key(task_name))

    def read_failure(self) -> str | None:
        """Return the failed tasks' distinct messages, or None if the run succeeded."""
        if self.state.has_key(self._success_key):
            return None
        contents = filter(None, map(self.state.read_bytes, self._list_keys()))
        return "\n".join(dict.fromkeys(content.decode() for content in contents)) or (
            "KFP could not start a task or store its outputs. The run's page in KFP has the cause."
        )

    def delete_markers(self) -> None:
        for key in self._list_keys():
            self.state.delete_artifact(key)

    def _list_keys(self) -> list[str]:
        # No prefix for each run: SeaweedFS keeps listing one after its last object is deleted.
        names = self.state.list_names(OUTCOMES)
        return [f"{OUTCOMES}/{name}" for name in names if name.startswith(f"{self.run_id}.")]

    def _get_failure_key(self, task_name: str) -> str:
        return f"{OUTCOMES}/{self.run_id}.{task_name.replace(' ', '-')}.failed"


def list_marker_keys(state: ArtifactStore, modified_before: float) -> list[str]:
    """Return the keys of all runs' markers last written before the time `modified_before`."""
    return [
        key for key, modified in state.list_files(OUTCOMES).items() if modified < modified_before
    ]


def list_runs(workspace: Workspace) -> list[PipelineRun]:
    """Return the workspace's runs, newest first."""
    record_paths = workspace.directory.glob("runs/[!.]*/run.json")
    return [PipelineRun(path.parent) for path in sorted(record_paths, reverse=True)]


def find_run(workspace: Workspace, run_id: str) -> PipelineRun:
    for run in list_runs(workspace):
        if run.id == run_id:
            return run
    raise GlioflowError(f"{workspace.directory} has no run {run_id}. `glioflow runs` lists them.")
