"""Case discovery in a directory, CSV manifest or 4D file. Decodes no image."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from glioflow.data.discovery.archives import is_archive, open_source, remove_archive_suffix
from glioflow.data.discovery.brats_layout import find_brats_cases
from glioflow.data.discovery.case_files import CaseFiles, format_truncated_list
from glioflow.data.discovery.case_ids import identify_cases, make_unique_ids
from glioflow.data.discovery.editions import infer_edition, parse_edition
from glioflow.data.discovery.filenames import get_image_stem, list_files, make_absolute
from glioflow.data.discovery.missing_modalities import allow_missing_modalities
from glioflow.data.discovery.nnunet_layout import find_nnunet_cases, is_channel_file
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.tables import csv_table
from glioflow.data.discovery.tables.csv_manifest import read_csv_cases
from glioflow.data.discovery.tables.name_mappings import apply_name_mappings
from glioflow.data.discovery.unused_files import (
    UnusedFile,
    find_unused_files,
    format_unused_files,
    list_unused_paths,
)
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.dicom.detection import is_dicom_file


@dataclass(frozen=True)
class SearchResult:
    cases: list[CaseFiles]
    """Sorted by ID."""
    patient_problem: str | None = None
    """Why the cases cannot be grouped into patients. They can still be segmented."""
    unused_files: list[UnusedFile] = field(default_factory=list)
    has_dicom: bool = False
    """True if the source has DICOM files. Its paths can then contain patients' names."""

    @property
    def notes(self) -> list[str]:
        """The lines that show the choice of series in each DICOM study."""
        return [line for case in self.cases for line in case.format_series_choice()]

    def require_patients(self) -> None:
        if self.patient_problem:
            raise InputError(self.patient_problem)


def search_source(
    path: Path,
    edition: str | None = None,
    source: str = "",
    options: DiscoveryOptions | None = None,
) -> SearchResult:
    """Search `path`: a directory, recursively, or a CSV manifest, 4D file, DICOMDIR or DICOM file.

    If `path` is a temporary copy, `source` is the path or URI of the original.
    """
    source, options = source or str(path), options or DiscoveryOptions()
    path, edition = make_absolute(path), parse_edition(edition) if edition else None
    source_path = Path(source if "://" in source else os.path.normpath(Path(source).absolute()))
    source_path = remove_archive_suffix(source_path)
    if path.is_dir():
        return _search_directory(path, edition, source, source_path, options)
    if is_dicom_file(path):
        parent = source.rpartition("/")[0] or "."
        if path.name.upper() == "DICOMDIR":
            return _search_directory(path.parent, edition, parent, source_path.parent, options)
        return _add_dicom_cases(SearchResult([]), [path], [], path.parent, parent, edition, options)
    if _is_table(path):
        cases, problem = read_csv_cases(path, edition, source_path)
        # An empty cell states that a modality is missing, so no file can contradict it.
        if options.allow_missing:
            cases = [case.with_missing_allowed() for case in cases]
        return SearchResult(
            _apply_options(cases, [], path, replace(options, allow_missing=False)), problem
        )
    if is_channel_file(path) or infer_edition(get_image_stem(path.name) or "", ()) == "decathlon":
        cases = find_nnunet_cases([path], edition, options.allow_missing)
        cases = _apply_options(cases, list_files(path.parent), path.parent, options)
        return SearchResult(*identify_cases(cases, path.parent, source_path.parent))
    return SearchResult([])


def discover_dataset(
    path: Path,
    edition: str | None = None,
    source: str = "",
    options: DiscoveryOptions | None = None,
) -> SearchResult:
    """Return the result of `search_source`. Raise `InputError` if it has no cases."""
    if (result := search_source(path, edition, source, options)).cases:
        return result
    if result.has_dicom:
        kind = "labelled study" if options and options.labelled_only else "study"
        raise InputError(
            f"{source or path} has no {kind} with a T1, T1ce, T2 or FLAIR series.\n"
            f"{format_unused_files(result.unused_files)}".rstrip()
        )
    if not path.is_dir():
        raise InputError(
            f"{path} is not a case. Pass the directory that contains the four scans, or a CSV of "
            "paths."
        )
    files = list_files(path)
    if not files:
        raise InputError(f"{path} is empty. Pass the directory that contains the cases.")
    archive = next(filter(is_archive, files), None)
    raise InputError(
        f"{path} contains no cases. Found {format_truncated_list([file.name for file in files])}.\n"
        + (
            f"Pass {archive.name} itself, or extract it."
            if archive
            else format_unused_files(result.unused_files)
            or "Name each case's scans <case>_t1, _t1ce, _t2 and _flair, as .nii.gz, .nii, .mha "
            "or .nrrd, or list them in a CSV and pass that."
        )
    )


