"""Incremental import of the labelled studies on a DICOMweb server."""

from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.source_import import import_as_unit
from glioflow.errors import InputError
from glioflow.imaging.dicom.web import DicomWebSource, RemoteSeries
from glioflow.progress import log_message, track_progress
from glioflow.storage.atomic import remove_path
from glioflow.storage.documents import (
    compute_content_hash,
)


def import_dicomweb(
    url: str, edition: str | None, options: DiscoveryOptions, store: DvcObjectStore
) -> list[StoredCase]:
    """Store each study that has a manual SEG. Only a new or changed study is downloaded."""
    server, cases = DicomWebSource.from_url(url), []
    remote_series = [item for item in server.list_series() if item.modality in ("MR", "SEG")]
    studies = [list(group) for _, group in groupby(remote_series, attrgetter("study_uid"))]
    segmented_studies = [study for study in studies if _select_segmentations(study)]
    for study in track_progress(segmented_studies, "Checking studies", len(segmented_studies)):
        pseudonym = options.pseudonyms.compute_pseudonym("study", study[0].study_uid)
        cases += import_as_unit(
            f"{server.root_url}/study-{pseudonym}",
            compute_content_hash(study),
            partial(_retrieve_labelled_study, server, study),
            edition,
            options,
            store,
            allow_empty=True,
        )
    if not cases:
        raise InputError(
            f"{server.root_url} has {len(studies)} matching MR studies, but none with a manual or "
            "corrected SEG. Store one, or change the filters in the address."
        )
    if unlabelled_count := len(studies) - len(cases):
        log_message(
            f"Not used ({unlabelled_count:,}): studies on {server.root_url} without a manual SEG."
        )
    return cases


def _select_segmentations(study: list[RemoteSeries]) -> list[RemoteSeries]:
    return [series for series in study if series.modality == "SEG"]


def _retrieve_labelled_study(
    server: DicomWebSource, study: list[RemoteSeries], directory: Path
) -> Path:
    """Download `study` below `directory`. If all its SEGs are predictions, download no scan."""
    from glioflow.imaging.dicom.index import index_files

    (study_directory := directory / "study").mkdir()
    paths = [
        path
        for series in _select_segmentations(study)
        for path in server.retrieve_series(series, study_directory)
    ]
    index = index_files(paths)
    if index.studies and all(
        series.is_automatic for item in index.studies for series in item.series
    ):
        remove_path(study_directory)
        study_directory.mkdir()
        return study_directory
    for series in study:
        if series.modality == "MR":
            server.retrieve_series(series, study_directory)
    return study_directory
