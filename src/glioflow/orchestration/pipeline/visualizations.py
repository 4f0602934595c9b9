"""Writes the artifacts that KFP's UI renders: links, metrics, ROC curves and reports."""

import math
import shutil
from pathlib import Path
from typing import Any

from glioflow.config.schema import Settings
from glioflow.inference.bundle import Bundle
from glioflow.tracking.runs import get_run_url


def write_run_link(settings: Settings, bundle: Bundle, markdown: Any) -> None:
    run_id = str(bundle.manifest.lineage.run_id)
    url = get_run_url(settings.tracking, run_id)
    text = f"[MLflow run {run_id}]({url})" if url else f"MLflow run {run_id}"
    Path(markdown.path).write_text(f"{text}\n", encoding="utf-8")


def publish_evaluation(
    directory: Path, metrics: Any, roc: Any, confusion: Any, report: Any
) -> None:
    from glioflow.evaluation.result import EvaluationResult
    from glioflow.reporting.html_report import REPORT_FILENAME
    from glioflow.reporting.metric_files import flatten_metrics

    evaluation = EvaluationResult.from_directory(directory)
    shutil.copyfile(directory / REPORT_FILENAME, report.path)
    prefix = "synthetic_" * evaluation.scores.synthetic
    for name, value in flatten_metrics(evaluation).items():
        if math.isfinite(value):
            metrics.log_metric(prefix + name, value)
    if classification := evaluation.details.classification:
        confusion.log_confusion_matrix(
            [result.name for result in classification.classes], classification.confusion
        )
        # An artifact holds one curve. The last class is the tumour, or its enhancing part.
        for result in [result for result in classification.classes if result.roc][-1:]:
            roc.metadata["class"] = result.name
            for point in result.roc:
                roc.log_roc_data_point(point.fpr, point.tpr, point.threshold)