def discover_cases(path: Path, edition: str | None = None) -> list[CaseFiles]:
    """Return the cases at `path`, sorted by ID. Raise `InputError` if there are none."""
    return discover_dataset(path, edition).cases


def find_cases(path: Path, edition: str | None = None) -> list[CaseFiles]:
    """Return the cases at `path` like `discover_cases`, but an empty list if there are none."""
    return search_source(path, edition).cases


@contextmanager
def open_datasets(
    paths: Iterable[Path], edition: str | None = None, options: DiscoveryOptions | None = None
) -> Iterator[SearchResult]:
    """Yield the cases of all `paths`, with unique IDs. Archives stay extracted until the exit."""
    cases, named_paths, unused_files = [], [], []
    with ExitStack() as stack:
        for path in dict.fromkeys(paths):
            root = make_absolute(stack.enter_context(open_source(path)))
            result = discover_dataset(root, edition, str(path), options)
            source_path = str(remove_archive_suffix(make_absolute(path)))
            for case in result.cases:
                # A colliding ID is prefixed with directory names, which can be a patient's name.
                file_path = "_" if case.is_dicom else str(case.list_paths()[0])
                named_paths.append((case.id, Path(file_path.replace(str(root), source_path, 1))))
            cases += result.cases
            unused_files += result.unused_files
        renamed = (
            case.model_copy(update={"id": case_id})
            for case, case_id in zip(cases, make_unique_ids(named_paths), strict=True)
        )
        yield SearchResult(sorted(renamed, key=lambda case: case.id), unused_files=unused_files)


def load_case(
    path: str | os.PathLike[str],
    edition: str | None = None,
    options: DiscoveryOptions | None = None,
) -> Case:
    """Read the single case in the directory or archive `path`, with its mask if it has one."""
    with open_case(path, edition, options) as files:
        return files.load_case()


@contextmanager
def open_case(
    path: str | os.PathLike[str],
    edition: str | None = None,
    options: DiscoveryOptions | None = None,
) -> Iterator[CaseFiles]:
    """Yield the single case at `path`. An archive stays extracted until the exit."""
    with open_source(Path(path)) as source:
        cases = discover_dataset(source, edition, str(path), options).cases
        if len(cases) > 1:
            raise InputError(
                f"{path} contains {len(cases)} cases, from {cases[0].id} to {cases[-1].id}. Pass "
                "the directory of a single case."
            )
        yield cases[0]


def _search_directory(
    root: Path, edition: str | None, source: str, source_path: Path, options: DiscoveryOptions
) -> SearchResult:
    files = list_files(root)
    cases = find_brats_cases((file for file in files if not is_channel_file(file)), edition, root)
    cases += find_nnunet_cases(filter(is_channel_file, files), edition, options.allow_missing)
    other_files = list_unused_paths(files, _list_case_paths(cases))
    dicom_files = list(filter(is_dicom_file, other_files))
    if dicom_files and all(case.missing_modalities for case in cases):
        # These are conversions of single series, whose names can contain the patient's.
        cases, other_files = [], files
    cases, problem = identify_cases(_apply_options(cases, files, root, options), root, source_path)
    result = SearchResult(
        apply_name_mappings(cases, filter(_is_table, files if cases else [])), problem
    )
    if not dicom_files:
        return replace(result, unused_files=find_unused_files(other_files, (), root, source))
    other_files = list_unused_paths(other_files, dicom_files)
    return _add_dicom_cases(result, dicom_files, other_files, root, source, edition, options)


def _add_dicom_cases(
    result: SearchResult,
    dicom_files: list[Path],
    other_files: list[Path],
    root: Path,
    source: str,
    edition: str | None,
    options: DiscoveryOptions,
) -> SearchResult:
    # Deferred: it imports pydicom.
    from glioflow.data.discovery.dicom.studies import find_dicom_cases

    cases, unused_files = find_dicom_cases(dicom_files, other_files, root, source, edition, options)
    cases = sorted([*result.cases, *cases], key=lambda case: case.id)
    return replace(result, cases=cases, unused_files=unused_files, has_dicom=True)


def _list_case_paths(cases: list[CaseFiles]) -> set[Path]:
    return {path for case in cases for path in case.list_paths()}


def _apply_options(
    cases: list[CaseFiles], files: list[Path], root: Path, options: DiscoveryOptions
) -> list[CaseFiles]:
    cases = allow_missing_modalities(cases, files, root) if options.allow_missing else cases
    updates = {"raw": True, "mask_modality": options.mask_modality}
    return [case.model_copy(update=updates) for case in cases] if options.raw else cases


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in csv_table.SUFFIXES
