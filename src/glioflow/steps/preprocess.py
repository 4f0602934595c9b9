"""The preprocess step: register and skull-strip the raw cases, then measure them."""

from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.validation.case_table import TABLE_FILENAME, CaseTable, analyze_pending_rows
from glioflow.data.versioning.aligned_cases import AlignedCaseCache
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.progress import log_message
from glioflow.storage.atomic import write_bytes

QC_DIRECTORY = "qc"


def preprocess_cases(
    settings: Settings, cases: Path, out: Path, shard_index: int = 0, shard_count: int = 1
) -> CaseTable:
    """Preprocess every `shard_count`-th raw case from `shard_index`, and write its QC image.

    Results are cached in the state, so shards may run concurrently. A case that fails has its
    error in the table, which `validate` reports.
    """
    table, state = CaseTable.from_file(cases / TABLE_FILENAME), settings.state
    raw_cases = table.pending_cases[shard_index::shard_count]
    table, decoded_count = analyze_pending_rows(table, raw_cases, DvcObjectStore(state))
    table.write_file(out / TABLE_FILENAME)
    for case in raw_cases:
        if image := AlignedCaseCache(state, case.key).read_qc_image():
            write_bytes(out / QC_DIRECTORY / f"{case.id}.png", image)
    if raw_cases:
        log_message(
            f"Preprocessed {len(raw_cases)} raw cases, {decoded_count} of them now. Check their "
            f"registration and brain masks in {(out / QC_DIRECTORY).absolute()}"
        )
    return table
