"""Metrics of a model's classification task, which is what the source papers report.

They pool slices, patches or voxels across patients. None is a segmentation Dice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from statistics import fmean

import numpy as np
from pydantic import BaseModel, Field

from glioflow.evaluation.metrics.overlap import ConfusionCounts
from glioflow.models.base import ClassificationOutput

POSITIVE_THRESHOLD = 0.5
ROC_POINTS = 120


class RocPoint(BaseModel, frozen=True):
    threshold: float
    fpr: float
    tpr: float


class ClassResult(BaseModel, frozen=True):
    """One-versus-rest metrics of one class."""

    name: str
    patients: int
    """The number of patients with samples of this class."""
    counts: ConfusionCounts
    roc: list[RocPoint] = []
    auc: float | None = None

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of the `patch-cnn` paper, whose DSC and F1 are equal by definition."""
        return {
            "DSC": self.counts.dice,
            "PPV": self.counts.precision,
            "Sensitivity": self.counts.sensitivity,
            "Specificity": self.counts.specificity,
            "NPV": self.counts.negative_predictive_value,
            "FPR": 1 - self.counts.specificity,
            "F1": self.counts.dice,
        }


class ClassificationMetrics(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    protocol: str
    classes: list[ClassResult]
    confusion: list[list[int]]
    """Rows are true classes, and columns are predicted (highest-scoring) classes."""
    metrics: dict[str, float] = Field({}, alias="figures")
    """Protocol-specific metrics, averaged over patients."""

    @property
    def present_classes(self) -> list[ClassResult]:
        """The classes that have samples. Means include only these."""
        return [result for result in self.classes if result.counts.true]

    @property
    def balanced_accuracy(self) -> float:
        return fmean(row[index] / sum(row) for index, row in enumerate(self.confusion) if any(row))

    @property
    def mean_dsc(self) -> float:
        return fmean(result.counts.dice for result in self.present_classes)

    @classmethod
    def from_outputs(
        cls, outputs: Iterable[tuple[str, ClassificationOutput]]
    ) -> ClassificationMetrics | None:
        """Pool the (patient, output) pair of each case. Return None if there are no samples."""
        nonempty_outputs = [(patient, output) for patient, output in outputs if len(output.truth)]
        if not nonempty_outputs:
            return None
        first_output = nonempty_outputs[0][1]
        truth = np.concatenate([output.truth for _, output in nonempty_outputs], dtype=np.intp)
        scores = np.concatenate([output.scores for _, output in nonempty_outputs])
        class_count = len(first_output.classes)
        confusion = np.bincount(
            truth * class_count + scores.argmax(axis=1), minlength=class_count**2
        )
        classes = [
            _evaluate_class(
                name,
                len(
                    {patient for patient, output in nonempty_outputs if class_index in output.truth}
                ),
                scores[:, class_index],
                truth == class_index,
            )
            for class_index, name in enumerate(first_output.classes)
        ]
        return cls(
            protocol=first_output.protocol,
            classes=classes,
            confusion=confusion.reshape(class_count, class_count).tolist(),
            metrics=_average_protocol_metrics(nonempty_outputs),
        )

    @classmethod
    def from_folds(cls, folds: Sequence[ClassificationMetrics]) -> ClassificationMetrics:
        """Sum the counts of `folds`, which share no patient. ROC curves are omitted."""
        fold_results = [result for fold in folds for result in fold.classes]
        results_by_class = {
            name: [result for result in fold_results if result.name == name]
            for name in dict.fromkeys(result.name for result in fold_results)
        }
        classes = [
            ClassResult(
                name=name,
                patients=sum(result.patients for result in results),
                counts=ConfusionCounts(
                    *np.sum([astuple(result.counts) for result in results], axis=0).tolist()
                ),
            )
            for name, results in results_by_class.items()
        ]
        confusion = np.zeros((len(classes),) * 2, int)
        for fold in folds:
            class_indices = [list(results_by_class).index(result.name) for result in fold.classes]
            confusion[np.ix_(class_indices, class_indices)] += fold.confusion
        return cls(protocol=folds[0].protocol, classes=classes, confusion=confusion.tolist())


def _average_protocol_metrics(outputs: list[tuple[str, ClassificationOutput]]) -> dict[str, float]:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for patient, output in outputs:
        for name, value in output.metrics.items():
            values[name][patient].append(value)
    return {name: fmean(map(fmean, patients.values())) for name, patients in values.items()}


def _evaluate_class(
    name: str, patient_count: int, scores: np.ndarray, is_positive: np.ndarray
) -> ClassResult:
    """Return the confusion counts, evenly spaced ROC points, and the area under the full curve."""
    from sklearn.metrics import roc_curve

    counts = ConfusionCounts.from_masks(scores > POSITIVE_THRESHOLD, is_positive)
    if counts.true in (0, counts.total):
        return ClassResult(name=name, patients=patient_count, counts=counts)
    fpr, tpr, levels = roc_curve(is_positive, scores, drop_intermediate=False)
    # scikit-learn counts a score equal to its threshold as positive; `RocPoint` does not.
    thresholds = np.append(levels[1:], 0)
    upper_indices = np.searchsorted(fpr + tpr, np.linspace(0, 2, ROC_POINTS))
    roc = [
        RocPoint(threshold=thresholds[index], fpr=fpr[index], tpr=tpr[index])
        for index in np.union1d(upper_indices, upper_indices.clip(1) - 1)
    ]
    auc = float(np.trapezoid(tpr, fpr))
    return ClassResult(name=name, patients=patient_count, counts=counts, roc=roc, auc=auc)
