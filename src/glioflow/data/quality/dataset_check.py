"""`glioflow data check`: apply the quality rules to a dataset without storing anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.archives import create_temporary_path, open_source
from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.filenames import get_image_stem, list_files, make_absolute
from glioflow.data.discovery.masks import MaskFile, find_masks, is_mask_only_dataset
from glioflow.data.discovery.nnunet_layout import is_channel_file
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.search import SearchResult, discover_dataset, search_source
from glioflow.data.discovery.unused_files import UnusedFile, find_unused_files
from glioflow.data.quality import deduplication
from glioflow.data.quality.measurements import compute_measurements
from glioflow.data.quality.rules import find_rule_violations
from glioflow.errors import InputError
from glioflow.imaging.dicom.web import DicomWebSource, is_dicomweb_url
from glioflow.progress import track_progress


@dataclass(frozen=True)
class CaseCheckResult:
    id: str
    patient: str
    problems: tuple[str, ...]
    volumes_ml: dict[str, float] | None
    """None if the case has no mask or cannot be read."""
    labelled: bool
    scans: bool
    """False for a standalone mask."""
    scheme: str | None
    grade: str | None = None
    site: str | None = None
    missing_modalities: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    """For a DICOM study, the choice and the reason for each series."""

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class DatasetCheckResult:
    cases: list[CaseCheckResult]
    unused_files: list[UnusedFile]


def check_dataset(
    path: Path | str, edition: str | None = None, options: DiscoveryOptions | None = None
) -> DatasetCheckResult:
    """Check each case of a local source or a DICOMweb address or, without scans, each mask."""
    with _open_source(path) as (source, name):
        is_single_image = (
            not source.is_dir() and get_image_stem(source.name) and not is_channel_file(source)
        )
        dataset = (
            SearchResult([]) if is_single_image else search_source(source, edition, name, options)
        )
        if not (dataset.cases or dataset.has_dicom) and is_mask_only_dataset(source):
            masks = find_masks(source, edition, "--edition")
            checked = map_in_threads(lambda item: _check_mask(*item), masks.items())
            results = list(track_progress(checked, "Checking masks", len(masks)))
            root, used_paths = make_absolute(source), [mask.path for mask in masks.values()]
            files = list_files(root) if root.is_dir() else []
            unused_files = find_unused_files(files, used_paths, root, name)
        else:
            dataset = dataset if dataset.cases else discover_dataset(source, edition, name, options)
            dataset.require_patients()
            results, unused_files = _check_cases(dataset.cases), dataset.unused_files
    results = [
        replace(
            result,
            problems=tuple(problem.replace(str(source), name) for problem in result.problems),
        )
        for result in results
    ]
    return DatasetCheckResult(results, unused_files)


@contextmanager
def _open_source(source: Path | str) -> Iterator[tuple[Path, str]]:
    """Yield a local path with the contents of `source`, and the name to display for it."""
    if not is_dicomweb_url(str(source)):
        with open_source(Path(source)) as path:
            yield path, str(Path(source))
        return
    server = DicomWebSource.from_url(str(source))
    with create_temporary_path(server.root_url) as directory:
        server.retrieve_studies(directory)
        yield directory, server.root_url


def _check_cases(cases: list[CaseFiles]) -> list[CaseCheckResult]:
    # A raw case takes about 1 GB, and its registration has threads of its own.
    results = map_in_threads(_check_case, cases, 1 if any(case.raw for case in cases) else None)
    checked = list(track_progress(results, "Checking cases", len(cases)))
    # Sort valid cases first, so that the invalid one of two copies is reported as the duplicate.
    valid_first = sorted(checked, key=lambda pair: not pair[0].ok)
    signatures = {result.id: signature for result, signature in valid_first if signature}
    similarities = deduplication.compute_similarities(
        signatures, deduplication.SAME_PATIENT_THRESHOLD
    )
    patients = deduplication.group_patients(
        {case.id: case.patient_names for case in cases}, similarities
    )
    duplicates = {
        later: (deduplication.format_duplicate_error(later, earlier),)
        for (earlier, later), similarity in reversed(similarities.items())
        if similarity >= deduplication.DUPLICATE_THRESHOLD
    }
    return [
        replace(
            result,
            patient=patients[result.id],
            problems=result.problems + duplicates.get(result.id, ()),
        )
        for result, _ in checked
    ]


def _check_case(files: CaseFiles) -> tuple[CaseCheckResult, str | None]:
    """Return the check result of a case, and its signature if it can be read."""
    result = CaseCheckResult(
        id=files.id,
        patient=files.patient,
        problems=(),
        volumes_ml=None,
        labelled=files.mask is not None,
        scans=True,
        scheme=files.known_scheme,
        grade=files.grade,
        site=files.site,
        missing_modalities=files.missing_modalities,
        series=tuple(files.study.format_lines()) if files.study else (),
    )
    try:
        case = files.load_case()
    except InputError as error:
        return replace(result, problems=(str(error),)), None
    measurements = compute_measurements(case)
    if case.truth:
        result = replace(result, volumes_ml=measurements.volumes_ml, scheme=case.scheme.name)
    return replace(
        result, problems=tuple(find_rule_violations(measurements))
    ), deduplication.compute_signature(case)


def _check_mask(case_id: str, mask_file: MaskFile) -> CaseCheckResult:
    result = CaseCheckResult(
        case_id,
        mask_file.patient,
        (),
        None,
        labelled=True,
        scans=False,
        scheme=mask_file.claim.scheme,
    )
    try:
        mask = mask_file.load_mask()
    except InputError as error:
        return replace(result, problems=(str(error),))
    return replace(result, volumes_ml=mask.volumes_ml(), scheme=mask.scheme.name)
