"""Splitting a cohort: recorded patients keep their subset, and new patients are allocated."""

from collections import defaultdict

from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.settings import DataSettings
from glioflow.data.splitting.assignment_log import (
    AssignmentRecord,
    CohortIdentities,
    PatientMatches,
    SplitAssignmentLog,
)
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.data.splitting.split import (
    SUBSET_PRECEDENCE,
    PatientAssignment,
    Split,
    Subset,
    allocate_subsets,
)
from glioflow.errors import InputError
from glioflow.progress import log_message


def assign_subsets(
    cohort: Cohort,
    identities: CohortIdentities,
    assignment_log: SplitAssignmentLog,
    matches: PatientMatches,
    settings: DataSettings,
) -> Split:
    """Split `cohort`, and append the new assignments to `assignment_log`."""
    explicit_test_ids = set(identities.explicit_test_ids)
    assigned, unassigned, leaked_ids, moved_patients = [], [], [], set()
    for assignment in _group_by_patient(cohort.cases, matches):
        recorded_subsets = {record.subset for record in matches.records[assignment.patient]}
        subsets = [subset for subset in SUBSET_PRECEDENCE if subset in recorded_subsets]
        if explicit_test_ids.intersection(assignment.cases):
            leaked_ids += (
                list(assignment.cases) if {"train", "validation"}.intersection(subsets) else []
            )
            if subsets == ["holdout"]:
                moved_patients.add(assignment.patient)
                log_message(
                    f"{assignment.patient} moves from the holdout subset to test, because --test "
                    "includes them."
                )
            assigned.append(assignment.with_subset("test"))
        elif subsets:
            assigned.append(assignment.with_subset(subsets[0]))
        else:
            unassigned.append(assignment)
    if leaked_ids:
        raise InputError(
            f"{format_truncated_list(leaked_ids)} cannot be in the test subset: this workspace's "
            "models may have been trained on them. Remove them from --test, or use a new "
            "--workspace."
        )

    fractions: dict[Subset, float] = {
        "validation": settings.validation_share,
        "test": 0 if explicit_test_ids else settings.test_share,
        "holdout": settings.holdout_share,
    }
    # With --test, the fractions apply to the remaining patients.
    counted = [
        assignment
        for assignment in assigned
        if not (explicit_test_ids and assignment.subset == "test")
    ]
    assignments = sorted(
        assigned + allocate_subsets(unassigned, counted, fractions),
        key=lambda assignment: assignment.patient,
    )
    split = Split(
        version=cohort.version, assignments=_mark_unused_patients(assignments, explicit_test_ids)
    )
    _validate_subsets(split, settings)
    assignment_log.append_records(
        [
            AssignmentRecord(
                identity=identities.cases[case_id],
                patient=assignment.patient,
                subset=assignment.subset,
                is_move=assignment.patient in moved_patients,
            )
            for assignment in assignments
            for case_id in assignment.cases
        ]
    )
    return split


def _group_by_patient(cases: list[CohortCase], matches: PatientMatches) -> list[PatientAssignment]:
    cases_by_patient = defaultdict(list)
    for case in cases:
        cases_by_patient[matches.patients[case.id]].append(case)
    return [
        PatientAssignment(
            patient=patient,
            cases={case.id: case.key for case in patient_cases},
            grade=patient_cases[0].grade or "",
            site=patient_cases[0].site or "",
        )
        for patient, patient_cases in cases_by_patient.items()
    ]


def _mark_unused_patients(
    assignments: list[PatientAssignment], explicit_test_ids: set[str]
) -> list[PatientAssignment]:
    """Mark former test patients that `--test` omits as `unused`: they must never be trained on."""
    former_test_patients = [
        assignment.patient
        for assignment in assignments
        if assignment.subset == "test" and explicit_test_ids.isdisjoint(assignment.cases)
    ]
    if not explicit_test_ids or not former_test_patients:
        return assignments
    log_message(
        f"Not used: {format_truncated_list(former_test_patients)}, previously in the test subset "
        "but not in --test."
    )
    return [
        assignment.with_subset("unused")
        if assignment.patient in former_test_patients
        else assignment
        for assignment in assignments
    ]


def _validate_subsets(split: Split, settings: DataSettings) -> None:
    for subset in SUBSET_PRECEDENCE[:3]:
        if not split.list_case_ids(subset):
            fix = "Pass --test, add" if subset == "test" else "Add"
            raise InputError(
                f"The {subset} subset of data version {split.version[:8]} is empty, and patients "
                "of other subsets cannot move to it. "
                f"{fix} new patients, or use a new --workspace."
            )
    if settings.holdout_share and not split.holdout:
        log_message("The holdout subset is empty: only new patients can be assigned to it.")
