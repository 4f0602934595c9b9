"""The evaluation report: one HTML file with embedded images, and no script or network access."""

import base64
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from glioflow import __version__
from glioflow.errors import InputError
from glioflow.evaluation.aggregation import Scores, compute_bootstrap_interval
from glioflow.evaluation.cross_validation import CrossValidation, pool_cross_validations
from glioflow.evaluation.result import SAMPLES_FILENAME, EvaluationResult
from glioflow.imaging.labels import REGIONS
from glioflow.reporting.metric_files import (
    METRICS_FILENAME,
    flatten_metrics,
    flatten_scores,
    write_json,
    write_plots,
)
from glioflow.reporting.templating import create_report_environment
from glioflow.reporting.text_tables import format_dice_table, format_omissions, format_patient_count
from glioflow.storage.atomic import write_bytes

REPORT_FILENAME = "report.html"
SUMMARY_FILENAME = "summary.txt"


@dataclass(frozen=True)
class EvaluationReport:
    """Evaluations of models on one test subset, and their cross-validations."""

    test_evaluations: list[EvaluationResult]
    cross_validations: list[CrossValidation]

    @classmethod
    def from_evaluations(cls, evaluations: Sequence[EvaluationResult]) -> EvaluationReport:
        test_evaluations = [
            evaluation for evaluation in evaluations if evaluation.scores.fold is None
        ]
        report = cls(test_evaluations, pool_cross_validations(evaluations))
        for rows in report.tables.values():
            if len({(row.synthetic, *sorted(case.id for case in row.cases)) for row in rows}) > 1:
                raise InputError(
                    "These evaluations are of different patients, so they are not comparable. "
                    "Evaluate every model with the same split and folds."
                )
        return report

    @cached_property
    def tables(self) -> dict[str, list[Scores]]:
        """The rows of each table, by title: each model's scores, then the baseline's.

        A case that one model cannot take is excluded from every row.
        """
        tables = {
            "Test patients": [evaluation.scores for evaluation in self.test_evaluations],
            "Cross-validation": [validation.scores for validation in self.cross_validations],
        }
        tables = {title: _select_common_cases(rows) for title, rows in tables.items()}
        return {
            title: [*rows, *filter(None, [rows[0].baseline])]
            for title, rows in tables.items()
            if rows
        }

    def write_files(self, output_directory: Path) -> None:
        """Write the HTML report, the text summary, and DVC's metrics and plots files."""
        write_bytes(output_directory / REPORT_FILENAME, self.render_html().encode())
        tables = (format_dice_table(title, rows) for title, rows in self.tables.items())
        write_bytes(output_directory / SUMMARY_FILENAME, ("\n\n".join(tables) + "\n").encode())
        metrics = {
            evaluation.scores.model: flatten_metrics(evaluation)
            for evaluation in self.test_evaluations
        }
        for validation in self.cross_validations:
            cv_metrics = {
                f"cv_{name}": value for name, value in flatten_scores(validation.scores).items()
            }
            metrics.setdefault(validation.scores.model, {}).update(cv_metrics)
        write_json(metrics, output_directory / METRICS_FILENAME)
        write_plots(self.test_evaluations, output_directory)

    def render_html(self) -> str:
        jinja_environment = create_report_environment()
        jinja_environment.filters.update(
            format_patient_count=format_patient_count,
            format_omissions=format_omissions,
            to_data_uri=_to_data_uri,
            compute_baseline_gain=_compute_baseline_gain,
        )
        jinja_environment.globals.update(
            regions=list(REGIONS),
            samples_filename=SAMPLES_FILENAME,
            version=__version__,
            synthetic=any(rows[0].synthetic for rows in self.tables.values()),
        )
        return jinja_environment.get_template(REPORT_FILENAME).render(report=self)


def _select_common_cases(rows: list[Scores]) -> list[Scores]:
    excluded = {case_id: reason for row in rows for case_id, reason in row.excluded.items()}
    return [row.without_cases(excluded) for row in rows]


def _to_data_uri(image_path: Path) -> str:
    content = base64.b64encode(image_path.read_bytes()).decode()
    return f"data:{mimetypes.guess_type(image_path)[0]};base64,{content}"


def _compute_baseline_gain(scores: Scores) -> list[float]:
    """Return the mean paired WT Dice difference from the baseline, and its interval bounds."""
    assert scores.baseline is not None
    pairs = zip(scores.patients, scores.baseline.patients, strict=True)
    gains = np.array([model.dice["wt"] - threshold.dice["wt"] for model, threshold in pairs])
    return [gains.mean(), *(compute_bootstrap_interval(gains) if len(gains) > 1 else [])]
