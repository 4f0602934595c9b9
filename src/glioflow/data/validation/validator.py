"""Validation of a case table: per-case rules, duplicates, test leakage and cohort-level rules."""

from dataclasses import dataclass
from typing import Any

from glioflow.data.quality import deduplication
from glioflow.data.quality.rules import find_rule_violations
from glioflow.data.splitting.assignment_log import (
    CaseIdentity,
    CohortIdentities,
    PatientMatches,
    SplitAssignmentLog,
)
from glioflow.data.splitting.cohort import CohortCase, CohortManifest
from glioflow.data.validation.case_table import CaseTable, CaseTableRow
from glioflow.data.validation.expectations import (
    MIN_PATIENTS,
    SuiteResult,
    check_cases,
    check_cohort,
)
from glioflow.errors import GlioflowError
from glioflow.storage.artifact_store import ArtifactStore

_MAX_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class ValidationResult:
    manifest: CohortManifest
    """The valid cases, and the error messages of the invalid ones."""
    identities: CohortIdentities
    case_suite: SuiteResult
    cohort_suite: SuiteResult

    def format_error(self, skip_invalid: bool) -> str | None:
        """Return the error message if the run must stop, otherwise None."""
        failed, accepted = self.manifest.excluded, self.manifest.cases
        failed_columns = {
            result.column for result in self.cohort_suite.expectations if not result.success
        }
        lines = []
        if failed and (failed_columns or not skip_invalid):
            lines.append(f"{len(failed)} of {len(failed) + len(accepted)} cases fail validation.")
            messages = [problem for case_problems in failed.values() for problem in case_problems]
            lines += messages[:_MAX_PROBLEMS_SHOWN]
            if len(messages) > _MAX_PROBLEMS_SHOWN:
                lines.append(f"The report has {len(messages) - _MAX_PROBLEMS_SHOWN} more problems.")
            if not failed_columns and not any("--skip-invalid" in line for line in lines):
                lines.append("Pass --skip-invalid to exclude them.")
        if "patient" in failed_columns:
            lines.append(
                f"Too few patients: {len({case.patient for case in accepted})} can be used, and "
                f"training, validation and test need {MIN_PATIENTS} in all. Add more."
            )
        if "synthetic" in failed_columns:
            lines.append("The data mixes phantoms with real cases. Remove the phantoms.")
        return "\n".join(lines) or None


def validate_cohort(table: CaseTable, state: ArtifactStore) -> ValidationResult:
    synthetic = any(row.case.synthetic for row in table.rows)
    assignment_log = SplitAssignmentLog.from_state(state, synthetic)
    identities = {
        row.case.id: CaseIdentity(
            key=row.case.key,
            names=row.case.files.patient_names,
            signature=row.analysis.signature if row.analysis else "",
        )
        for row in table.rows
    }
    matches = assignment_log.match_patients(identities)
    leaks = _find_test_leaks(table.rows, matches)
    duplicates = _find_duplicates(
        [row for row in table.rows if row.case.id not in leaks], matches, assignment_log
    )

    case_suite = check_cases([_build_suite_row(row, duplicates, leaks) for row in table.rows])
    if unchecked := [
        result.column
        for result in case_suite.expectations
        if not (result.success or result.failed_ids)
    ]:
        raise GlioflowError(f"Great Expectations could not check {', '.join(unchecked)}.")
    failed_ids = {case_id for result in case_suite.expectations for case_id in result.failed_ids}
    excluded, accepted, cohort_rows = {}, [], []
    for row in table.rows:
        case_id, files = row.case.id, row.case.files
        if case_id in failed_ids or row.analysis is None:
            excluded[case_id] = _find_case_problems(row) + [
                errors[case_id] for errors in (duplicates, leaks) if case_id in errors
            ]
            continue
        patient = matches.patients[case_id]
        cohort_rows.append({"id": case_id, "patient": patient, "synthetic": row.analysis.synthetic})
        accepted.append(
            CohortCase(
                id=case_id,
                patient=patient,
                key=row.case.key,
                grade=files.grade,
                site=files.site,
                scheme=row.analysis.scheme,
                volumes_ml=row.analysis.measurements.volumes_ml,
                missing_modalities=files.missing_modalities,
            )
        )
    return ValidationResult(
        CohortManifest(
            version=table.version, synthetic=synthetic, cases=accepted, excluded=excluded
        ),
        # Excluded cases keep their identities: their names can link other cases to the log.
        CohortIdentities(
            cases=identities, explicit_test_ids=[row.case.id for row in table.rows if row.case.test]
        ),
        case_suite,
        check_cohort(cohort_rows),
    )


def _find_case_problems(row: CaseTableRow) -> list[str]:
    if row.analysis is None:
        return [str(row.error)]
    no_mask_message = f"{row.case.id}: no mask, so it cannot be trained or tested on. Add its mask."
    violations = find_rule_violations(row.analysis.measurements)
    return violations if row.analysis.measurements.labelled else [*violations, no_mask_message]


def _find_test_leaks(rows: list[CaseTableRow], matches: PatientMatches) -> dict[str, str]:
    test_ids_by_patient = {
        matches.patients[row.case.id]: row.case.id for row in rows if row.case.test
    }
    return {
        row.case.id: f"{row.case.id}: the same patient as the test case {test_id}, so training on "
        "it would leak. Remove it from the training data."
        for row in rows
        if not row.case.test and (test_id := test_ids_by_patient.get(matches.patients[row.case.id]))
    }


def _find_duplicates(
    rows: list[CaseTableRow], matches: PatientMatches, assignment_log: SplitAssignmentLog
) -> dict[str, str]:
    """Return an error by case ID for all but one of each set of duplicates.

    The retained case is a valid one, then one that is already in the log, then the first.
    """
    recorded = {(record.identity.key, record.identity.names) for record in assignment_log.records}

    def get_priority(row: CaseTableRow) -> tuple[bool, bool]:
        return bool(_find_case_problems(row)), (
            row.case.key,
            row.case.files.patient_names,
        ) not in recorded

    retained_ids: set[str] = set()
    errors = {}
    for case_id in (row.case.id for row in sorted(rows, key=get_priority) if row.analysis):
        if originals := matches.duplicates[case_id] & retained_ids:
            errors[case_id] = deduplication.format_duplicate_error(case_id, min(originals))
        else:
            retained_ids.add(case_id)
    return errors


def _build_suite_row(
    row: CaseTableRow, duplicates: dict[str, str], leaks: dict[str, str]
) -> dict[str, Any]:
    measurements = row.analysis.measurements.model_dump() if row.analysis else {}
    return measurements | {
        "id": row.case.id,
        "readable": int(row.analysis is not None),
        "labelled": int(measurements.get("labelled", True)),
        "original": int(row.case.id not in duplicates),
        "apart_from_test": int(row.case.id not in leaks),
    }
