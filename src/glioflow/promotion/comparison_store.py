"""Storage of gate comparisons as artifacts of the audit log, whose entries have a size limit."""

import tempfile
from pathlib import Path

from glioflow.promotion.audit_log import MAX_PARAMETER_LENGTH, AuditLog
from glioflow.promotion.comparison_plot import plot_comparison
from glioflow.promotion.gate import Comparison
from glioflow.storage.documents import compute_content_hash

_PATIENT_HASH_LENGTH = 10


def write_comparison(comparison: Comparison, output_directory: Path) -> None:
    comparison.write_file(output_directory / "comparison.json")
    (output_directory / "comparison.png").write_bytes(plot_comparison(comparison))


def store_comparison(audit_log: AuditLog, comparison: Comparison) -> str:
    """Store `comparison` under its content hash, and return the hash of its patient set."""
    with tempfile.TemporaryDirectory() as directory:
        write_comparison(comparison, Path(directory))
        audit_log.client.log_artifacts(
            audit_log.run_id, directory, compute_content_hash(comparison)
        )
    hashes = "".join(sorted(_hash_patient_ids(comparison)))
    key = compute_content_hash(hashes)
    for index, start in enumerate(range(0, len(hashes), MAX_PARAMETER_LENGTH)):
        audit_log.write_parameter_once(
            f"patients.{key}.{index}", hashes[start : start + MAX_PARAMETER_LENGTH]
        )
    return key


def count_overlapping_comparisons(audit_log: AuditLog, comparison: Comparison) -> int:
    """Count the model's comparisons that share a patient with `comparison`, including itself."""
    hashes = _hash_patient_ids(comparison)
    overlapping_sets = {
        key.split(".")[1]
        for key, text in audit_log.parameters.items()
        if key.startswith("patients.")
        and any(
            text[start : start + _PATIENT_HASH_LENGTH] in hashes
            for start in range(0, len(text), _PATIENT_HASH_LENGTH)
        )
    }
    comparison_hashes = {
        entry.comparison_hash
        for entry in audit_log.entries
        if entry.patient_set_hash in overlapping_sets
    }
    return len(comparison_hashes | {compute_content_hash(comparison)})


def _hash_patient_ids(comparison: Comparison) -> set[str]:
    return {
        compute_content_hash(pair.patient)[:_PATIENT_HASH_LENGTH]
        for pair in comparison.paired_scores.pairs
    }
