"""The start and end of a run: planning, the summary, and the exit handler."""

import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glioflow.config.schema import Settings
from glioflow.data.versioning.snapshot import snapshot_dataset, write_snapshot
from glioflow.errors import GlioflowError
from glioflow.orchestration.pipeline.environment import export_aws_variables
from glioflow.orchestration.pipeline.parameters import (
    RunContext,
    decode_task_settings,
    encode_task_settings,
    parse_arguments,
)
from glioflow.orchestration.pipeline.task_context import (
    format_unexpected_error,
    get_current_run,
    open_state,
    run_task_with_lease,
)
from glioflow.orchestration.run_store import RunMarkers, RunSummary
from glioflow.progress import log_message
from glioflow.steps.notify import notify_failure
from glioflow.steps.plan import PipelineState, RunPlan, create_run_plan, resolve_preset
from glioflow.storage.lease import release_lease


def plan_run(
    settings: str, parameters: Mapping[str, str], gpu: bool, run_id: str, summary: Any
) -> tuple[bool, str, str, list[str], list[int], list[int], list[int]]:
    """Plan the run and return the outputs of the component `plan`."""
    try:
        raw_settings = parse_arguments(settings, parameters)
    except GlioflowError as error:
        sys.exit(str(error))
    plan_settings = encode_task_settings(raw_settings, RunContext(run_id))
    with run_task_with_lease("plan", plan_settings) as (initial_settings, lease):
        dataset = snapshot_dataset(initial_settings.data, initial_settings.state)
        resolved_settings = resolve_preset(
            raw_settings, dataset.synthetic, gpu, dataset.hash, len(dataset.cases)
        )
        run_plan = create_run_plan(resolved_settings, dataset)
        snapshot_key = write_snapshot(dataset) if run_plan.stale_models else None
        if run_plan.stale_models:
            Path(summary.path).write_text(
                f"Models to train: {', '.join(run_plan.stale_models)}.\n", encoding="utf-8"
            )
        else:
            publish_run_summary(resolved_settings, run_plan, summary)
    if not run_plan.stale_models:
        mark_success(plan_settings)
    resolved_values = resolved_settings.model_dump(mode="json", exclude={"webhook"})
    return (
        bool(run_plan.stale_models),
        encode_task_settings(resolved_values, RunContext(run_id, lease.generation, snapshot_key)),
        run_plan.model_dump_json(),
        run_plan.stale_models,
        list(range(resolved_settings.folds)),
        list(range(resolved_settings.shards)) if resolved_settings.shards > 1 else [],
        list(range(min(resolved_settings.shards, sum(case.files.raw for case in dataset.cases)))),
    )


def publish_run_summary(settings: Settings, run_plan: RunPlan, summary: Any) -> Path:
    """Write the summary to the run record and KFP's UI, and return the report's path."""
    state, results = settings.state, PipelineState.from_store(settings.state).model_results
    key = results[settings.models[0]].report
    run_summary = RunSummary(
        trained=run_plan.stale_models,
        table=(state.download_artifact(key) / "summary.txt").read_text(encoding="utf-8"),
        decisions={model: results[model].decision for model in settings.models},
        report=f"{state.uri}/{key}/report.html",
    )
    print(run_summary)
    Path(summary.path).write_text(textwrap.indent(str(run_summary), "    "), encoding="utf-8")
    if run := get_current_run():
        run.update_record(conclusion=run_summary)
    return state.download_artifact(key) / "report.html"


def mark_success(settings: str) -> None:
    """Write the run's success marker. Only the run's last step may call this."""
    raw_settings, context = decode_task_settings(settings)
    if context:
        RunMarkers(open_state(raw_settings), context.run_id).mark_success()


def end_run(settings: str, state_uri: str, run_id: str) -> None:
    """Release the run's lease, and notify the webhook unless the run has a success marker."""
    export_aws_variables()
    raw_settings: dict[str, Any] = {}
    try:
        raw_settings = parse_arguments(settings, {"state_uri": state_uri})
        markers = RunMarkers(open_state(raw_settings), run_id)
        failure = markers.read_failure()
    except GlioflowError as error:  # `plan` has failed with the same error.
        failure = str(error)
    except Exception as error:
        cause = format_unexpected_error(error, "the log of the task plan")
        failure = f"The state cannot be read: {cause}"
    else:
        try:
            release_lease(markers.state, run_id)
            markers.delete_markers()
        except Exception as error:  # The lease expires, and the webhook must still be notified.
            log_message(
                f"The run's lease or markers were not removed: {type(error).__name__}: {error}"
            )
    if failure is not None:
        try:
            notify_failure(raw_settings.get("webhook"), failure)
        except GlioflowError as error:
            sys.exit(str(error))
