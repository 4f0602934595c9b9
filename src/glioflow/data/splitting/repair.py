"""Repair of the split assignment log when one patient has cases in different subsets."""

from dataclasses import dataclass

from glioflow.data.discovery.case_files import format_list
from glioflow.data.splitting.assignment_log import (
    AssignmentRecord,
    PatientMatches,
    SplitAssignmentLog,
)
from glioflow.data.splitting.split import SUBSET_PRECEDENCE, Split, Subset
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import read_document, write_document
from glioflow.storage.keys import CURRENT_SPLIT, SPLITS


@dataclass(frozen=True)
class SplitRepair:
    """A patient whose recorded cases are in more than one subset."""

    patient: str
    case_ids: list[str]
    """The patient's cases in the current data."""
    records: list[AssignmentRecord]

    @property
    def subsets(self) -> list[Subset]:
        """The recorded subsets. The patient moves to the first."""
        recorded = {record.subset for record in self.records}
        return [subset for subset in SUBSET_PRECEDENCE if subset in recorded]

    @property
    def is_recorded(self) -> bool:
        moved_keys = {
            record.identity.key
            for record in self.records
            if record.is_move and record.subset == self.subsets[0]
        }
        return all(
            record.subset == self.subsets[0] or record.identity.key in moved_keys
            for record in self.records
        )

    def __str__(self) -> str:
        names = dict.fromkeys(f"{record.patient} ({record.subset})" for record in self.records)
        return (
            f"The cases of {self.patient} were in the {format_list(self.subsets)} subsets, as "
            f"{format_list(names)}. They are one patient, so all move to the {self.subsets[0]} "
            f"subset: {format_list(self.case_ids)}."
        )


def find_repairs(matches: PatientMatches) -> list[SplitRepair]:
    """Return the patients in `matches` whose move to one subset the log does not record yet."""
    repairs = (
        SplitRepair(patient, matches.list_case_ids(patient), records)
        for patient, records in matches.records.items()
    )
    return [repair for repair in repairs if not repair.is_recorded]


def apply_repairs(repairs: list[SplitRepair], assignment_log: SplitAssignmentLog) -> None:
    """Move the patients in every stored split, then record each of their cases in the log."""
    records = {
        record.identity.key: AssignmentRecord(
            identity=record.identity, patient=repair.patient, subset=repair.subsets[0], is_move=True
        )
        for repair in repairs
        for record in repair.records
    }
    if records:
        state = assignment_log.state
        for key in (CURRENT_SPLIT, *(f"{SPLITS}/{name}" for name in state.list_names(SPLITS))):
            _repair_stored_split(state, key, records)
        assignment_log.append_records(list(records.values()))


def _repair_stored_split(
    state: ArtifactStore, key: str, records: dict[str, AssignmentRecord]
) -> None:
    if not (split := read_document(state, key, Split)):
        return
    assignments = []
    for assignment in split.assignments:
        subsets = [records[key].subset for key in assignment.cases.values() if key in records]
        if subsets and assignment.subset != "unused":
            subset = min(assignment.subset, *subsets, key=SUBSET_PRECEDENCE.index)
            assignment = assignment.with_subset(subset)
        assignments.append(assignment)
    if assignments != split.assignments:
        write_document(state, key, split.model_copy(update={"assignments": assignments}), indent=1)
