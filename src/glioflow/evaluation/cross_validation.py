"""Cross-validation: each patient is scored once, by the fold that held the patient out."""

from collections.abc import Sequence
from dataclasses import dataclass

from glioflow.errors import InputError
from glioflow.evaluation.aggregation import Scores
from glioflow.evaluation.classification import ClassificationMetrics
from glioflow.evaluation.result import EvaluationResult


@dataclass(frozen=True)
class CrossValidation:
    folds: list[Scores]
    scores: Scores
    classification: ClassificationMetrics | None


def pool_cross_validations(evaluations: Sequence[EvaluationResult]) -> list[CrossValidation]:
    """Pool the fold evaluations in `evaluations` by model."""
    folds = sorted(
        (evaluation for evaluation in evaluations if evaluation.scores.fold is not None),
        key=lambda evaluation: evaluation.scores.fold or 0,
    )
    return [
        _pool_folds([fold for fold in folds if fold.scores.model == model])
        for model in dict.fromkeys(fold.scores.model for fold in folds)
    ]


def _pool_folds(evaluations: list[EvaluationResult]) -> CrossValidation:
    folds = [evaluation.scores for evaluation in evaluations]
    baseline = _concatenate_scores([fold.baseline for fold in folds if fold.baseline])
    classifications = list(
        filter(None, (evaluation.details.classification for evaluation in evaluations))
    )
    return CrossValidation(
        folds,
        _concatenate_scores(folds, baseline),
        ClassificationMetrics.from_folds(classifications) if classifications else None,
    )


def _concatenate_scores(folds: list[Scores], baseline: Scores | None = None) -> Scores:
    cases = [case for fold in folds for case in fold.cases]
    excluded = {case_id: reason for fold in folds for case_id, reason in fold.excluded.items()}
    scores = Scores.from_cases(
        cases, folds[0].model, folds[0].synthetic, baseline, excluded=excluded
    )
    if len(scores.patients) != sum(len(fold.patients) for fold in folds):
        raise InputError("These folds share patients. Report each fold of one run once.")
    return scores
