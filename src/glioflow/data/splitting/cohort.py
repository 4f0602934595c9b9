"""The cases that passed validation, and access to their voxel data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import not_
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from glioflow.data.splitting.assignment_log import AssignmentRecord, SplitAssignmentLog
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.errors import GlioflowError
from glioflow.imaging.case import Case
from glioflow.imaging.normalization import PreprocessedCase, preprocess_case
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import VersionedDocument, read_document, write_document
from glioflow.storage.keys import COHORT_MANIFESTS, CURRENT_COHORT, PREPROCESSED_CASES

if TYPE_CHECKING:
    from glioflow.inference.bundle import Lineage

COHORT_FILENAME = "cohort.json"


class CohortCase(BaseModel, frozen=True):
    """A case that passed validation."""

    id: str
    patient: str
    """The patient ID, which is stable across data versions and case renames."""
    key: str
    """The hash of the case's files and label scheme."""
    grade: str | None = None
    site: str | None = None
    scheme: str
    volumes_ml: dict[str, float]
    missing_modalities: tuple[str, ...] = Field((), exclude_if=not_)

    def has_modalities(self, modalities: Iterable[str]) -> bool:
        return set(self.missing_modalities).isdisjoint(modalities)


class CohortManifest(VersionedDocument):
    """The content of `cohort.json`."""

    version: str
    synthetic: bool
    cases: list[CohortCase] = Field(alias="entries")
    excluded: dict[str, list[str]] = Field({}, alias="left_out")
    """The error messages of each case that failed validation, by case ID."""

    def save_for_version(self, state: ArtifactStore) -> None:
        """Store this as the validation result of its data version, even if the run stops."""
        write_document(state, f"{COHORT_MANIFESTS}/{self.version}.json", self)

    @classmethod
    def load_for_version(cls, version_hash: str, state: ArtifactStore) -> CohortManifest | None:
        return read_document(state, f"{COHORT_MANIFESTS}/{version_hash}.json", cls)


def get_preprocessed_key(case_key: str) -> str:
    return f"{PREPROCESSED_CASES}/{case_key}-{get_code_version(CodeScope.CASE)}.brain"


@dataclass(frozen=True)
class Cohort:
    manifest: CohortManifest
    state: ArtifactStore

    @classmethod
    def from_directory(cls, directory: Path, state: ArtifactStore) -> Cohort:
        return cls(CohortManifest.from_file(directory / COHORT_FILENAME), state)

    @classmethod
    def load_current(cls, state: ArtifactStore) -> Cohort | None:
        """Return the most recently split cohort, or None if there is none."""
        manifest = read_document(state, CURRENT_COHORT, CohortManifest)
        return cls(manifest, state) if manifest else None

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def synthetic(self) -> bool:
        return self.manifest.synthetic

    @property
    def cases(self) -> list[CohortCase]:
        return self.manifest.cases

    def select_cases(self, case_ids: Iterable[str]) -> list[CohortCase]:
        cases_by_id = {case.id: case for case in self.cases}
        try:
            return [cases_by_id[case_id] for case_id in case_ids]
        except KeyError as error:
            raise GlioflowError(
                f"Data version {self.version} has no accepted case {error.args[0]}. Use the split "
                "that was made from this cohort."
            ) from error

    def find_seen_cases(self, lineage: Lineage, cases: Iterable[CohortCase]) -> list[CohortCase]:
        """Return the `cases` whose patient `lineage` has, under any name or case in the log."""

        def list_identities(case: CohortCase) -> list[CohortCase]:
            updates = (
                {
                    "key": record.identity.key,
                    "patient": case.patient if record.is_named_after_visit else record.patient,
                }
                for record in self._records_by_key.get(case.key, [])
            )
            return [case, *(case.model_copy(update=update) for update in updates)]

        def has_seen_scans(case: CohortCase) -> bool:
            records = self._records_by_key.get(case.key, []) if scan_hashes else []
            return any(record.identity.scan_hash in scan_hashes for record in records)

        scan_hashes = set(lineage.scan_hashes)
        return [
            case
            for case in cases
            if has_seen_scans(case) or lineage.find_seen_cases(list_identities(case))
        ]

    def load_most_complete_case(self, case_ids: Iterable[str]) -> Case:
        """Load the first of `case_ids` with the most modalities, and with FLAIR if any has it."""
        return self.load_case(
            min(
                self.select_cases(case_ids),
                key=lambda case: ("flair" in case.missing_modalities, len(case.missing_modalities)),
            )
        )

    def load_case(self, case: CohortCase) -> Case:
        """Load the labelled `case` on its original grid."""
        return self._dataset_version.load_case(case.id)

    def load_preprocessed(self, case: CohortCase) -> PreprocessedCase:
        """Load the labelled `case` preprocessed for the models, recomputing it on a cache miss."""
        if content := self.state.read_bytes(get_preprocessed_key(case.key)):
            return PreprocessedCase.from_bytes(content)
        preprocessed, _ = preprocess_case(self.load_case(case))
        self.state.write_bytes(get_preprocessed_key(case.key), preprocessed.to_bytes())
        return preprocessed

    @cached_property
    def _records_by_key(self) -> dict[str, list[AssignmentRecord]]:
        return SplitAssignmentLog.from_state(self.state, self.synthetic).group_records()

    @cached_property
    def _dataset_version(self) -> DatasetVersion:
        return DatasetVersion.from_hash(self.version, self.state)
