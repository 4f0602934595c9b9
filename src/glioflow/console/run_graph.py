"""A run's tasks in the layout of the pipeline, with their messages and progress."""

from dataclasses import dataclass
from functools import lru_cache

from glioflow.orchestration.run_store import PipelineRun, StepRecord
from glioflow.progress import ProgressEvent

_DATA_STEPS = ("plan", "ingest", "preprocess", "validate", "split")
_MODEL_STEPS = ("augment", "train", "evaluate", "register", "promote")
_FOLD_STEPS = _MODEL_STEPS[:3]
_FINAL_STEPS = ("deploy", "report")
_MAX_LOG_BYTES = 20_000


@dataclass(frozen=True)
class TaskView:
    record: StepRecord
    messages: list[str]
    """Its log messages."""
    progress: ProgressEvent | None
    """The progress of its current operation."""
    curve: list[dict[str, float]]

    @classmethod
    def from_step(cls, run: PipelineRun, step: StepRecord) -> TaskView:
        events_path = run.get_step_path(step, "events")
        return _summarize_events(
            run, step, events_path.stat().st_size if events_path.exists() else 0
        )

    def read_log(self, run: PipelineRun) -> str:
        """Return the tail of the task's stdout and stderr."""
        if not (path := run.get_step_path(self.record, "log")).exists():
            return ""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _MAX_LOG_BYTES))
            return file.read(_MAX_LOG_BYTES).decode(errors="replace").strip()


@dataclass(frozen=True)
class RunGraph:
    """Each step by name, with its task if that has started."""

    data_steps: dict[str, TaskView | None]
    model_steps: dict[str, dict[str, TaskView | None]]
    final_steps: dict[str, TaskView | None]

    @classmethod
    def from_tasks(cls, tasks: list[TaskView], expected_models: list[str]) -> RunGraph:
        """Lay out `tasks`. Each of `expected_models` gets a row before its tasks start."""
        # The shard with the highest display priority represents its step.
        task_by_step = {
            (task.record.model, task.record.fold, task.record.step): task
            for task in sorted(tasks, key=get_display_priority)
        }
        jobs = {(model, fold) for model, fold, _ in task_by_step if model}
        jobs |= {(model, None) for model in expected_models}
        model_steps = {
            model if fold is None else f"{model}, fold {fold}": {
                step: task_by_step.get((model, fold, step))
                for step in (_MODEL_STEPS if fold is None else _FOLD_STEPS)
            }
            for model, fold in sorted(jobs, key=lambda job: (job[0], job[1] is not None, job[1]))
        }
        data_steps, final_steps = (
            {step: task_by_step.get((None, None, step)) for step in steps}
            for steps in (_DATA_STEPS, _FINAL_STEPS)
        )
        if data_steps["preprocess"] is None:  # It runs only on raw cases.
            del data_steps["preprocess"]
        return cls(data_steps, model_steps, final_steps)


def get_display_priority(task: TaskView) -> tuple[bool, bool, float]:
    """Return a sort key that puts failed tasks last, and running tasks just before them."""
    return task.record.status == "failed", task.record.status == "running", task.record.started


@lru_cache(256)
def _summarize_events(run: PipelineRun, step: StepRecord, events_size: int) -> TaskView:
    """Parse the task's events. `events_size` is only a cache key: the file can be very long."""
    events = run.read_events(step)
    curve: list[dict[str, float]] = []
    for event in events:
        if "loss" in event.figures and not (curve and curve[-1]["loss"] == event.figures["loss"]):
            curve.append({"step": event.done, **event.figures})
    latest_progress = {event.text: event for event in events if event.total is not None}
    unfinished = [event for event in latest_progress.values() if event.done != event.total]
    progress = unfinished[-1] if unfinished and step.status == "running" else None
    return TaskView(step, [event.text for event in events if event.total is None], progress, curve)
