"""Setting, pausing and removing the schedule."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from glioflow.console.context import CurrentContext
from glioflow.console.rendering import PostedForm, get_form_field, redirect_to, render_page
from glioflow.console.settings_form import PROTECTED_KEYS, SettingsForm, read_form
from glioflow.orchestration.scheduling import schedule

router = APIRouter(prefix="/schedule")


@router.get("")
def show_schedule(request: Request, context: CurrentContext) -> Response:
    current = schedule.read_schedule(context.workspace)
    overrides, on = (
        (current.overrides, current.kubeflow_url) if current else ({}, context.kubeflow_url)
    )
    form = SettingsForm.from_overrides(context.workspace, overrides, on)
    return render_page(request, "schedule.html", schedule=current, form=form)


@router.post("")
def set_schedule(context: CurrentContext, form: PostedForm) -> Response:
    overrides, on = read_form(form)
    if previous := schedule.read_schedule(context.workspace):
        overrides |= {
            key: previous.overrides[key] for key in PROTECTED_KEYS if key in previous.overrides
        }
    timezone = get_form_field(form, "timezone") or None
    schedule.set_schedule(
        context.workspace,
        get_form_field(form, "cron"),
        overrides,
        timezone=timezone,
        kubeflow_url=on,
    )
    return redirect_to("/schedule")


@router.post("/{action}")
def update_schedule(
    context: CurrentContext, action: Literal["pause", "resume", "remove"]
) -> Response:
    if action == "remove":
        schedule.remove_schedule(context.workspace)
    else:
        schedule.set_paused(context.workspace, action == "pause")
    return redirect_to("/schedule")
