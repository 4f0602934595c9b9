"""Batch segmentation of cases into a directory of masks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.filenames import ParsedFilename
from glioflow.data.discovery.masks import is_in_labels_directory
from glioflow.data.discovery.nnunet_layout import is_channel_file
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.dicom import detection
from glioflow.imaging.io.nifti import encode_nifti, has_valid_checksum, write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume
from glioflow.inference.bundle import Bundle
from glioflow.inference.raw_case import RawCase, encode_png, is_unedited_png, load_input_case
from glioflow.inference.segmenter import Segmenter
from glioflow.inference.volumetry import RegionVolumes, measure_regions
from glioflow.preprocessing.errors import PreprocessingError
from glioflow.progress import log_message
from glioflow.storage.atomic import write_bytes
from glioflow.storage.permissions import get_forbidden_mode

type Outputs = dict[Path, Volume | bytes]


@dataclass(frozen=True)
class SavedMask:
    case_id: str
    path: Path
    """The NIfTI mask."""
    volumes_ml: RegionVolumes
    warnings: tuple[str, ...]
    other_paths: tuple[Path, ...]
    """The heatmap, quality-control image, SEG and RTSTRUCT, as far as they were written."""


@dataclass(frozen=True)
class OutputOptions:
    labels: str | None = None
    explain: bool = False
    rtstruct: bool = False
    overwrite: bool = False
    model_label: str | None = None
    """The model's name and version in DICOM outputs. By default, from its bundle."""


@dataclass(frozen=True)
class _OutputPaths:
    mask: Path
    heatmap: Path
    qc_image: Path
    segmentation: Path
    structure_set: Path

    @classmethod
    def from_case_id(cls, directory: Path, case_id: str) -> _OutputPaths:
        suffixes = (".nii.gz", "_gradcam.nii.gz", "_qc.png", ".seg.dcm", ".rtstruct.dcm")
        return cls(*(directory / f"{case_id}{suffix}" for suffix in suffixes))


def validate_output_directory(
    output_directory: Path, cases: Sequence[CaseFiles], inputs: Sequence[Path]
) -> None:
    """Raise `InputError` if a mask would replace a file of `inputs`, or be read as one later."""
    input_paths = {path.resolve() for files in cases for path in files.list_paths()}
    roots = [path.resolve() for path in inputs if path.is_dir()]
    for files in cases:
        paths = _OutputPaths.from_case_id(output_directory, files.id)
        for path in (paths.mask, paths.heatmap):
            if path.resolve() in input_paths:
                raise InputError(f"A mask would overwrite the input {path}. Change --out.")
            path = output_directory.resolve() / path.name
            if (
                is_channel_file(path)
                or is_in_labels_directory(path)
                or any(
                    path.is_relative_to(root) and ParsedFilename.from_path(path, root)
                    for root in roots
                )
            ):
                raise InputError(
                    f"{path} would be read as a scan or a ground-truth mask of the dataset in that "
                    "directory. Change --out to a directory outside the dataset."
                )


def segment_cases(
    segmenter: Segmenter,
    cases: Sequence[CaseFiles],
    output_directory: Path,
    options: OutputOptions | None = None,
) -> Iterator[SavedMask | InputError]:
    """Write `<case>.nii.gz` for each case. Yield the `InputError` of a failed case and continue.

    An unedited output of an earlier run is replaced or, if it is outdated, deleted. Any other file
    is replaced only if `options.overwrite` is True, and is never deleted.
    """
    options = options or OutputOptions()
    output_directory.mkdir(parents=True, exist_ok=True)

    def load_case(files: CaseFiles) -> Case | InputError:
        try:
            return load_input_case(files, labelled=False)
        except InputError as error:
            return error

    for files, case in zip(cases, map_in_threads(load_case, cases, workers=1), strict=True):
        paths, mask = _OutputPaths.from_case_id(output_directory, files.id), None
        try:
            if isinstance(case, InputError):
                raise case
            mask = segmenter.segment(case)
            outcome: SavedMask | InputError = _save_outputs(segmenter, case, mask, paths, options)
        except InputError as error:
            # Only a failure of the case itself outdates its outputs; a wrong option does not.
            outcome = error if mask else _record_failure(error, case, paths, options.overwrite)
        yield outcome


