"""Resolution of the data settings to a data version."""

import re
from contextlib import suppress
from pathlib import Path

from glioflow.data.discovery import editions
from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.patients import remove_visits
from glioflow.data.settings import DataSettings
from glioflow.data.versioning import additions
from glioflow.data.versioning.dataset_version import (
    MANIFEST_FILENAME,
    DatasetManifest,
    DatasetVersion,
    StoredCase,
    list_dataset_versions,
)
from glioflow.data.versioning.dvc_project import get_current_version, read_last_synced_hash
from glioflow.data.versioning.merging import get_scan_hashes, merge_cases
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.pointer import EMPTY_TREE_HASH, DataPointer
from glioflow.data.versioning.sources import import_dvc_tree, import_phantoms, import_source
from glioflow.errors import GlioflowError, InputError
from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import compute_content_hash, read_document, write_document
from glioflow.storage.keys import PSEUDONYM_KEY, SNAPSHOTS
from glioflow.storage.pseudonyms import PseudonymTable

_VERSION_PATTERN = re.compile(r"([0-9a-f]{8,32})(\.dir)?")


def snapshot_dataset(settings: DataSettings, state: ArtifactStore) -> DatasetVersion:
    """Store the new files of the configured data and return its version.

    No file is decoded, and the current version is unchanged.
    """
    source, store = settings.source, DvcObjectStore(state)
    cases = _import_cases(settings, store)
    current = _find_current_version(state) if source and not _is_version_name(source) else None
    if not (source and current) or current.synthetic != any(case.synthetic for case in cases):
        return _add_test_cases(cases, settings, store)
    version = _add_test_cases(additions.retain_additions(source, cases, current), settings, store)
    additions.report_omitted_cases(source, version.cases, current)
    return version


def check_stage_pointer(directory: Path, name: str, state: ArtifactStore) -> None:
    """Raise if making `name` current, as DVC's first stage does, would undo a later `data add`."""
    pointer = DataPointer.from_workspace(directory)
    is_outdated = name != f"{pointer.version_hash if pointer else EMPTY_TREE_HASH}.dir"
    if pointer and not is_outdated and pointer.version_hash == read_last_synced_hash(directory):
        # Another workspace that shares the state may have added cases.
        current = _find_current_version(state)
        if current and current.hash != pointer.version_hash:
            pointer_version = resolve_dataset_version(name, None, state)
            is_outdated = additions.has_newer_additions(current, pointer_version)
    if is_outdated:
        raise InputError(
            f"The current data version has changed since DVC read {name} from data.dvc. Run "
            "`glioflow data versions`, which updates data.dvc, and then the DVC command again."
        )


def write_snapshot(version: DatasetVersion) -> str:
    """Store `version` with its files' origins, which `cases.json` omits, and return the key."""
    manifest = DatasetManifest(cases=version.cases)
    key = f"{SNAPSHOTS}/{compute_content_hash(manifest)}.json"
    write_document(version.store.state, key, manifest)
    return key


def read_snapshot(key: str, state: ArtifactStore) -> DatasetVersion:
    """Return the version that `write_snapshot` stored, without accessing its source."""
    if not (manifest := read_document(state, key, DatasetManifest)):
        raise GlioflowError(f"{state.uri} has no {key}, which `plan` wrote. Start a new run.")
    return DatasetVersion.from_cases(manifest.cases, DvcObjectStore(state))


def extend_dataset(settings: DataSettings, state: ArtifactStore) -> DatasetVersion:
    """Return the current version plus the configured source. Real cases replace phantoms."""
    store = DvcObjectStore(state)
    added = _add_test_cases(_import_cases(settings, store), settings, store)
    current_hash = get_current_version(state)
    existing_cases = (
        resolve_dataset_version(current_hash, settings.edition, state).cases if current_hash else []
    )
    if any(case.synthetic for case in existing_cases) and not added.synthetic:
        log_message(
            "Starting a new data version with the real cases only: the phantoms are excluded."
        )
        existing_cases = []
    version = DatasetVersion.from_cases(merge_cases(existing_cases, added.cases, store), store)
    if existing_cases:
        additions.record_additions(existing_cases, version, settings.source or "")
    return version


def resolve_dataset_version(name: str, edition: str | None, state: ArtifactStore) -> DatasetVersion:
    """Return the stored version whose hash starts with `name`."""
    store, match = DvcObjectStore(state), _VERSION_PATTERN.fullmatch(name)
    tree_hashes = store.find_tree_hashes(match[1]) if match else []
    if len(tree_hashes) != 1:
        raise InputError(
            f"{state.uri} has {len(tree_hashes) or 'no'} data versions called {name}. Pass one of "
            "`glioflow data versions`, or fetch it with `glioflow data pull`."
        )
    if MANIFEST_FILENAME in store.read_tree(tree_hashes[0]):
        return DatasetVersion.from_hash(tree_hashes[0], state)
    return DatasetVersion.from_cases(import_dvc_tree(tree_hashes[0], edition, store), store)


def _import_cases(settings: DataSettings, store: DvcObjectStore) -> list[StoredCase]:
    source = settings.source or get_current_version(store.state)
    return _resolve_source(source, settings, store) if source else import_phantoms(store)


def _add_test_cases(
    cases: list[StoredCase], settings: DataSettings, store: DvcObjectStore
) -> DatasetVersion:
    if settings.test:
        cases = _merge_test_cases(cases, _resolve_source(settings.test, settings, store))
    return DatasetVersion.from_cases(cases, store)


