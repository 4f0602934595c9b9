"""The test patients of earlier data versions, on whom a challenger must not regress."""

from collections.abc import Iterable

from glioflow.data.splitting.cohort import Cohort, CohortCase, CohortManifest
from glioflow.data.splitting.split import Split
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.inference.bundle import Lineage
from glioflow.promotion.audit_log import AuditLogSnapshot
from glioflow.registry import catalog
from glioflow.registry.catalog import ModelVersion
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient


def list_earlier_data_versions(
    tracking: TrackingClient, reference: ModelVersion, lineages: Iterable[Lineage]
) -> list[str]:
    """Return the data of `reference`, of earlier champions and of the parents in `lineages`."""
    parents = {lineage.parent for lineage in lineages}
    champions = AuditLogSnapshot.read_snapshot(tracking, reference.name).previous_champions
    # Newest first, so that a patient is scored on their latest masks.
    data_versions = (
        version.tags.get("data_version")
        for version in reversed(catalog.list_versions(tracking, reference.name))
        if version.synthetic == reference.synthetic
        and (version.version in (reference.version, *champions) or str(version) in parents)
    )
    return list(dict.fromkeys(filter(None, data_versions)))


def load_test_cohort(data_version: str, synthetic: bool, state: ArtifactStore) -> Cohort | None:
    """Return the test cases of `data_version`, or None if `state` lacks its split or its files."""
    split = Split.load_for_version(data_version, state)
    if split is None or not DvcObjectStore(state).has_trees(data_version):
        return None
    stored_cases = DatasetVersion.from_hash(data_version, state).cases
    missing_modalities = {case.id: case.files.missing_modalities for case in stored_cases}
    # `data pull` fetches splits but no cohorts, and scoring reads neither scheme nor volumes_ml.
    cases = [
        CohortCase(
            id=case_id,
            patient=assignment.patient,
            key=key,
            site=assignment.site or None,
            scheme="",
            volumes_ml={},
            missing_modalities=missing_modalities[case_id],
        )
        for assignment in split.assignments
        if assignment.subset == "test"
        for case_id, key in assignment.cases.items()
    ]
    return Cohort(CohortManifest(version=data_version, synthetic=synthetic, cases=cases), state)
