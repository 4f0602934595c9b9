"""The interface that every model implements.

Only `build_network`, `compile_network`, `export_onnx` and `compute_heatmap` may import Keras, and
only when called, so that inference does not load it.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.normalization import PreprocessedCase
from glioflow.storage.documents import SettingsSection

if TYPE_CHECKING:
    import keras

InferenceFunction = Callable[[np.ndarray], list[np.ndarray]]
"""An exported network, which maps a channels-last batch to its outputs."""
PostprocessingParameters = Mapping[str, float]
COHORT_TIERS = (120, 480)
"""The case counts from which the preset `auto` trains a larger model for longer."""


class ModelSettings(SettingsSection):
    architecture_fields: ClassVar[tuple[str, ...]]
    """The settings that the weights depend on, which fine-tuning must not change."""

    steps: int = Field(ge=1, description="Training steps.")
    batch_size: int = Field(ge=1, description="Samples per training step.")
    learning_rate: float = Field(gt=0, description="Peak learning rate.")
    augmentation: float = Field(
        1, ge=0, le=2, description="Strength of intensity augmentation. Ignored if `printed`."
    )
    samples: int | None = Field(
        None, ge=2, description="Number of sample locations, balanced by class. Default: all."
    )
    max_minutes: float | None = Field(
        None, gt=0, description="Time budget for training. Steps are skipped to meet it."
    )


class SampleLocation(NamedTuple):
    """A sample's class, as an index into `Model.class_weights`, and its centre voxel."""

    sample_class: int
    z: int
    y: int
    x: int


@dataclass(frozen=True)
class ClassificationOutput:
    """A network's predictions on its own classification task, for one labelled case."""

    protocol: str
    classes: tuple[str, ...]
    truth: np.ndarray
    """The true class index of each sample."""
    scores: np.ndarray
    """Predicted probabilities, of shape (samples, classes)."""
    metrics: dict[str, float] = field(default_factory=dict)


class Model[S: ModelSettings](ABC):
    """A segmentation method: its sampling, network, inference and post-processing."""

    name: ClassVar[str]
    title: ClassVar[str]
    regions: ClassVar[tuple[str, ...]]
    settings: ClassVar[type[ModelSettings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Each preset's overrides of the defaults of `settings`."""
    capacity_tiers: ClassVar[Mapping[str, Sequence[Mapping[str, Any]]]] = {}
    """For the presets `cpu` and `gpu`, further overrides at each of `COHORT_TIERS`."""

    def __init__(self, options: S) -> None:
        self.options = options

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Model[Any]:
        return cls(cls.settings.model_validate(options))  # type: ignore[arg-type]

    @classmethod
    def scale_preset(cls, preset: str, case_count: int) -> dict[str, Any]:
        """Return the settings of the preset `cpu` or `gpu` that change for `case_count` cases.

        Each tier has four times the cases of the last, and twice the steps.
        """
        if not (tier := bisect_right(COHORT_TIERS, case_count)):
            return {}
        steps = cls.settings(**cls.presets[preset]).steps * 2**tier
        capacity = cls.capacity_tiers[preset][tier - 1] if cls.capacity_tiers else {}
        return {"steps": steps, **capacity}

    @classmethod
    def from_stored_options(cls, options: Mapping[str, Any]) -> Model[Any]:
        """Return the model of a bundle's settings, which an earlier release may have written."""
        return cls.from_options(options)

    @property
    def required_modalities(self) -> tuple[str, ...]:
        """The modalities without which this model can neither train on a case nor segment it."""
        return MODALITIES

    def adapt_to_label_schemes(self, schemes: Collection[LabelScheme]) -> Model[S]:
        """Return this model with its label-dependent settings resolved for `schemes`."""
        return self

    def apply_preprocessing(self, case: PreprocessedCase) -> PreprocessedCase:
        """Apply any model-specific preprocessing to `case`, in both training and inference."""
        return case

    def make_training_labels(self, case: PreprocessedCase) -> PreprocessedCase:
        """Return `case` with only the labels that this model may train on."""
        return case

    @property
    @abstractmethod
    def class_weights(self) -> Mapping[str, float]:
        """The name of each sample class, and its relative frequency in a batch."""

    @abstractmethod
    def find_sample_locations(self, case: PreprocessedCase, rng: np.random.Generator) -> np.ndarray:
        """Return a bounded number of `SampleLocation` rows for the labelled `case`."""

    @abstractmethod
    def extract_sample(
        self, case: PreprocessedCase, location: SampleLocation, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the input and target at `location`, augmented unless `rng` is None."""

    @abstractmethod
    def build_network(self) -> keras.Model:
        """Return the network with newly initialized weights."""

    @abstractmethod
    def compile_network(self, network: keras.Model) -> None:
        """Set the loss and optimizer of `network`."""

    @abstractmethod
    def export_onnx(self, network: keras.Model) -> bytes:
        """Return `network` as the serialized ONNX graph that `predict_scores` runs."""

    @abstractmethod
    def predict_scores(self, infer: InferenceFunction, case: PreprocessedCase) -> np.ndarray:
        """Return logits or probabilities for the unlabelled `case`, with spatial axes last."""

    @property
    def inference_bytes_per_voxel(self) -> int:
        """The peak memory of prediction and post-processing. The server admits cases by it."""
        return 50

    @property
    @abstractmethod
    def search_space(self) -> Mapping[str, tuple[float, ...]]:
        """The candidate values of each post-processing parameter, with the default first."""

    @abstractmethod
    def postprocess_scores(
        self, scores: np.ndarray, case: PreprocessedCase, parameters: PostprocessingParameters
    ) -> np.ndarray:
        """Convert the output of `predict_scores` to a label map, using `parameters`."""

    def describe_uncertainty(self, scores: np.ndarray, label_map: np.ndarray) -> tuple[str, ...]:
        """Return a warning for each finding of `label_map` that `scores` support weakly."""
        return ()

    @abstractmethod
    def compute_heatmap(self, network: keras.Model, case: PreprocessedCase) -> np.ndarray:
        """Return the Grad-CAM heatmap for tumour, on the voxel grid of `case`."""

    @abstractmethod
    def evaluate_classification(
        self, infer: InferenceFunction, case: PreprocessedCase
    ) -> ClassificationOutput:
        """Run the network's training task on samples selected by the labels of `case`."""
