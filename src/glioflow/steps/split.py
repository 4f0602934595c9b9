"""The split step: assign patients to the training, validation and test subsets."""

from collections import Counter
from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.discovery.case_files import format_list
from glioflow.data.splitting.assignment import assign_subsets
from glioflow.data.splitting.assignment_log import (
    IDENTITIES_FILENAME,
    CohortIdentities,
    SplitAssignmentLog,
)
from glioflow.data.splitting.cohort import COHORT_FILENAME, Cohort, CohortCase
from glioflow.data.splitting.repair import SplitRepair, apply_repairs, find_repairs
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.errors import GlioflowError
from glioflow.inference.bundle import Bundle
from glioflow.progress import log_message
from glioflow.registry.catalog import list_versions
from glioflow.registry.resolution import fetch_bundle
from glioflow.storage.keys import CURRENT_COHORT, CURRENT_SPLIT, SPLITS


def split_cohort(settings: Settings, cohort: Path, out: Path) -> Split:
    """Assign each new patient to a subset, permanently, and store the data version's split."""
    state = settings.state
    cases = Cohort.from_directory(cohort, state)
    identities = CohortIdentities.from_file(cohort / IDENTITIES_FILENAME)
    assignment_log = SplitAssignmentLog.from_state(state, cases.synthetic)
    matches = assignment_log.match_patients(identities.cases)
    # Repairs come first, because they must hold even if they leave a subset empty.
    if repairs := find_repairs(matches):
        _report_repairs(repairs, cases.synthetic, settings)
        apply_repairs(repairs, assignment_log)
    assignment = assign_subsets(cases, identities, assignment_log, matches, settings.data)
    assignment.write_file(out / SPLIT_FILENAME)
    state.upload_artifact(f"{SPLITS}/{assignment.version}.json", out / SPLIT_FILENAME)
    state.upload_artifact(CURRENT_COHORT, cohort / COHORT_FILENAME)
    state.upload_artifact(CURRENT_SPLIT, out / SPLIT_FILENAME)
    counts = Counter(patient.subset for patient in assignment.assignments).most_common()
    log_message(f"Patients: {', '.join(f'{count} {subset}' for subset, count in counts)}.")
    return assignment


def _report_repairs(repairs: list[SplitRepair], synthetic: bool, settings: Settings) -> None:
    """Log each repair, and the registered versions that were trained on its patient."""
    lineages = {}
    for version in list_versions(settings.tracking):
        if version.synthetic == synthetic:
            try:
                path = fetch_bundle(version, settings.tracking, settings.state)
                lineages[str(version)] = Bundle.from_directory(path).manifest.lineage
            except GlioflowError as error:
                log_message(f"The patients that {version} was trained on are unknown. {error}")
    for repair in repairs:
        log_message(str(repair))
        recorded_cases = [
            CohortCase(
                id=record.patient,
                patient=repair.patient if record.is_named_after_visit else record.patient,
                key=record.identity.key,
                scheme="",
                volumes_ml={},
            )
            for record in repair.records
        ]
        exposures = [
            f"{name} (as {format_list(sorted({case.id for case in seen_cases}))})"
            for name, lineage in lineages.items()
            if (seen_cases := lineage.find_seen_cases(recorded_cases))
        ]
        if exposures:
            log_message(
                f"Trained or calibrated on {repair.patient}: {format_list(exposures)}. Their "
                "earlier scores may include this patient, and be too high."
            )
        else:
            log_message(f"No registered version is known to have seen {repair.patient}.")
