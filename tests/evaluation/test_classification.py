import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from glioflow.evaluation.classification import ROC_POINTS, ClassificationMetrics
from glioflow.models.base import ClassificationOutput


def make_output(truth, scores, **metrics):
    scores = np.reshape(scores, (-1, 3))
    return ClassificationOutput("patches", ("a", "b", "c"), np.array(truth, int), scores, metrics)


FIRST_OUTPUT = make_output(
    [0, 0, 0, 1], [[0.9, 0.1, 0], [0.8, 0.2, 0], [0.3, 0.7, 0], [0.3, 0.5, 0.2]], custom=0.2
)
SECOND_OUTPUT = make_output([0], [[0.6, 0.4, 0]], custom=0.8)


def test_counts_use_half_threshold_and_confusion_uses_argmax():
    classification = ClassificationMetrics.from_outputs([("p", FIRST_OUTPUT), ("q", SECOND_OUTPUT)])
    assert classification.confusion == [[3, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert classification.classes[0].metrics == pytest.approx(
        {"DSC": 6 / 7, "PPV": 1, "Sensitivity": 0.75, "Specificity": 1}
        | {"NPV": 0.5, "FPR": 0, "F1": 6 / 7}
    )
    assert classification.classes[1].metrics["Sensitivity"] == 0
    assert classification.classes[1].metrics["FPR"] == 0.25


def test_class_without_samples_is_excluded_from_means():
    classification = ClassificationMetrics.from_outputs([("p", FIRST_OUTPUT), ("q", SECOND_OUTPUT)])
    assert classification.balanced_accuracy == (0.75 + 1) / 2
    assert classification.mean_dsc == pytest.approx(3 / 7)
    assert (classification.classes[2].roc, classification.classes[2].auc) == ([], None)
    assert ClassificationMetrics.from_outputs([("p", make_output([], []))]) is None


def test_patients_are_counted_once():
    classification = ClassificationMetrics.from_outputs(
        [("p", FIRST_OUTPUT), ("p", FIRST_OUTPUT), ("q", SECOND_OUTPUT)]
    )
    assert [result.patients for result in classification.classes] == [2, 1, 0]
    assert classification.metrics == {"custom": 0.5}


@pytest.mark.parametrize("decimals", [1, 8])
def test_roc_is_subsampled_and_matches_thresholds(decimals):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 3000)
    scores = (0.01 + 0.7 * rng.random((3000, 3)) + 0.2 * np.eye(3)[truth]).round(decimals) + 0.01
    result = ClassificationMetrics.from_outputs([("p", make_output(truth, scores))]).classes[1]
    positives, negatives = scores[truth == 1, 1], scores[truth != 1, 1]
    concordant_pair_count = mannwhitneyu(positives, negatives).statistic
    assert result.auc == pytest.approx(concordant_pair_count / positives.size / negatives.size)
    assert 5 < len(result.roc) <= 2 * ROC_POINTS
    assert [(point.fpr, point.tpr) for point in (result.roc[0], result.roc[-1])] == [(0, 0), (1, 1)]
    for point in result.roc:
        rates = [(class_scores > point.threshold).mean() for class_scores in (negatives, positives)]
        assert [point.fpr, point.tpr] == pytest.approx(rates)


def test_pooled_folds_equal_concatenated_outputs():
    expected = ClassificationMetrics.from_outputs([("p", FIRST_OUTPUT), ("q", SECOND_OUTPUT)])
    pooled = ClassificationMetrics.from_folds(
        [
            ClassificationMetrics.from_outputs([pair])
            for pair in [("p", FIRST_OUTPUT), ("q", SECOND_OUTPUT)]
        ]
    )
    assert pooled.confusion == expected.confusion
    for pooled_class, expected_class in zip(pooled.classes, expected.classes, strict=True):
        assert (pooled_class.counts, pooled_class.patients) == (
            expected_class.counts,
            expected_class.patients,
        )
