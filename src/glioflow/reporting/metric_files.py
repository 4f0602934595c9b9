"""Evaluation metrics in the flat formats of MLflow, `dvc metrics` and `dvc plots`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from glioflow.evaluation.aggregation import Scores
from glioflow.evaluation.result import EvaluationResult
from glioflow.storage.atomic import write_bytes

METRICS_FILENAME = "metrics.json"


def flatten_scores(scores: Scores) -> dict[str, float]:
    metrics: dict[str, float] = {
        "patients": len(scores.patients),
        "synthetic": int(scores.synthetic),
    }
    for name, by_region in scores.mean.model_dump().items():
        metrics |= {f"{name}_{region}": value for region, value in by_region.items()}
    if scores.with_et:
        metrics["dice_et_where_present"] = scores.with_et.mean.dice["et"]
    if scores.baseline:
        metrics["threshold_dice_wt"] = scores.baseline.mean.dice["wt"]
    return metrics


def flatten_metrics(evaluation: EvaluationResult) -> dict[str, float]:
    """Return all scalar metrics. Names that start with `protocol_` are classification metrics."""
    metrics = flatten_scores(evaluation.scores)
    if classification := evaluation.details.classification:
        protocol_metrics = {
            "balanced_accuracy": classification.balanced_accuracy,
            "mean_dsc": classification.mean_dsc,
            **classification.metrics,
        }
        metrics |= {
            re.sub(r"\W+", "_", f"protocol {name.lower()}").rstrip("_"): value
            for name, value in protocol_metrics.items()
        }
    if saliency := evaluation.details.saliency:
        metrics |= {
            "gradcam_chance": saliency.chance,
            "gradcam_pointing": saliency.trained.pointing,
            "gradcam_share": saliency.trained.tumour_fraction,
            "randomised_pointing": saliency.randomised.pointing,
            "randomised_share": saliency.randomised.tumour_fraction,
            "randomised_correlation": saliency.correlation,
            "randomised_dice_wt": saliency.randomised.dice,
        }
    return metrics


def write_plots(evaluations: Sequence[EvaluationResult], output_directory: Path) -> None:
    """Write `patients.json`, `learning.json` and `roc.json`, each a list of rows."""
    models = [(evaluation.scores.model, evaluation) for evaluation in evaluations]
    patient_rows = [
        {"model": model, "patient": patient.id, "ml": patient.true_ml["wt"]}
        | {f"dice_{region}": value for region, value in patient.dice.items()}
        for model, evaluation in models
        for patient in evaluation.scores.patients
    ]
    learning_rows = [
        {"model": model, **point}
        for model, evaluation in models
        for point in evaluation.details.history
    ]
    roc_rows = [
        {"model": model, "class": result.name, **dict(point)}
        for model, evaluation in models
        if (classification := evaluation.details.classification)
        for result in classification.classes
        for point in result.roc
    ]
    for name, rows in [("patients", patient_rows), ("learning", learning_rows), ("roc", roc_rows)]:
        write_json(rows, output_directory / "plots" / f"{name}.json")


def write_json(content: object, path: Path) -> None:
    write_bytes(path, json.dumps(content, indent=1).encode())
