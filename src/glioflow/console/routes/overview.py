"""The overview page: champions, the last and next runs, and drift."""

from fastapi import APIRouter, Request, Response

from glioflow.console.context import CurrentContext
from glioflow.console.rendering import render_page
from glioflow.console.routes.models import ModelStatus
from glioflow.console.run_graph import TaskView
from glioflow.data.quality.drift import DriftResult
from glioflow.orchestration.run_store import list_runs
from glioflow.orchestration.scheduling import schedule
from glioflow.storage.documents import read_document
from glioflow.storage.keys import LATEST_DRIFT
from glioflow.tracking.uri import RegistryUnreachableError

router = APIRouter()


@router.get("/")
def show_overview(request: Request, context: CurrentContext) -> Response:
    try:
        models, registry_error = ModelStatus.list_statuses(context), None
    except RegistryUnreachableError as error:
        models, registry_error = [], str(error)
    last_run = next(iter(list_runs(context.workspace)), None)
    running_tasks = (
        [TaskView.from_step(last_run, step) for step in last_run.steps if step.status == "running"]
        if last_run
        else []
    )
    loaded_models = context.model_repository.models.values() if context.model_repository else []
    drifts = {
        f"Cases sent to {model.name}/{model.version}": model.compute_drift()
        for model in loaded_models
    }
    if latest_drift := read_document(context.workspace.state, LATEST_DRIFT, DriftResult):
        drifts["New cases, at the last run that had any"] = latest_drift
    return render_page(
        request,
        "overview.html",
        models=models,
        registry_error=registry_error,
        last_run=last_run,
        running_tasks=running_tasks,
        schedule=schedule.read_schedule(context.workspace),
        drifts={title: drift for title, drift in drifts.items() if drift},
    )