def _save_outputs(
    segmenter: Segmenter, case: Case, mask: Mask, paths: _OutputPaths, options: OutputOptions
) -> SavedMask:
    mask = case.to_native_mask(mask) if isinstance(case, RawCase) else mask
    outputs = _create_outputs(segmenter, case, mask, paths, options)
    for path in outputs:
        _validate_output_path(path, case.id, options.overwrite)
    older_paths = [path for path in astuple(paths) if path not in outputs and path.exists()]
    previous_content = paths.mask.read_bytes() if older_paths and paths.mask.is_file() else None
    for path, output in outputs.items():
        _write_output(output, path)
    if older_paths and paths.mask.read_bytes() != previous_content:
        for path in older_paths:
            _delete_outdated_output(path)
    volumes_ml = measure_regions(mask, segmenter.regions)
    return SavedMask(case.id, paths.mask, volumes_ml, mask.warnings, tuple(outputs)[1:])


def _create_outputs(
    segmenter: Segmenter, case: Case, mask: Mask, paths: _OutputPaths, options: OutputOptions
) -> Outputs:
    """Return the content of each file of a case, starting with `mask`, on the input's grid."""
    volumes = {paths.mask: mask.to_volume(options.labels)}
    if options.explain:
        volumes[paths.heatmap] = segmenter.explain(case)
    if not isinstance(case, RawCase):
        return dict(volumes)
    if options.explain:
        volumes[paths.heatmap] = case.to_native_volume(volumes[paths.heatmap])
    if not case.selection:
        return {**volumes, paths.qc_image: case.encode_qc_image()}
    # A series is no single file whose permissions a volume could copy, so these are private.
    outputs: Outputs = {path: encode_nifti(item, checksum=True) for path, item in volumes.items()}
    model = options.model_label or _get_bundle_label(segmenter.bundle)
    outputs[paths.segmentation] = case.encode_segmentation(mask, model, segmenter.regions)
    if options.rtstruct:
        outputs[paths.structure_set] = case.encode_structure_set(mask, model, segmenter.regions)
    return outputs | {paths.qc_image: case.encode_qc_image()}


def _get_bundle_label(bundle: Bundle) -> str:
    """Return the model's name, and the version under which the endpoint serves a bundle path."""
    return f"{bundle.manifest.model}/{bundle.manifest.lineage.key[:12]}"


def _record_failure(
    error: InputError, case: Case | InputError, paths: _OutputPaths, overwrite: bool
) -> InputError:
    """Delete the case's outdated outputs, and write the image that shows its failure, if any."""
    for path in astuple(paths):
        _delete_outdated_output(path)
    if isinstance(error, PreprocessingError) and error.qc_image:
        content = encode_png(error.qc_image)
    elif isinstance(case, RawCase):
        content = case.encode_qc_image()
    else:
        return error
    if os.path.lexists(paths.qc_image) and (not overwrite or paths.qc_image.is_dir()):
        return error
    _write_output(content, paths.qc_image)
    return InputError(f"{error}\nSee {paths.qc_image}.")


def _validate_output_path(path: Path, case_id: str, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(path) and not _is_unedited_output(path):
        raise InputError(
            f"{case_id}: {path} exists, and `glioflow segment` did not write it, or it was "
            "edited since. Move it, change --out, or pass --overwrite to replace it."
        )
    if path.is_dir():
        raise InputError(f"{case_id}: {path} is a directory. Move it, or change --out.")


def _write_output(output: Volume | bytes, path: Path) -> None:
    """Write a volume with the permissions of its source file, and anything else privately."""
    if isinstance(output, Volume):
        write_volume(output, path, checksum=True)
    else:
        write_bytes(path, output, get_forbidden_mode(path))


def _is_unedited_output(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        if path.suffix == ".png":
            return is_unedited_png(path.read_bytes())
        if path.suffix == ".dcm":
            return detection.has_valid_checksum(path.read_bytes())
        return has_valid_checksum(read_volume(path))
    except InputError, OSError:
        return False


def _delete_outdated_output(path: Path) -> None:
    if _is_unedited_output(path):
        path.unlink()
        log_message(f"Deleted {path}, the outdated output of an earlier run.")
    elif path.exists():
        log_message(f"{path} is not from this run, and is unchanged.")
