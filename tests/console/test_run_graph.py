import json
from dataclasses import asdict

from glioflow.console.run_graph import RunGraph, TaskView
from glioflow.orchestration.run_store import PipelineRun, StepRecord
from glioflow.progress import ProgressEvent


def test_task_view_reads_curve_and_remaining_time_from_events(tmp_path):
    run, step = PipelineRun(tmp_path), StepRecord(step="train", model="unet")
    (tmp_path / "steps").mkdir()

    def append_events(*events):
        with run.get_step_path(step, "events").open("a") as events_file:
            events_file.writelines(json.dumps(asdict(event)) + "\n" for event in events)
        return TaskView.from_step(run, step)

    task = append_events(
        ProgressEvent("resuming"),
        *(ProgressEvent("Training", n, 9, 9.0 - n, {"loss": 0.8}) for n in (2, 3)),
    )
    assert (task.messages, task.progress.seconds_left) == (["resuming"], 6)
    task = append_events(ProgressEvent("Training", 9, 9, None, {"loss": 0.3}))
    assert task.curve == [{"step": 2, "loss": 0.8}, {"step": 9, "loss": 0.3}]
    assert task.progress is None


def test_graph_has_row_per_fold_and_shows_failed_shard():
    steps = [
        StepRecord(step="ingest", shard=0, status="failed"),
        StepRecord(step="ingest", shard=1, status="succeeded"),
        StepRecord(step="train", model="unet", fold=0),
    ]
    graph = RunGraph.from_tasks([TaskView(step, [], None, []) for step in steps], ["unet"])
    assert graph.data_steps["ingest"].record.shard == 0
    assert list(graph.model_steps) == ["unet", "unet, fold 0"]
    assert (
        graph.model_steps["unet"]["train"],
        graph.model_steps["unet, fold 0"]["train"].record,
    ) == (
        None,
        steps[2],
    )
