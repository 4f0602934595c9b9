"""An evaluation directory: a model's scores and the other data of its report."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from glioflow.evaluation.aggregation import SCORES_FILENAME, Scores
from glioflow.evaluation.classification import ClassificationMetrics
from glioflow.evaluation.examples import ExampleCase
from glioflow.evaluation.saliency import SaliencySummary
from glioflow.inference.bundle import Lineage
from glioflow.storage.documents import VersionedDocument

DETAILS_FILENAME = "details.json"
SAMPLES_FILENAME = "samples.png"


class EvaluationDetails(VersionedDocument):
    title: str
    data_version: str
    """The data version of the test subset."""
    lineage: Lineage
    history: list[dict[str, float]]
    threshold: float
    """The FLAIR threshold's fitted level, in standard deviations."""
    classification: ClassificationMetrics | None
    has_heatmaps: bool = Field(alias="explained")
    """True if the example images include Grad-CAM heatmaps."""
    saliency: SaliencySummary | None
    examples: list[ExampleCase]


@dataclass(frozen=True)
class EvaluationResult:
    directory: Path
    scores: Scores
    details: EvaluationDetails

    @classmethod
    def from_directory(cls, directory: Path) -> EvaluationResult:
        return cls(
            directory,
            Scores.from_file(directory / SCORES_FILENAME),
            EvaluationDetails.from_file(directory / DETAILS_FILENAME),
        )

    def write_documents(self) -> None:
        self.scores.write_file(self.directory / SCORES_FILENAME)
        self.details.write_file(self.directory / DETAILS_FILENAME)
