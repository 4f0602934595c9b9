"""`glioflow data`: check, extend, list, share and synthesise data."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glioflow.cli.data_check import check_cases
from glioflow.cli.options import (
    AllowMissingOption,
    EditionOption,
    JsonOption,
    MaskModalityOption,
    RawOption,
    SeriesOption,
    WorkspaceOption,
    open_workspace,
)
from glioflow.errors import InputError
from glioflow.text_table import format_table

if TYPE_CHECKING:
    from glioflow.config.schema import Settings
    from glioflow.data.versioning.dataset_version import DatasetVersion
    from glioflow.workspace import Workspace

app = typer.Typer(help="Check, add, list, share and synthesise data.", no_args_is_help=True)
app.command("check")(check_cases)

RemoteOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="A directory or s3:// prefix. Default: data.remote, else the default DVC remote.",
    ),
]


@app.command("add")
def add_cases(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DIR", help="A directory, zip or tar, CSV, s3:// prefix or DICOMweb address."
        ),
    ],
    test: Annotated[str | None, typer.Option(metavar="DIR", help="Test patients to add.")] = None,
    edition: EditionOption = None,
    allow_missing: AllowMissingOption = False,
    raw: RawOption = False,
    series: SeriesOption = None,
    mask_modality: MaskModalityOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Add cases to the current data version, which makes a new one."""
    from glioflow.data.versioning.snapshot import extend_dataset

    options: dict[str, object] = {"edition": edition, "allow_missing": allow_missing, "raw": raw}
    options |= {"series": series, "mask_modality": mask_modality}
    with _open_synced_workspace(workspace, "add", source=source, test=test, **options) as (
        _,
        settings,
    ):
        version = extend_dataset(settings.data, settings.state)
        version.set_current(settings.data.source)
    _print_current_version(version)


