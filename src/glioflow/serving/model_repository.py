"""Loaded models, and the repository in which the server looks them up."""

import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from glioflow.data.quality.drift import DriftReference, DriftResult, extract_drift_features
from glioflow.errors import GlioflowError
from glioflow.imaging.case import Case
from glioflow.imaging.mask import Mask
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.segmenter import Segmenter
from glioflow.inference.volumetry import RegionVolumes, measure_regions
from glioflow.serving.downloads import restore_input_grid

DEFAULT_MODEL = "unet"
DRIFT_WINDOW_SIZE = 50


class ModelNotLoadedError(GlioflowError):
    """The server does not serve the requested model or version (HTTP 404)."""


class ModelUnavailableError(GlioflowError):
    """The request is valid, but the model cannot serve it now (HTTP 503)."""


@dataclass(frozen=True)
class Prediction:
    model: str
    version: str
    mask: Mask
    """On the grid of the request's scans."""
    volumes_ml: RegionVolumes
    seconds: float


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """One loaded model version. It is immutable, so a prediction always has the right version."""

    name: str
    version: str
    segmenter: Segmenter
    drift_reference: DriftReference | None
    recent_features: deque[np.ndarray] = field(
        default_factory=lambda: deque(maxlen=DRIFT_WINDOW_SIZE)
    )
    """The drift features of the most recent cases. No other data of a case is retained."""

    @classmethod
    def from_bundle(
        cls, bundle: Path, name: str | None = None, version: int | None = None
    ) -> LoadedModel:
        """Open `bundle` and warm it up on a phantom. The default `version` is its lineage key."""
        try:
            segmenter = Segmenter.from_directory(bundle)
            segmenter.segment(make_phantom(0, shape=(40, 48, 36)))
            manifest = segmenter.bundle.manifest
            reference = DriftReference.model_validate(manifest.drift) if manifest.drift else None
        except GlioflowError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            raise GlioflowError(f"Warm-up inference failed for {bundle}: {error}") from error
        version_label = str(version or manifest.lineage.key[:12])
        return cls(name or manifest.model, version_label, segmenter, reference)

    def segment_case(self, case: Case) -> Prediction:
        start_time = time.perf_counter()
        preprocessed, crop_transform = self.segmenter.preprocess_input(case)
        mask = self.segmenter.segment_preprocessed(case, preprocessed, crop_transform)
        # A phantom sent to a real model is a test request, and must not count as drift.
        if self.drift_reference and case.synthetic == self.segmenter.bundle.manifest.synthetic:
            self.recent_features.append(extract_drift_features(preprocessed))
        mask = restore_input_grid(case, mask)
        volumes = measure_regions(mask, self.segmenter.regions)
        volumes_ml = {region: ml and round(ml, 3) for region, ml in volumes.items()}
        seconds = time.perf_counter() - start_time
        return Prediction(self.name, self.version, mask, volumes_ml, seconds)

    def compute_drift(self) -> DriftResult | None:
        features = self.recent_features.copy()
        return (
            self.drift_reference.compute_drift(features)
            if self.drift_reference and features
            else None
        )


@dataclass(frozen=True)
class LoadFailure:
    """A champion version that failed to load, and when."""

    version: str
    cause: str
    time: float = field(default_factory=time.monotonic)


class ModelRepository:
    """A fixed set of models. Its dicts are replaced, never mutated, so readers need no lock."""

    def __init__(self, *models: LoadedModel) -> None:
        self.models = {model.name: model for model in models}
        self.failures: dict[str, LoadFailure] = {}
        self.is_registry_down = False

    def refresh_models(self) -> None:
        """Reload the models from their source. A fixed set has none."""

    def get_model(self, name: str | None, version: str | None = None) -> LoadedModel:
        """Return model `name` at `version`. `name` defaults to the only model, or else to unet."""
        models = self.models
        name = name or (next(iter(models)) if len(models) == 1 else DEFAULT_MODEL)
        if model := models.get(name):
            return (
                self._get_other_version(model, version)
                if version and version != model.version
                else model
            )
        if failure := self.failures.get(name):
            raise ModelUnavailableError(f"{name}/{failure.version} failed to load: {failure.cause}")
        if models:
            raise ModelNotLoadedError(
                f"Model {name} is not served. Expected {' or '.join(models)}."
            )
        if self.is_registry_down:
            raise ModelUnavailableError("No model is served, because the registry is unreachable.")
        raise ModelUnavailableError("No model has a champion yet. Train one with `glioflow run`.")

    def _get_other_version(self, model: LoadedModel, version: str) -> LoadedModel:
        raise ModelNotLoadedError(f"{model.name} is served at version {model.version} only.")
