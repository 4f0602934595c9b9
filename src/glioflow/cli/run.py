"""`glioflow run` and `glioflow runs`."""

import json
from pathlib import Path
from typing import Annotated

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

app = typer.Typer()


@app.command("run")
def execute_run(
    data: DataArgument = None,
    test: TestOption = None,
    preset: PresetOption = None,
    models: ModelsOption = None,
    init: Annotated[
        str | None,
        typer.Option(metavar="M", help="Fine-tune this champion (unet) or version (unet/3)."),
    ] = None,
    assignments: SetOption = None,
    edition: EditionOption = None,
    skip_invalid: SkipOption = False,
    allow_missing: AllowMissingOption = False,
    raw: RawOption = False,
    series: SeriesOption = None,
    mask_modality: MaskModalityOption = None,
    runner: Annotated[
        str,
        typer.Option(
            metavar="R", help="subprocess, or docker to run each task in the pipeline image."
        ),
    ] = "subprocess",
    on: OnOption = None,
    namespace: NamespaceOption = None,
    image: ImageOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Run the whole pipeline, from scans to a served model."""
    from glioflow.orchestration.execution import launcher

    resolved = collect_overrides(
        assignments,
        edition=edition,
        skip_invalid=skip_invalid,
        allow_missing=allow_missing,
        raw=raw,
        series=series,
        mask_modality=mask_modality,
        namespace=namespace,
        image=image,
    )
    try:
        record = launcher.run(
            data,
            test=test,
            preset=preset,
            models=models,
            init=init,
            overrides=resolved,
            workspace=workspace,
            on=on,
            runner=runner,
        )
    except KeyboardInterrupt:
        typer.echo("\nStopped. Run the command again to resume.", err=True)
        raise typer.Exit(130) from None
    print(
        f"\n{record.conclusion}"
        if record.conclusion
        else f"Finished. Results: {record.kubeflow_run_url}"
    )


@app.command("runs")
def list_runs(
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop the runs in progress.")] = False,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """List the workspace's runs, newest first."""
    import time

    from glioflow.config.schema import redact_secrets
    from glioflow.orchestration.execution import launcher
    from glioflow.orchestration.run_store import list_runs

    stored_runs = list_runs(open_workspace(workspace))
    for stored_run in stored_runs if cancel else []:
        launcher.cancel_run(stored_run)
    records = {stored_run.id: stored_run.record for stored_run in stored_runs}
    if as_json:
        rows = [{"id": id, **record.model_dump(mode="json")} for id, record in records.items()]
        print(json.dumps([row | {"choices": redact_secrets(row["choices"])} for row in rows]))
        return
    for id, record in records.items():
        end_time = record.ended or (time.time() if record.status == "running" else record.started)
        result = record.message.partition("\n")[0] or record.kubeflow_run_url or ""
        if record.conclusion:
            result = ", ".join(record.conclusion.trained) or "nothing new"
        print(f"{id}  {record.status:9} {end_time - record.started:6.0f} s  {result}")


@app.command("settings")
def list_settings(
    preset: PresetOption = None, assignments: SetOption = None, workspace: WorkspaceOption = None
) -> None:
    """List every setting with its value and meaning. Secrets are hidden."""
    from operator import attrgetter

    from glioflow.config.schema import SECRET_KEYS, get_schema
    from glioflow.redaction import redact_url

    resolved = open_workspace(workspace).load_settings(preset, collect_overrides(assignments))
    if resolved.preset == "auto":
        print("# The models' values depend on the preset: see them with --preset.")
    for key, field in get_schema().items():
        if isinstance(value := attrgetter(key)(resolved), str):
            value = "(hidden)" if key in SECRET_KEYS else redact_url(value)
        value = json.dumps(value, ensure_ascii=False)
        print(f"{f'{key}: {value}':40} # {' '.join(str(field.description).split())}")


@app.command("compile")
def compile_pipeline(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="For pipelines/ and components/.")
    ] = Path(),
    image: ImageOption = None,
    gpus: Annotated[int | None, typer.Option(help="GPUs for each training task.")] = None,
    secret: Annotated[str | None, typer.Option(help="The secret with the credentials.")] = None,
    state_uri: Annotated[str | None, typer.Option(help="The state's s3:// prefix.")] = None,
    tracking_uri: Annotated[str | None, typer.Option(help="The MLflow server.")] = None,
    s3_endpoint: Annotated[str | None, typer.Option(help="The S3 server, if not AWS.")] = None,
    endpoint: Annotated[str | None, typer.Option(help="The server that deploy checks.")] = None,
    resources: Annotated[
        bool, typer.Option("--resources", help="Also write the pipeline as resources for kubectl.")
    ] = False,
    assignments: SetOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the pipeline and its components as YAML for Kubeflow."""
    from glioflow.orchestration.pipeline.compiler import write_definitions

    resolved = collect_overrides(
        assignments,
        image=image,
        gpus=gpus,
        secret=secret,
        state_uri=state_uri,
        tracking_uri=tracking_uri,
        s3_endpoint=s3_endpoint,
        endpoint=endpoint,
    )
    for path in write_definitions(
        open_workspace(workspace).load_raw_settings(None, resolved), out, resources
    ):
        print(path)
