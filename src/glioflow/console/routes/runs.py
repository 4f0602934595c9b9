"""Starting, watching and cancelling runs."""

import re
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from glioflow.config.schema import Settings
from glioflow.console.context import ConsoleContext, CurrentContext
from glioflow.console.rendering import Page, PostedForm, redirect_to, render_page
from glioflow.console.run_graph import RunGraph, TaskView, get_display_priority
from glioflow.console.settings_form import PROTECTED_KEYS, SettingsForm, format_setting, read_form
from glioflow.data.splitting.cohort import COHORT_FILENAME, CohortManifest
from glioflow.errors import GlioflowError
from glioflow.orchestration.execution import launcher
from glioflow.orchestration.run_store import PipelineRun, StepRecord, find_run, list_runs
from glioflow.storage.keys import REPORTS

router = APIRouter(prefix="/runs")

_REPORT_KEY = re.compile(rf"{REPORTS}/[\w-]+/report/report\.html$")
# A report embeds its styles and images, and has no script.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src 'self' data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


@router.get("")
def show_runs(request: Request, context: CurrentContext, page: int = 1) -> Response:
    return render_page(
        request, "runs.html", page=Page.from_rows(list_runs(context.workspace), page)
    )


@router.get("/new")
def show_run_form(request: Request, context: CurrentContext) -> Response:
    return render_page(
        request,
        "new_run.html",
        form=SettingsForm.from_overrides(context.workspace, {}, context.kubeflow_url),
    )


@router.post("")
def submit_run(context: CurrentContext, form: PostedForm) -> Response:
    overrides, on = read_form(form)
    raw_settings = context.workspace.load_raw_settings(None, overrides)
    run = launcher.start_run(context.workspace, raw_settings, kubeflow_url=on, started_by="console")
    return redirect_to(f"/runs/{run.id}")


@router.get("/{id}")
def show_run(request: Request, context: CurrentContext, id: str, step: str = "") -> Response:
    run = _get_run(context, id)
    record, tasks = run.record, [TaskView.from_step(run, step_record) for step_record in run.steps]
    selected_tasks = [task for task in tasks if task.record.name == step]
    models = Settings.from_dict(
        {"models": record.raw_settings.get("models") or Settings().models}
    ).models
    cohort = _find_validation_file(run, COHORT_FILENAME)
    return render_page(
        request,
        "run.html",
        run=run,
        record=record,
        tasks=tasks,
        graph=RunGraph.from_tasks(tasks, models if record.status == "running" else []),
        selected_task=max(selected_tasks or tasks, key=get_display_priority, default=None),
        lines=TaskView.from_step(run, StepRecord(step="run", started=record.started)).messages,
        choices={
            k: format_setting(v) for k, v in record.raw_settings.items() if k not in PROTECTED_KEYS
        },
        synthetic=cohort is not None and CohortManifest.from_file(cohort).synthetic,
        validated=_find_validation_file(run, "report.html") is not None,
    )


@router.post("/{id}/cancel")
def cancel_run(context: CurrentContext, id: str) -> Response:
    launcher.cancel_run(run := _get_run(context, id))
    return redirect_to(f"/runs/{run.id}")


@router.post("/{id}/again")
def repeat_run(context: CurrentContext, id: str) -> Response:
    record, workspace = _get_run(context, id).record, context.workspace
    # The workspace may have been moved or copied since.
    local_uris = (
        {}
        if record.kubeflow_url
        else {key: workspace.load_raw_settings()[key] for key in ("state_uri", "tracking_uri")}
    )
    new_run = launcher.start_run(
        workspace,
        record.raw_settings | local_uris,
        kubeflow_url=record.kubeflow_url,
        runner=record.runner,
        started_by="console",
    )
    return redirect_to(f"/runs/{new_run.id}")


@router.get("/{id}/report")
def get_report(context: CurrentContext, id: str) -> Response:
    conclusion = _get_run(context, id).record.conclusion
    key = _REPORT_KEY.search(conclusion.report) if conclusion else None
    return _create_report_response(context.workspace.state.read_bytes(key[0]) if key else None)


@router.get("/{id}/validation")
def get_validation_report(context: CurrentContext, id: str) -> Response:
    path = _find_validation_file(_get_run(context, id), "report.html")
    return _create_report_response(path.read_bytes() if path else None)


def _get_run(context: ConsoleContext, id: str) -> PipelineRun:
    try:
        return find_run(context.workspace, id)
    except GlioflowError as error:
        raise HTTPException(404, f"This workspace has no run {id}.") from error


def _find_validation_file(run: PipelineRun, name: str) -> Path | None:
    """Return the validate step's output file `name`, if it is inside the run's directory."""
    for step in run.steps:
        if step.step == "validate" and step.output_directory:
            # The record has the path from before the workspace was moved, if it has been.
            relative_path = str(step.output_directory).rpartition(f"/{run.id}/")[2]
            path = (run.directory / relative_path / name).resolve()
            if path.is_relative_to(run.directory.resolve()) and path.is_file():
                return path
    return None


def _create_report_response(content: bytes | None) -> Response:
    if content is None:
        raise HTTPException(404, "This run has no such report, or `glioflow gc` has freed it.")
    return HTMLResponse(content, headers={"Content-Security-Policy": _REPORT_POLICY})
