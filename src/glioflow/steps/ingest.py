"""The ingest step: version the source in DVC, then normalise and measure its cases."""

from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.validation.case_table import (
    TABLE_FILENAME,
    CaseTable,
    CaseTableRow,
    analyze_cases,
)
from glioflow.data.versioning.dataset_version import DatasetVersion, StoredCase
from glioflow.data.versioning.snapshot import read_snapshot, snapshot_dataset
from glioflow.progress import log_message


def ingest_cases(settings: Settings, out: Path, snapshot_key: str | None = None) -> CaseTable:
    """Make the data the current version, and normalise and measure the uncached cases.

    Raw cases are left to `preprocess`.

    `snapshot_key` names the listing that `plan` stored. Without it, the source is listed now.
    """
    version = _get_version(settings, snapshot_key)
    version.set_current(settings.data.source)
    rows, decoded_count = analyze_cases(_list_aligned_cases(version), version.store)
    rows_by_id = {row.case.id: row for row in rows}
    rows = [rows_by_id.get(case.id) or CaseTableRow(case=case) for case in version.cases]
    table = CaseTable(version=version.hash, rows=rows)
    table.write_file(out / TABLE_FILENAME)
    noun = "synthetic cases" if version.synthetic else "cases"
    raw_text = f", {len(table.pending_cases)} raw" if table.pending_cases else ""
    log_message(
        f"Data version {version.hash[:12]}: {len(rows)} {noun}{raw_text}, {decoded_count} read now."
    )
    return table


def ingest_shard(
    settings: Settings, shard_index: int, shard_count: int, snapshot_key: str | None = None
) -> None:
    """Decode and cache the zero-based shard `shard_index`. Shards may run concurrently."""
    version = _get_version(settings, snapshot_key)
    analyze_cases(_list_aligned_cases(version)[shard_index::shard_count], version.store)


def _list_aligned_cases(version: DatasetVersion) -> list[StoredCase]:
    return [case for case in version.cases if not case.files.raw]


def _get_version(settings: Settings, snapshot_key: str | None) -> DatasetVersion:
    state = settings.state
    return (
        read_snapshot(snapshot_key, state)
        if snapshot_key
        else snapshot_dataset(settings.data, state)
    )
