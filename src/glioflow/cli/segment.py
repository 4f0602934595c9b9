"""`glioflow segment`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from glioflow.cli.options import (
    AllowMissingOption,
    EditionOption,
    RawOption,
    SeriesOption,
    WorkspaceOption,
)

app = typer.Typer()


@app.command("segment")
def segment_inputs(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Directories or archives of NIfTI cases or DICOM studies, or DICOMweb addresses.",
        ),
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="DIR", help="Where <case>.nii.gz is written.")
    ],
    model: Annotated[
        str, typer.Option(metavar="M", help="A champion (unet), a version (unet/3) or a bundle.")
    ] = "unet",
    explain: Annotated[
        bool, typer.Option("--explain", help="Also write <case>_gradcam.nii.gz.")
    ] = False,
    accurate: Annotated[
        bool, typer.Option("--accurate", help="Average over mirror images and any folds. Slower.")
    ] = False,
    labels: Annotated[
        str | None, typer.Option(metavar="SCHEME", help="The masks' labels. Default: the input's.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that glioflow did not write.")
    ] = False,
    raw: RawOption = False,
    allow_missing: AllowMissingOption = False,
    series: SeriesOption = None,
    rtstruct: Annotated[
        bool, typer.Option("--rtstruct", help="For DICOM, also write <case>.rtstruct.dcm.")
    ] = False,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Upload the DICOM outputs by DICOMweb.")
    ] = None,
    edition: EditionOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a tumour mask for each case, on the case's own grid, and a SEG for a DICOM study."""
    from glioflow import api
    from glioflow.inference.batch import OutputOptions, SavedMask
    from glioflow.inference.volumetry import format_volume
    from glioflow.progress import log_message

    outcomes = api.segment_inputs(
        inputs,
        out,
        model,
        edition,
        api.create_discovery_options(raw, allow_missing, series or (), workspace),
        OutputOptions(labels, explain, rtstruct, overwrite),
        accurate=accurate,
        store=store,
        workspace=workspace,
    )
    case_count = failure_count = 0
    with closing(outcomes):
        for outcome in outcomes:
            case_count += 1
            if not isinstance(outcome, SavedMask):
                failure_count += 1
                log_message(str(outcome))
                continue
            volumes = outcome.volumes_ml.items()
            summary = ", ".join(f"{name.upper()} {format_volume(ml)}" for name, ml in volumes)
            print(f"{outcome.path}: {summary}")
            for warning in outcome.warnings:
                log_message(f"{outcome.case_id}: warning: {warning}")
    if failure_count:
        sys.exit(
            f"{failure_count} of {case_count} cases were not segmented." if case_count > 1 else 1
        )
