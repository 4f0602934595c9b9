"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from glioflow.workspace import Workspace

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        show_default=False,
        help="The workspace. Default: $GLIOFLOW_WORKSPACE, else ~/.glioflow.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EditionOption = Annotated[
    str | None,
    typer.Option(metavar="E", help="The BraTS edition, where the file names leave it open."),
]

DataArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[DATA]",
        show_default=False,
        help="A directory, archive, CSV, s3:// prefix, DICOMweb address or data version. "
        "Default: the workspace's data, or phantoms in a new one.",
    ),
]
TestOption = Annotated[str | None, typer.Option(metavar="DIR", help="The test patients.")]
PresetOption = Annotated[
    str | None,
    typer.Option(metavar="P", help="demo, cpu, gpu or paper. Default: by data and hardware."),
]
ModelsOption = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="NAME", help="A model to train; repeatable. Default: all."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; see `glioflow settings`."),
]
SkipOption = Annotated[bool, typer.Option("--skip-invalid", help="Leave out failing cases.")]
AllowMissingOption = Annotated[
    bool, typer.Option("--allow-missing", help="Accept cases that lack a modality.")
]
RawOption = Annotated[
    bool, typer.Option("--raw", help="Register and skull-strip NIfTI input. DICOM needs no flag.")
]
MaskModalityOption = Annotated[
    Literal["t1", "t1ce", "t2", "flair"] | None,
    typer.Option(
        help="The scan that raw cases' mask files were drawn on, if their grid fits several."
    ),
]
SeriesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--series",
        metavar="MODALITY=CHOICE",
        help="Choose a DICOM series by number, UID or description pattern; repeatable.",
    ),
]
OnOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Kubeflow Pipelines' address. A token is read from $GLIOFLOW_KUBEFLOW_TOKEN.",
    ),
]
NamespaceOption = Annotated[
    str | None, typer.Option(metavar="NS", help="With --on: the namespace in multi-user Kubeflow.")
]
ImageOption = Annotated[
    str | None,
    typer.Option(metavar="I", help="The tasks' image, on a cluster or with --runner docker."),
]
_SETTING_KEYS = {
    **{
        name: f"data.{name}"
        for name in ("edition", "skip_invalid", "allow_missing", "raw", "series", "mask_modality")
    },
    "endpoint": "serving.endpoint",
    **{name: f"cluster.{name}" for name in ("image", "secret", "s3_endpoint", "gpus", "namespace")},
}


def collect_overrides(assignments: list[str] | None, **options: object) -> dict[str, Any]:
    """Return the settings overrides of the provided `options`, then those of `--set`."""
    from glioflow.config.parsing import parse_assignments

    provided_options = {
        _SETTING_KEYS.get(name, name): value
        for name, value in options.items()
        if value is not None and value is not False
    }
    return provided_options | parse_assignments(assignments or [])


def open_workspace(directory: Path | None) -> Workspace:
    """Open the workspace of `--workspace`. The import is deferred, so that `--help` is fast."""
    from glioflow.workspace import Workspace

    return Workspace.from_directory(directory)
