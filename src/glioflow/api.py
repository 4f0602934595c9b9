"""Loading cases and registered models, and batch segmentation, as `glioflow` exports them."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path

from glioflow.data.discovery import search
from glioflow.data.discovery.archives import create_temporary_path
from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.editions import get_label_scheme, parse_edition
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.unused_files import format_unused_files
from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.case import Case
from glioflow.imaging.dicom.web import DicomWebSource, is_dicomweb_url
from glioflow.inference.batch import (
    OutputOptions,
    SavedMask,
    segment_cases,
    validate_output_directory,
)
from glioflow.inference.raw_case import load_input_case
from glioflow.inference.segmenter import Segmenter
from glioflow.progress import log_message, track_progress
from glioflow.registry.catalog import get_version
from glioflow.registry.resolution import parse_bundle_path, resolve_model
from glioflow.storage.pseudonyms import PseudonymTable
from glioflow.workspace import Workspace

StrPath = str | PathLike[str]

MAX_DOWNLOADED_STUDIES = 100
"""The limit for one DICOMweb address, whose studies are all held in a temporary directory."""


def load_case(
    path: StrPath,
    edition: str | None = None,
    *,
    raw: bool = False,
    allow_missing: bool = False,
    series: Iterable[str] = (),
    workspace: StrPath | None = None,
) -> Case:
    """Load the single case at `path` or a DICOMweb address, with its ground truth if present.

    A DICOM study, or NIfTI with `raw=True`, gives a `RawCase`: it is registered and
    skull-stripped, and its `to_native_mask` returns a mask to the input's grid.
    """
    options = create_discovery_options(raw, allow_missing, series, workspace)
    with ExitStack() as stack:
        local_path = _open_input(path, stack)
        files = stack.enter_context(search.open_case(local_path, edition, options))
        _log_lines(files.format_series_choice())
        return load_input_case(files, labelled=True)


def segment(
    inputs: StrPath | Sequence[StrPath],
    output_directory: StrPath,
    model: StrPath = "unet",
    *,
    edition: str | None = None,
    raw: bool = False,
    allow_missing: bool = False,
    series: Iterable[str] = (),
    labels: str | None = None,
    accurate: bool = False,
    explain: bool = False,
    rtstruct: bool = False,
    overwrite: bool = False,
    store: str | None = None,
    workspace: StrPath | None = None,
) -> list[SavedMask]:
    """Do what `glioflow segment` does. Failed cases raise an error once the others are written."""
    outcomes = list(
        segment_inputs(
            [inputs] if isinstance(inputs, str | PathLike) else inputs,
            Path(output_directory),
            str(model),
            edition,
            create_discovery_options(raw, allow_missing, series, workspace),
            OutputOptions(labels, explain, rtstruct, overwrite),
            accurate=accurate,
            store=store,
            workspace=workspace,
        )
    )
    if errors := [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]:
        raise InputError("\n".join(errors))
    return [outcome for outcome in outcomes if isinstance(outcome, SavedMask)]


def segment_inputs(
    inputs: Sequence[StrPath],
    output_directory: Path,
    model: str,
    edition: str | None,
    discovery: DiscoveryOptions,
    output: OutputOptions,
    *,
    accurate: bool,
    store: str | None,
    workspace: StrPath | None,
) -> Generator[SavedMask | InputError]:
    """Yield the outcome of each case of `inputs`, after any upload to the address `store`."""
    labels = get_label_scheme(parse_edition(output.labels)).name if output.labels else None
    destination = DicomWebSource.from_url(store) if store else None
    with ExitStack() as stack:
        paths = [_open_input(source, stack) for source in inputs]
        dataset = stack.enter_context(search.open_datasets(paths, edition, discovery))
        _log_lines([*dataset.notes, format_unused_files(dataset.unused_files)])
        dicom_options = {
            "--rtstruct": output.rtstruct,
            "--store": store,
            "--series": discovery.series,
        }
        _require_dicom(dataset.cases, [name for name, value in dicom_options.items() if value])
        validate_output_directory(output_directory, dataset.cases, paths)
        bundle_path, model_label = _resolve_model_reference(model, workspace)
        outcomes = segment_cases(
            Segmenter.from_directory(bundle_path, accurate),
            dataset.cases,
            output_directory,
            replace(output, labels=labels, model_label=model_label),
        )
        for outcome in track_progress(outcomes, "Segmenting", len(dataset.cases)):
            if destination and isinstance(outcome, SavedMask):
                outcome = _store_results(outcome, destination)
            yield outcome


def create_discovery_options(
    raw: bool, allow_missing: bool, series: Iterable[str], workspace: StrPath | None
) -> DiscoveryOptions:
    """Return options that open `workspace` only if a DICOM study needs a pseudonym."""
    choices = {}
    if series:
        from glioflow.imaging.dicom.selection import parse_series_choices

        choices = parse_series_choices([series] if isinstance(series, str) else series)
    pseudonyms = PseudonymTable(lambda: _open_workspace(workspace).state)
    return DiscoveryOptions(raw, allow_missing, choices, pseudonyms=pseudonyms)


def resolve_bundle_path(model: str, workspace: StrPath | None) -> Path:
    """Return the bundle directory of a model reference. A path opens no workspace."""
    return _resolve_model_reference(model, workspace)[0]


def _resolve_model_reference(model: str, workspace: StrPath | None) -> tuple[Path, str | None]:
    """Return the bundle directory and, for a registered model, its name and version."""
    if path := parse_bundle_path(model):
        return path, None
    opened_workspace = _open_workspace(workspace)
    tracking = opened_workspace.tracking
    resolved = resolve_model(model, tracking, opened_workspace.state)
    if "/" in model:
        from glioflow.promotion.audit_log import AuditLogSnapshot

        version = get_version(tracking, resolved.name, resolved.version)
        if warning := AuditLogSnapshot.read_snapshot(tracking, version.name).format_gate_warning(
            version
        ):
            log_message(warning)
    return resolved.bundle_path, f"{resolved.name}/{resolved.version}"


def _open_workspace(directory: StrPath | None) -> Workspace:
    return Workspace.from_directory(Path(directory) if directory else None)


def _open_input(source: StrPath, stack: ExitStack) -> Path:
    """Return the path `source`, or download a DICOMweb address to a directory until the exit."""
    if not (isinstance(source, str) and is_dicomweb_url(source)):
        return Path(source)
    server = DicomWebSource.from_url(source, MAX_DOWNLOADED_STUDIES)
    directory = stack.enter_context(create_temporary_path(server.root_url, "studies"))
    server.retrieve_studies(directory)
    if not directory.exists():
        raise InputError(f"No MR study matches on {server.root_url}. Check the UID or the filters.")
    return directory


def _require_dicom(cases: Sequence[CaseFiles], option_names: Sequence[str]) -> None:
    if option_names and not any(files.study for files in cases):
        raise InputError(
            f"{option_names[0]} applies to DICOM studies, and the input has none. Omit it."
        )


def _store_results(saved: SavedMask, destination: DicomWebSource) -> SavedMask | InputError:
    if paths := [path for path in saved.other_paths if path.suffix == ".dcm"]:
        try:
            destination.store_instances(path.read_bytes() for path in paths)
        except GlioflowError as error:
            return InputError(f"{saved.case_id}: {paths[0]} is written, but not stored. {error}")
        log_message(f"Stored {', '.join(path.name for path in paths)} on {destination.root_url}.")
    return saved


def _log_lines(lines: Iterable[str]) -> None:
    if text := "\n".join(filter(None, lines)):
        log_message(text)
