"""Decoding of each new case once, for its measurements, signature and preprocessed volume."""

from pydantic import BaseModel, Field

from glioflow.concurrency import map_in_threads
from glioflow.data.quality import deduplication
from glioflow.data.quality.measurements import Measurements, compute_measurements
from glioflow.data.quality.rules import find_rule_violations
from glioflow.data.splitting.cohort import get_preprocessed_key
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.errors import InputError
from glioflow.imaging.normalization import preprocess_case
from glioflow.progress import track_progress
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import VersionedDocument, read_document, write_document
from glioflow.storage.keys import CASE_ANALYSES, PREPROCESSED_CASES

TABLE_FILENAME = "table.json"

_MAX_PREPROCESSED_BYTES = 6 << 20
_ALIGNED_CASE_BYTES = 25 << 20


class CaseAnalysis(VersionedDocument):
    """The values computed from a decoded case."""

    measurements: Measurements
    signature: str
    scheme: str
    synthetic: bool

    @property
    def is_trainable(self) -> bool:
        return self.measurements.labelled and not find_rule_violations(self.measurements)


class CaseTableRow(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    case: StoredCase
    analysis: CaseAnalysis | None = Field(None, alias="finding")
    error: str | None = None
    """The error message, if `analysis` is None. A raw case has neither until it is preprocessed."""


class CaseTable(VersionedDocument):
    version: str
    rows: list[CaseTableRow]

    @property
    def pending_cases(self) -> list[StoredCase]:
        """The raw cases that have not been preprocessed."""
        return [row.case for row in self.rows if row.analysis is None and row.error is None]


def get_analysis_key(case_key: str) -> str:
    return f"{CASE_ANALYSES}/{case_key}-{get_code_version(CodeScope.CASE)}.json"


def analyze_cases(cases: list[StoredCase], store: DvcObjectStore) -> tuple[list[CaseTableRow], int]:
    """Return a row for each of `cases`, and the number of cases that were not cached."""
    state = store.state
    cached_keys = {
        f"{prefix}/{name}"
        for prefix in (CASE_ANALYSES, PREPROCESSED_CASES)
        for name in state.list_names(prefix)
    }

    def read_cached_row(case: StoredCase) -> CaseTableRow | None:
        key = get_analysis_key(case.key)
        try:
            analysis = read_document(state, key, CaseAnalysis) if key in cached_keys else None
        except InputError:
            return None
        if not analysis or (
            analysis.is_trainable and get_preprocessed_key(case.key) not in cached_keys
        ):
            return None
        measurements = analysis.measurements.model_copy(update={"id": case.id})
        return CaseTableRow(
            case=case, analysis=analysis.model_copy(update={"measurements": measurements})
        )

    rows = {row.case.id: row for row in map_in_threads(read_cached_row, cases, workers=8) if row}
    uncached = [case for case in cases if case.id not in rows]
    sizes = (sum(blob.size for blob in case.blobs.values()) for case in uncached)
    raw_count = sum(case.files.raw for case in uncached)
    required_bytes = sum(min(size, _MAX_PREPROCESSED_BYTES) for size in sizes)
    required_bytes += raw_count * _ALIGNED_CASE_BYTES
    store.check_disk_space(required_bytes, f"preprocessing {len(uncached)} cases")
    # A raw case takes about 1 GB, and its registration has threads of its own.
    decoded = map_in_threads(
        lambda case: _analyze_case(case, store), uncached, 1 if raw_count else None
    )
    description = "Preprocessing raw cases" if raw_count else "Reading cases"
    rows |= {row.case.id: row for row in track_progress(decoded, description, len(uncached))}
    return [rows[case.id] for case in cases], len(uncached)


def analyze_pending_rows(
    table: CaseTable, cases: list[StoredCase], store: DvcObjectStore
) -> tuple[CaseTable, int]:
    """Return `table` with the rows of the pending `cases` filled, and the number not cached."""
    if not cases:
        return table, 0
    new_rows, decoded_count = analyze_cases(cases, store)
    rows = {row.case.id: row for row in (*table.rows, *new_rows)}
    return table.model_copy(update={"rows": list(rows.values())}), decoded_count


def _analyze_case(stored_case: StoredCase, store: DvcObjectStore) -> CaseTableRow:
    try:
        case = stored_case.load_case(store)
        analysis = CaseAnalysis(
            measurements=compute_measurements(case),
            signature=deduplication.compute_signature(case),
            scheme=case.scheme.name,
            synthetic=case.synthetic,
        )
        if analysis.is_trainable:
            store.state.write_bytes(
                get_preprocessed_key(stored_case.key), preprocess_case(case)[0].to_bytes()
            )
    except InputError as error:
        # Not cached: the message contains file names, but the cache key covers only content.
        return CaseTableRow(case=stored_case, error=str(error))
    write_document(store.state, get_analysis_key(stored_case.key), analysis)
    return CaseTableRow(case=stored_case, analysis=analysis)
