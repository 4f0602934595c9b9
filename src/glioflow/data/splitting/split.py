"""The assignment of patients to the train, validation, test and holdout subsets."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, Field

from glioflow.errors import InputError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument, compute_content_hash, read_document
from glioflow.storage.keys import CURRENT_SPLIT, SPLITS

SPLIT_FILENAME = "split.json"

Subset = Literal["train", "validation", "test", "holdout", "unused"]

SUBSET_PRECEDENCE: tuple[Subset, ...] = ("train", "validation", "test", "holdout")
"""A patient with several recorded subsets gets the first: the one with the most model exposure."""


class PatientAssignment(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A patient and their subset. `cases` maps each case ID to its content key."""

    patient: str
    cases: dict[str, str]
    grade: str = ""
    site: str = ""
    subset: Subset = Field("unused", alias="side")

    def with_subset(self, subset: Subset) -> PatientAssignment:
        return self.model_copy(update={"subset": subset})


class Split(VersionedDocument):
    """Every patient of a cohort. `unused` marks former test patients that `--test` omits."""

    version: str
    assignments: list[PatientAssignment] = Field(alias="members")

    @classmethod
    def load_current(cls, state: ArtifactStore) -> Split | None:
        """Return the most recent split, or None if there is none."""
        return read_document(state, CURRENT_SPLIT, cls)

    @classmethod
    def load_for_version(cls, version_hash: str, state: ArtifactStore) -> Split | None:
        """Return the most recent split of a data version, or None if there is none."""
        return read_document(state, f"{SPLITS}/{version_hash}.json", cls)

    @property
    def subsets(self) -> dict[str, Subset]:
        """The subset of each case ID."""
        return {
            case_id: assignment.subset
            for assignment in self.assignments
            for case_id in assignment.cases
        }

    def list_case_ids(self, subset: Subset) -> list[str]:
        return sorted(
            case_id
            for assignment in self.assignments
            if assignment.subset == subset
            for case_id in assignment.cases
        )

    @property
    def train(self) -> list[str]:
        return self.list_case_ids("train")

    @property
    def validation(self) -> list[str]:
        return self.list_case_ids("validation")

    @property
    def test(self) -> list[str]:
        return self.list_case_ids("test")

    @property
    def holdout(self) -> list[str]:
        return self.list_case_ids("holdout")

    @property
    def content_hash(self) -> str:
        """A hash of the case contents in each subset, independent of case and patient names."""
        return compute_content_hash(
            sorted((item.subset, sorted(item.cases.values())) for item in self.assignments)
        )

    def make_fold(self, fold_index: int, fold_count: int) -> Split:
        """Return a split of the train and validation patients with fold `fold_index` as `test`."""
        pool = _sort_by_stratum(
            assignment
            for assignment in self.assignments
            if assignment.subset in ("train", "validation")
        )
        test_patients = pool[fold_index::fold_count] if 0 <= fold_index < fold_count else []
        remaining = [assignment for assignment in pool if assignment not in test_patients]
        if not test_patients or len(remaining) < 2 or fold_count > len(pool):
            raise InputError(
                f"{len(pool)} training and validation patients cannot form fold {fold_index} of "
                f"{fold_count}. Fold indices start at 0. Use fewer folds, or add patients."
            )
        fraction = sum(assignment.subset == "validation" for assignment in pool) / len(pool)
        assignments = allocate_subsets(remaining, [], {"validation": fraction}) + [
            assignment.with_subset("test") for assignment in test_patients
        ]
        return Split(version=self.version, assignments=assignments)


def allocate_subsets(
    unassigned: list[PatientAssignment],
    assigned: list[PatientAssignment],
    fractions: Mapping[Subset, float],
) -> list[PatientAssignment]:
    """Assign each patient in `unassigned` to a subset, stratified, approximating `fractions`.

    `train` gets the remainder. Each subset with a non-zero fraction gets one patient, if possible,
    before any gets a second.
    """
    patient_count = len(unassigned) + len(assigned)
    assigned_counts = Counter(assignment.subset for assignment in assigned)
    quotas: Counter[Subset] = Counter()
    available_count = len(unassigned) - (not assigned_counts["train"])
    target_counts = {
        subset: max(1, round(fraction * patient_count))
        for subset, fraction in fractions.items()
        if fraction
    }
    for is_minimum_pass in (True, False):
        for subset, count in target_counts.items():
            shortfall = (1 if is_minimum_pass else count) - assigned_counts[subset] - quotas[subset]
            slot_count = max(0, min(available_count, shortfall))
            quotas[subset] += slot_count
            available_count -= slot_count
    quotas["train"] = len(unassigned) - quotas.total()

    # Systematic sampling: each subset's slots are spaced evenly over the patients, sorted by
    # stratum. The offset varies with the cohort size, or small additions would always favour the
    # same end.
    offset = int(compute_content_hash(patient_count), 16) % 997 / 997 if assigned else 0.5
    slots = sorted(
        (((slot + (0.5 if subset == "train" else offset)) / count), subset)
        for subset, count in quotas.items()
        for slot in range(count)
    )
    return [
        assignment.with_subset(subset)
        for assignment, (_, subset) in zip(_sort_by_stratum(unassigned), slots, strict=True)
    ]


def _sort_by_stratum(assignments: Iterable[PatientAssignment]) -> list[PatientAssignment]:
    """Sort by grade, site and name hash, so that correcting a mask does not change the order."""
    return sorted(
        assignments,
        key=lambda assignment: (
            assignment.grade,
            assignment.site,
            compute_content_hash(assignment.patient),
        ),
    )
