"""The report step: one page that compares a run's models with the FLAIR baseline."""

from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.errors import InputError
from glioflow.evaluation.result import EvaluationResult
from glioflow.reporting.html_report import REPORT_FILENAME, EvaluationReport
from glioflow.storage.documents import compute_content_hash
from glioflow.storage.keys import EVALUATIONS
from glioflow.tracking.runs import log_to_run


def write_run_report(settings: Settings, evaluations: list[Path], out: Path) -> None:
    """Write `report.html`, `summary.txt`, `metrics.json` and `plots/`. Folds are pooled.

    The page replaces the one-model report in each model's MLflow run.
    """
    if not evaluations:
        raise InputError("There is nothing to report. Pass at least one --evaluation directory.")
    run_report = EvaluationReport.from_evaluations(
        [EvaluationResult.from_directory(directory) for directory in evaluations]
    )
    run_report.write_files(out)
    # Importing MLflow dominates this step's time, so an unchanged page is not logged again.
    page_hash = compute_content_hash(
        (out / REPORT_FILENAME).read_text("utf-8"), settings.tracking_uri
    )
    marker_key = f"{EVALUATIONS}/{page_hash}-logged"
    if len(evaluations) > 1 and not settings.state.has_key(marker_key):
        for evaluation in run_report.test_evaluations:
            log_to_run(
                settings.tracking, evaluation.details.lineage.run_id, files=[out / REPORT_FILENAME]
            )
        settings.state.write_bytes(marker_key, b"")
