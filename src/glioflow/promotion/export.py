"""Export of a model version as a bundle that can leave the workspace."""

from pathlib import Path

from glioflow.data.splitting.assignment_log import SplitAssignmentLog
from glioflow.errors import InputError
from glioflow.inference.bundle import MANIFEST_FILENAME, Bundle
from glioflow.progress import log_message
from glioflow.promotion.actions import update_gate_section
from glioflow.promotion.audit_log import AuditLogSnapshot, read_audit_log
from glioflow.registry import catalog
from glioflow.registry.catalog import ModelVersion
from glioflow.registry.model_card import MODEL_CARD_FILENAME
from glioflow.registry.registration import read_model_card
from glioflow.registry.resolution import resolve_model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.atomic import copy_path, stage_path
from glioflow.tracking.client import TrackingClient


def export_version(
    reference: str, output_directory: Path, tracking: TrackingClient, store: ArtifactStore
) -> ModelVersion:
    """Write a version's bundle and model card, without patient IDs, to `output_directory`."""
    if output_directory.exists() and not (
        output_directory.is_dir() and not any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} already exists. Export to a new or empty directory.")
    resolved = resolve_model(reference, tracking, store)
    if resolved.version is None:
        raise InputError(f"{reference} is a bundle path. Expected a model such as unet or unet/3.")
    version = catalog.get_version(tracking, resolved.name, resolved.version)
    audit_log = AuditLogSnapshot(read_audit_log(tracking, version.name))
    card = read_model_card(tracking, version.name, version.version)
    manifest = Bundle.from_directory(resolved.bundle_path).manifest
    records = SplitAssignmentLog.from_state(store, manifest.synthetic).records
    updates = {
        "lineage": manifest.lineage.without_patient_ids(record.identity for record in records),
        "gate_warning": (warning := audit_log.format_gate_warning(version)),
    }
    with stage_path(output_directory.resolve()) as temporary_path:
        copy_path(resolved.bundle_path, temporary_path)
        manifest.model_copy(update=updates).write_file(temporary_path / MANIFEST_FILENAME)
        (temporary_path / MODEL_CARD_FILENAME).write_text(
            update_gate_section(card, audit_log, version.version), encoding="utf-8"
        )
    if warning:
        log_message(warning)
    return version
