"""Addition of cases to a data version: which ones replace a stored case, and which are new."""

from glioflow.data.quality import deduplication
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.labels import LabelScheme
from glioflow.progress import log_message


def merge_cases(
    existing_cases: list[StoredCase], added_cases: list[StoredCase], store: DvcObjectStore
) -> list[StoredCase]:
    """Return both lists as one. An added case replaces one with its name and the same scans."""
    cases_by_id = {case.id.casefold(): case for case in existing_cases}
    replaceable = {case.id: (_get_name(case), case) for case in existing_cases}
    for case in added_cases:
        name = _get_name(case)
        # The directory prefix that makes a name unique depends on the source's other cases.
        candidates = [
            other
            for other_name, other in replaceable.values()
            if name in other_name or other_name in name
        ]
        candidates.sort(key=lambda other: (other.key != case.key, other.id != case.id))
        if previous := next((old for old in candidates if _is_same_case(old, case, store)), None):
            del replaceable[previous.id]
            case = _replace_case(previous, case)
        elif colliding_case := cases_by_id.get(case.id.casefold()):
            number = 2
            while f"{case.id}~{number}".casefold() in cases_by_id:
                number += 1
            case = case.with_id(f"{case.id}~{number}")
            log_message(_format_collision(colliding_case, case))
        cases_by_id[case.id.casefold()] = case
    return list(cases_by_id.values())


def get_scan_hashes(case: StoredCase) -> frozenset[str]:
    return frozenset(case.blobs[str(path)].md5 for path in case.files.scans.values())


def _get_name(case: StoredCase) -> str:
    """Return the ID without `~2`, between underscores so that substrings are whole words."""
    return f"_{case.id.partition('~')[0].casefold()}_"


def _is_same_case(previous: StoredCase, case: StoredCase, store: DvcObjectStore) -> bool:
    """Return True if `case` has a scan of `previous`, as the same file or as a re-export."""
    previous_hashes, hashes = get_scan_hashes(previous), get_scan_hashes(case)
    if _get_name(previous) != _get_name(case) and not previous_hashes & hashes:
        return False
    if previous_hashes == hashes:
        return True
    is_readable = False
    # Scans are compared separately because the stored case can lack one, or have one damaged.
    for modality in MODALITIES:
        if previous_signature := _compute_scan_signature(previous, modality, store):
            is_readable, signature = True, _compute_scan_signature(case, modality, store)
            if signature and deduplication.compute_similarities(
                {"previous": previous_signature, "added": signature},
                deduplication.DUPLICATE_THRESHOLD,
            ):
                return True
    return not is_readable


def _compute_scan_signature(case: StoredCase, modality: str, store: DvcObjectStore) -> str | None:
    """Return the signature of one scan, or None if it is missing or unreadable."""
    try:
        channels = case.read_channels(store, case.files.scans[modality])
        scans = {modality: channels[case.files.channels.get(modality, 0)]}
    except InputError, LookupError:
        return None
    scheme = LabelScheme.from_text(case.files.scheme)
    return deduplication.compute_signature(Case(case.id, scans, scheme))


def _replace_case(previous: StoredCase, case: StoredCase) -> StoredCase:
    """Return `case` with the ID of `previous`, and its patient unless `case` sets a patient."""
    if previous.key != case.key:
        log_message(
            f"{previous.id} replaces the case with that ID, which remains in the previous version."
        )
    files = case.files
    if files.patient == case.id:
        aliases = files.aliases or previous.files.aliases
        files = files.model_copy(update={"patient": previous.files.patient, "aliases": aliases})
    updates = {"files": files, "test": case.test or previous.test}
    return case.model_copy(update=updates).with_id(previous.id)


def _format_collision(existing: StoredCase, added: StoredCase) -> str:
    message = f"{existing.id} is stored with other scans, so the new case is added as {added.id}."
    if existing.files.patient.casefold() != added.files.patient.casefold():
        return message
    return (
        f"{message} It may be a follow-up, so both stay in one subset as patient "
        f"{added.files.patient}. If it is another patient, add it again in a CSV with a `patient` "
        "column."
    )
