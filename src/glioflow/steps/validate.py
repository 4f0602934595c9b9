"""The validate step: check the case table with Great Expectations and write the cohort."""

import json
from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.splitting.assignment_log import IDENTITIES_FILENAME
from glioflow.data.splitting.cohort import COHORT_FILENAME, Cohort
from glioflow.data.validation.case_table import TABLE_FILENAME, CaseTable, analyze_pending_rows
from glioflow.data.validation.report import write_validation_report
from glioflow.data.validation.validator import validate_cohort
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.errors import InputError
from glioflow.progress import log_message
from glioflow.storage.atomic import remove_path, write_bytes


def validate_cases(settings: Settings, cases: Path, out: Path) -> Cohort:
    """Validate every case and write the report. On failure, no cohort is written."""
    table = CaseTable.from_file(cases / TABLE_FILENAME)
    store = DvcObjectStore(settings.state)
    # This reads the results of preprocess's shards from the cache, and computes any that it lacks.
    table, _ = analyze_pending_rows(table, table.pending_cases, store)
    validation = validate_cohort(table, settings.state)
    failure = validation.format_error(settings.data.skip_invalid)
    report = out / "report.html"
    write_validation_report(validation, table, store, bool(failure), report)
    results = {"cases": validation.case_suite.document, "cohort": validation.cohort_suite.document}
    write_bytes(out / "expectations.json", json.dumps(results, indent=1).encode())
    validation.manifest.save_for_version(settings.state)
    if failure:
        remove_path(out / COHORT_FILENAME)
        raise InputError(f"{failure}\nReport: {report.absolute()}")
    validation.identities.write_file(out / IDENTITIES_FILENAME)
    validation.manifest.write_file(out / COHORT_FILENAME)
    for case_id, violations in validation.manifest.excluded.items():
        log_message(
            f"Excluded {case_id}. {violations[0].splitlines()[0].removeprefix(f'{case_id}: ')}"
        )
    return Cohort(validation.manifest, settings.state)
