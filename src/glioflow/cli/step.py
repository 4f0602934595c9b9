"""One step of the pipeline alone."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from glioflow.cli.options import (
    PresetOption,
    SetOption,
    WorkspaceOption,
    collect_overrides,
    open_workspace,
)

app = typer.Typer()


def _create_input_option(step: str) -> Any:
    return typer.Option(metavar="DIR", exists=True, file_okay=False, help=f"The --out of {step}.")


@app.command("step")
def execute_step(
    name: Annotated[
        str,
        typer.Argument(
            help="ingest, preprocess, validate, split, augment, train, evaluate, register, "
            "promote, deploy or report."
        ),
    ],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The output directory.")],
    cases: Annotated[Path | None, _create_input_option("ingest or preprocess")] = None,
    cohort: Annotated[Path | None, _create_input_option("validate")] = None,
    split: Annotated[Path | None, _create_input_option("split")] = None,
    samples: Annotated[Path | None, _create_input_option("augment")] = None,
    bundle: Annotated[Path | None, _create_input_option("train")] = None,
    evaluation: Annotated[
        list[Path] | None, _create_input_option("evaluate; repeatable for report")
    ] = None,
    version: Annotated[Path | None, _create_input_option("register")] = None,
    decision: Annotated[list[Path] | None, _create_input_option("promote; repeatable")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="For augment.")] = None,
    fold: Annotated[int | None, typer.Option(min=0, help="For augment, counted from 0.")] = None,
    preset: PresetOption = None,
    assignments: SetOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Run one step on the directories that earlier steps wrote."""
    from glioflow.data.versioning.dvc_project import sync_assignments
    from glioflow.orchestration.execution.single_step import run_step

    inputs: dict[str, Any] = {"cases": cases, "cohort": cohort, "split": split, "samples": samples}
    inputs |= {"bundle": bundle, "evaluation": evaluation or None, "version": version}
    inputs |= {"decision": decision or None, "model": model, "fold": fold}
    opened_workspace = open_workspace(workspace)
    raw_settings = opened_workspace.load_raw_settings(preset, collect_overrides(assignments))
    with ExitStack() as stack:
        if name == "split":
            # `data.dvc` carries the split assignment log, which this step reads and extends.
            arguments = opened_workspace.directory, opened_workspace.state
            sync_assignments(*arguments)
            stack.callback(sync_assignments, *arguments)
        run_step(name, raw_settings, inputs, out)