def _find_current_version(state: ArtifactStore) -> DatasetVersion | None:
    """Return the current version, or None if there is none or it has not been pulled."""
    with suppress(GlioflowError):
        if current_hash := get_current_version(state):
            return DatasetVersion.from_hash(current_hash, state)
    return None


def _is_version_name(source: str) -> bool:
    return bool(_VERSION_PATTERN.fullmatch(source)) and not Path(source).exists()


def _resolve_source(source: str, settings: DataSettings, store: DvcObjectStore) -> list[StoredCase]:
    edition = settings.edition
    if not _is_version_name(source):
        cases = import_source(source, edition, _create_options(settings, store.state), store)
        _require_same_pseudonym_key(cases, store.state)
        return cases
    cases = resolve_dataset_version(source, edition, store.state).cases
    cases = _restore_patients(cases, edition, store)
    return [_apply_raw_settings(_apply_edition(case, edition), settings) for case in cases]


def _create_options(settings: DataSettings, state: ArtifactStore) -> DiscoveryOptions:
    return DiscoveryOptions(
        raw=settings.raw,
        allow_missing=settings.allow_missing,
        series=settings.series_choices,
        mask_modality=settings.mask_modality,
        labelled_only=True,
        pseudonyms=PseudonymTable(lambda: state),
    )


def _require_same_pseudonym_key(cases: list[StoredCase], state: ArtifactStore) -> None:
    """Raise if the current version's DICOM patients have pseudonyms under another key."""
    key_ids = {case.files.pseudonym_key_id for case in cases} - {None}
    current = _find_current_version(state) if key_ids else None
    if current and {case.files.pseudonym_key_id for case in current.cases} - {None} - key_ids:
        raise InputError(
            f"The DICOM studies of data version {current.hash[:12]} were pseudonymised with "
            "another key, so a patient's new study could join a second subset. Copy "
            f"{PSEUDONYM_KEY} from the state that made that version to {state.uri}/{PSEUDONYM_KEY}."
        )


def _restore_patients(
    cases: list[StoredCase], edition: str | None, store: DvcObjectStore
) -> list[StoredCase]:
    """Return `cases` with the patients that version 0.1.0 did not store, read from their sources.

    It stored `Patient-1/week-011` as the case and patient `week-011` if that name was unique.
    """
    unresolved = {
        case.id: case
        for case in cases
        if not remove_visits(case.id)
        and remove_visits(case.files.patient) != case.files.patient
        and case.files.patient not in case.files.aliases
    }
    restored = {}
    infos = list_dataset_versions(store.state) if unresolved else []
    for source in dict.fromkeys(info.source for info in reversed(infos)):
        with suppress(InputError):
            imported = (
                import_source(source, edition, DiscoveryOptions(), store) if unresolved else []
            )
            patients = {get_scan_hashes(case): case.files.patient for case in imported}
            for case in list(unresolved.values()):
                if patient := patients.get(get_scan_hashes(case)):
                    files = unresolved.pop(case.id).files.model_copy(update={"patient": patient})
                    restored[case.id] = case.model_copy(update={"files": files})
    if unresolved:
        raise InputError(
            f"The data version records no patient for {format_truncated_list(list(unresolved))}, "
            "which are names of time points, so a split could leak. Add the original directory "
            "again with `glioflow data add`."
        )
    if restored:
        log_message(
            f"Restored the patients of {format_truncated_list(list(restored))} from their source, "
            "which makes a new data version."
        )
    return [restored.get(case.id, case) for case in cases]


def _apply_edition(case: StoredCase, explicit_edition: str | None) -> StoredCase:
    """Return `case` with `explicit_edition`, if it has a mask of unknown edition."""
    if (
        case.files.edition
        or case.files.has_dicom_mask
        or not (explicit_edition and case.files.mask)
    ):
        return case
    edition = editions.resolve_edition(case.id, None, editions.parse_edition(explicit_edition))
    assert edition is not None
    updates = {"edition": edition, "scheme": editions.get_label_scheme(edition).name}
    return case.model_copy(update={"files": case.files.model_copy(update=updates)})


def _apply_raw_settings(case: StoredCase, settings: DataSettings) -> StoredCase:
    """Return `case` as raw if `settings` say so, and with their mask modality if it has none."""
    files = case.files
    if not (files.raw or settings.raw) or files.has_dicom_mask:
        return case
    updates = {"raw": True, "mask_modality": files.mask_modality or settings.mask_modality}
    return case.model_copy(update={"files": files.model_copy(update=updates)})


def _merge_test_cases(cases: list[StoredCase], test_cases: list[StoredCase]) -> list[StoredCase]:
    """Return `cases` and `test_cases`, with `test` set on the latter.

    A test case that is also in `cases`, with the same source paths or from a stored version, is
    included once. A copy remains a separate case, which validation reports.
    """
    cases_by_id = {case.id.casefold(): case for case in test_cases}
    test_origins = {frozenset(case.origins.values()) for case in test_cases if case.origins}
    used_ids = {*cases_by_id, *(case.id.casefold() for case in cases)}
    other_cases = []
    for case in cases:
        colliding_case = cases_by_id.get(case.id.casefold())
        if frozenset(case.origins.values()) in test_origins or (
            colliding_case and not case.origins and (case.test or case.key == colliding_case.key)
        ):
            continue
        case_id = case.id
        while colliding_case and case_id.casefold() in used_ids:
            case_id += "~train"
        other_cases.append(case.with_id(case_id).model_copy(update={"test": False}))
    return other_cases + [case.model_copy(update={"test": True}) for case in test_cases]
