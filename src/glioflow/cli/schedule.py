"""Scheduled retraining."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from glioflow.cli.options import (
    AllowMissingOption,
    DataArgument,
    EditionOption,
    ImageOption,
    JsonOption,
    MaskModalityOption,
    ModelsOption,
    NamespaceOption,
    OnOption,
    PresetOption,
    RawOption,
    SeriesOption,
    SetOption,
    SkipOption,
    TestOption,
    WorkspaceOption,
    collect_overrides,
    open_workspace,
)

if TYPE_CHECKING:
    from glioflow.orchestration.scheduling.schedule import Schedule

app = typer.Typer(help="Retrain on a schedule, here or on Kubeflow.", no_args_is_help=True)


@app.command("set")
def set_schedule(
    cron: Annotated[str, typer.Argument(help='Five fields, such as "0 2 * * 0". Sunday is 0.')],
    data: DataArgument = None,
    test: TestOption = None,
    preset: PresetOption = None,
    models: ModelsOption = None,
    assignments: SetOption = None,
    edition: EditionOption = None,
    skip_invalid: SkipOption = False,
    allow_missing: AllowMissingOption = False,
    raw: RawOption = False,
    series: SeriesOption = None,
    mask_modality: MaskModalityOption = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Default: this machine's. Not with --on.")
    ] = None,
    on: OnOption = None,
    namespace: NamespaceOption = None,
    image: ImageOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Create or replace the schedule."""
    from glioflow.orchestration.execution import launcher
    from glioflow.orchestration.scheduling import schedule

    settings_overrides = launcher.create_overrides(data, test, models) | collect_overrides(
        assignments,
        preset=preset,
        edition=edition,
        skip_invalid=skip_invalid,
        allow_missing=allow_missing,
        raw=raw,
        series=series,
        mask_modality=mask_modality,
        namespace=namespace,
        image=image,
    )
    _print_summary(
        schedule.set_schedule(
            open_workspace(workspace),
            cron,
            settings_overrides,
            timezone=timezone,
            kubeflow_url=on,
        )
    )


@app.command("show")
def print_schedule(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show the schedule and its next trigger times."""

    from glioflow.config.schema import redact_secrets
    from glioflow.orchestration.scheduling import schedule

    opened_workspace = open_workspace(workspace)
    if schedule.read_schedule(opened_workspace) is None:
        print("null" if as_json else schedule.NO_SCHEDULE_MESSAGE)
    elif as_json:
        current = schedule.fetch_schedule(opened_workspace)
        upcoming = [time.isoformat() for time in current.list_next_times()]
        document = current.model_dump(mode="json")
        document |= {"overrides": redact_secrets(document["overrides"]), "next": upcoming}
        print(json.dumps(document))
    else:
        _print_summary(schedule.fetch_schedule(opened_workspace))


@app.command("pause")
def suspend_schedule(workspace: WorkspaceOption = None) -> None:
    """Suspend the schedule until it is resumed."""
    from glioflow.orchestration.scheduling import schedule

    _print_summary(schedule.set_paused(open_workspace(workspace)))


@app.command("resume")
def resume_schedule(workspace: WorkspaceOption = None) -> None:
    """Resume the schedule from its next trigger time."""
    from glioflow.orchestration.scheduling import schedule

    _print_summary(schedule.set_paused(open_workspace(workspace), paused=False))


@app.command("remove")
def delete_schedule(workspace: WorkspaceOption = None) -> None:
    """Delete the schedule."""
    from glioflow.orchestration.scheduling import schedule

    schedule.remove_schedule(open_workspace(workspace))
    print("The schedule is removed.")


@app.command("watch")
def watch_schedule(workspace: WorkspaceOption = None) -> None:
    """Run this machine's scheduler until interrupted, without the console."""
    import signal

    from glioflow.orchestration.scheduling.scheduler import run_scheduler

    print_schedule(workspace=workspace)
    with run_scheduler(open_workspace(workspace)):
        signal.pause()


def _print_summary(schedule: Schedule) -> None:
    lines = [str(schedule.expression)]
    if schedule.kubeflow_url:
        lines.append(f"A recurring run on {schedule.kubeflow_url}.")
        lines.append("Time zone: UTC, unless KFP's controller sets CRON_SCHEDULE_TIMEZONE.")
    else:
        lines.append("It fires while `glioflow ui` or `glioflow schedule watch` is running.")
        lines.append(f"Time zone: {schedule.timezone}")
    lines.append(f"Data: {schedule.overrides.get('data.source') or 'that of a plain run'}")
    upcoming = ", ".join(f"{time:%a %Y-%m-%d %H:%M}" for time in schedule.list_next_times())
    lines.append("Paused." if schedule.paused else f"Next: {upcoming}")
    if schedule.last_result:
        lines.append(f"Last: {schedule.last_result}")
    print("\n".join(lines), flush=True)
