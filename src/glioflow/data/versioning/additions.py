"""The record of cases that `data add` added, which a run from the original source retains."""

from pydantic import BaseModel

from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.versioning.dataset_version import DatasetVersion, StoredCase
from glioflow.data.versioning.merging import get_scan_hashes, merge_cases
from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_document,
    write_document,
)
from glioflow.storage.keys import ADDED_CASES


class _Addition(BaseModel, frozen=True):
    source: str
    replaced_key: str | None = None
    """The content key of the case that it corrected, if any."""


class _AdditionIndex(VersionedDocument):
    additions: dict[str, _Addition] = {}
    """By the hash of the case's scans."""


def record_additions(
    previous_cases: list[StoredCase], version: DatasetVersion, source: str
) -> None:
    """Record the cases that `source` added to `previous_cases`, which gave `version`."""
    state, previous_keys = version.store.state, {case.id: case.key for case in previous_cases}
    additions = _read_additions(state)
    for case in version.cases:
        if case.key != (replaced_key := previous_keys.get(case.id)):
            # After a second correction, the original source still has the first case.
            if earlier := additions.get(_hash_scans(case)):
                replaced_key = earlier.replaced_key
            additions[_hash_scans(case)] = _Addition(source=source, replaced_key=replaced_key)
    write_document(state, ADDED_CASES, _AdditionIndex(additions=additions))


def retain_additions(
    source: str, source_cases: list[StoredCase], current: DatasetVersion
) -> list[StoredCase]:
    """Return `source_cases` and the cases added to `current`, if that was made from `source`."""
    state, source_keys = current.store.state, {_hash_scans(case): case.key for case in source_cases}
    additions = _read_additions(state)
    added_cases, is_original_source = {}, False
    for case in current.cases:
        addition = additions.get(scans_hash := _hash_scans(case))
        if addition and addition.source != source:
            added_cases[scans_hash] = case
            is_original_source |= bool(addition.replaced_key) and scans_hash in source_keys
        else:
            is_original_source |= scans_hash in source_keys
    if not is_original_source:
        return source_cases
    # The source has gained or edited these cases since they were added, so its copies are newer.
    if superseded := {
        scans_hash: _Addition(source=source)
        for scans_hash in added_cases.keys() & source_keys.keys()
        if source_keys[scans_hash] != additions[scans_hash].replaced_key
    }:
        write_document(state, ADDED_CASES, _AdditionIndex(additions=additions | superseded))
    retained = [case for scans_hash, case in added_cases.items() if scans_hash not in superseded]
    if retained:
        log_message(
            f"Keeping what `glioflow data add` added to {source}: {_format_ids(retained)}. To omit "
            "it, first run `glioflow data use` with an earlier version."
        )
    return merge_cases(source_cases, retained, current.store)


def report_omitted_cases(source: str, cases: list[StoredCase], current: DatasetVersion) -> None:
    """Log the cases of `current` that `cases` lacks, both by ID and by scans."""
    identifiers = {identifier for case in cases for identifier in (case.id, _hash_scans(case))}
    if omitted := [
        case for case in current.cases if identifiers.isdisjoint((case.id, _hash_scans(case)))
    ]:
        log_message(
            f"{source} lacks {len(omitted)} of the current cases, which remain only in data "
            f"version {current.hash[:12]}: {_format_ids(omitted)}. To extend a version instead, "
            "use `glioflow data add`."
        )


def has_newer_additions(current: DatasetVersion, other: DatasetVersion) -> bool:
    """Return True if `current` has an added case that `other` lacks."""
    additions, other_keys = _read_additions(current.store.state), {case.key for case in other.cases}
    return any(
        _hash_scans(case) in additions and case.key not in other_keys for case in current.cases
    )


def _read_additions(state: ArtifactStore) -> dict[str, _Addition]:
    return dict((read_document(state, ADDED_CASES, _AdditionIndex) or _AdditionIndex()).additions)


def _hash_scans(case: StoredCase) -> str:
    return compute_content_hash(sorted(get_scan_hashes(case)))


def _format_ids(cases: list[StoredCase]) -> str:
    return format_truncated_list([case.id for case in cases])