@app.command("use")
def use_version(
    version: Annotated[str, typer.Argument(help="A version, or its first 8 or more characters.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Make an earlier data version the current one."""
    from glioflow.data.versioning.dvc_project import apply_pointer
    from glioflow.data.versioning.snapshot import check_stage_pointer, resolve_dataset_version
    from glioflow.storage.lease import hold_lease

    opened_workspace = open_workspace(workspace)
    with hold_lease(opened_workspace.state, "`glioflow data use`", wait=True):
        if "DVC_STAGE" in os.environ and version.endswith(".dir"):
            check_stage_pointer(opened_workspace.directory, version, opened_workspace.state)
        if apply_pointer(opened_workspace.directory, opened_workspace.state, version):
            return
    with _open_synced_workspace(workspace, "use") as (_, settings):
        dataset = resolve_dataset_version(version, settings.data.edition, settings.state)
        dataset.set_current(None)
    _print_current_version(dataset)


@app.command("versions")
def list_versions(as_json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List the data versions, oldest first."""
    from glioflow.data.versioning.dataset_version import list_dataset_versions
    from glioflow.data.versioning.dvc_project import get_current_version

    with _open_synced_workspace(workspace) as (opened_workspace, _):
        infos, current = (
            list_dataset_versions(opened_workspace.state),
            get_current_version(opened_workspace.state),
        )
    if as_json:
        rows = [
            item.model_dump(mode="json", exclude={"format"}) | {"current": item.id == current}
            for item in infos
        ]
        print(json.dumps(rows, indent=1))
        return
    if not infos:
        print("There is no data yet. Add some with `glioflow data add` or `glioflow run`.")
        return
    header = ["  version", "created", "cases", "MB".rjust(7), "source"]
    cells = [
        [
            f"{'*' if version.id == current else ' '} {version.id[:12]}",
            f"{version.created.astimezone():%Y-%m-%d %H:%M}",
            str(version.cases),
            f"{version.size / 1e6:,.0f}",
            f"{version.source}{' (synthetic)' * version.synthetic}",
        ]
        for version in infos
    ]
    print(format_table([header, *cells], right_aligned=(2, 3)))


@app.command("pseudonyms")
def list_pseudonyms(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="A pseudonym, or its start. Default: all.")
    ] = "",
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Print what each pseudonym of a DICOM case or file stands for. This identifies patients."""
    entries = open_workspace(workspace).pseudonyms.read_entries()
    rows = {
        pseudonym: entry.model_dump(exclude_none=True)
        for pseudonym, entry in sorted(entries.items())
        if pseudonym.startswith(name)
    }
    if name and not rows:
        raise InputError(f"The workspace has no pseudonym {name}. Check it, and --workspace.")
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    for pseudonym, fields in rows.items():
        print(pseudonym, *(f"{field}={value}" for field, value in fields.items()), sep="  ")


@app.command("push")
def push_versions(remote: RemoteOption = None, workspace: WorkspaceOption = None) -> None:
    """Copy every data version, and its split assignments, to a DVC remote."""
    from glioflow.data.versioning.remote import DvcRemote

    with (
        _open_synced_workspace(workspace, remote=remote) as (opened_workspace, settings),
        DvcRemote.open_remote(settings.data.remote, opened_workspace.directory) as dvc_remote,
    ):
        print(f"Pushed {dvc_remote.push_versions(settings.state)} files to {dvc_remote.name}.")


@app.command("pull")
def pull_versions(remote: RemoteOption = None, workspace: WorkspaceOption = None) -> None:
    """Fetch the data versions and their split assignments from a DVC remote."""
    from glioflow.data.versioning.dvc_project import get_current_version
    from glioflow.data.versioning.remote import DvcRemote

    with (
        _open_synced_workspace(workspace, "pull", remote=remote) as (opened_workspace, settings),
        DvcRemote.open_remote(settings.data.remote, opened_workspace.directory) as dvc_remote,
    ):
        print(f"Pulled {dvc_remote.pull_versions(settings.state)} files from {dvc_remote.name}.")
        print(f"The current data version is {str(get_current_version(settings.state))[:12]}.")


@app.command("sample")
def write_samples(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory.")],
    count: Annotated[int, typer.Option(min=1, max=10_000, help="The number of patients.")] = 24,
    seed: Annotated[int, typer.Option(min=0, help="Each seed gives other patients.")] = 0,
) -> None:
    """Write synthetic phantoms in the layout of BraTS 2021."""
    from glioflow.imaging.phantoms import write_phantoms

    write_phantoms(directory, count, seed)
    print(f"Wrote {count} synthetic cases to {directory}.")


@contextmanager
def _open_synced_workspace(
    directory: Path | None, write_command: str | None = None, **data: object
) -> Iterator[tuple[Workspace, Settings]]:
    """Yield a workspace and its settings, synchronising `data.dvc` with the state before and after.

    A command that changes the data version passes its name as `write_command`, and holds the lease.
    """
    from glioflow.data.versioning.dvc_project import sync_pointer
    from glioflow.storage.lease import hold_lease

    opened_workspace = open_workspace(directory)
    settings = opened_workspace.load_settings(
        None, {f"data.{key}": value for key, value in data.items() if value}
    )
    description = f"`glioflow data {write_command}`"
    with hold_lease(settings.state, description, wait=True) if write_command else nullcontext():
        sync_pointer(opened_workspace.directory, settings.state, is_strict=write_command != "pull")
        yield opened_workspace, settings
        sync_pointer(opened_workspace.directory, settings.state)


def _print_current_version(version: DatasetVersion) -> None:
    kind = "synthetic cases" if version.synthetic else "cases"
    print(f"The current data version is {version.hash[:12]}, with {len(version.cases)} {kind}.")
    cases = (case.files for case in version.cases)
    if invalid_ids := [
        item.id for item in cases if item.problems or item.mask_problem or not item.mask
    ]:
        print(f"{len(invalid_ids)} of them will fail validation, first {invalid_ids[0]}.")
