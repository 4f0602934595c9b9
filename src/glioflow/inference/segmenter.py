"""Segmentation of a case, shared by evaluation, the CLI, the Python API and the server."""

from collections import deque
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import ValidationError

from glioflow.data.quality.rules import validate_scans
from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.case import MODALITY_NAMES, Case
from glioflow.imaging.labels import Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.normalization import (
    CropTransform,
    PreprocessedCase,
    preprocess_case,
    unpack_voxels,
)
from glioflow.imaging.volume import Volume
from glioflow.inference.bundle import FOLD_ONNX_FILENAME, KERAS_FILENAME, ONNX_FILENAME, Bundle
from glioflow.inference.runtime import load_network
from glioflow.models import MODELS
from glioflow.models.base import ClassificationOutput, InferenceFunction
from glioflow.progress import log_message

if TYPE_CHECKING:
    import keras

# Each axis is flipped in half of these, at half the cost of all eight combinations.
_FLIP_AXES = ((), (0, 1), (0, 2), (1, 2))


class Segmenter:
    """A trained model: `Segmenter.load("unet").segment(case)`. Segmenting is thread-safe."""

    def __init__(self, bundle: Bundle, accurate: bool = False) -> None:
        """Load `bundle`. If `accurate`, average over flips and over the bundle's fold networks."""
        manifest = bundle.manifest
        self.bundle = bundle
        self.regions = manifest.regions
        try:
            self._model = MODELS[manifest.model].from_stored_options(manifest.settings)
            self._postprocessing_parameters = {
                name: manifest.postprocessing_parameters[name] for name in self._model.search_space
            }
        except (KeyError, ValidationError) as error:
            raise GlioflowError(
                f"{bundle.path} contains a {manifest.model} model that this glioflow version does "
                "not support. Use the version that trained it, or retrain it."
            ) from error
        filenames = [
            ONNX_FILENAME,
            *map(FOLD_ONNX_FILENAME.format, manifest.folds if accurate else ()),
        ]
        self._inference_functions = [
            load_network(bundle.get_file_path(name).read_bytes(), bundle.path / name)
            for name in filenames
        ]
        self._flip_axes = _FLIP_AXES if accurate else _FLIP_AXES[:1]

    @classmethod
    def from_directory(cls, path: Path, accurate: bool = False) -> Self:
        bundle = Bundle.from_directory(path)
        if bundle.manifest.gate_warning:
            log_message(bundle.manifest.gate_warning)
        return cls(bundle, accurate)

    @classmethod
    def load(
        cls,
        model: str | PathLike[str] = "unet",
        workspace: str | PathLike[str] | None = None,
        accurate: bool = False,
    ) -> Self:
        """Load a model's champion (`unet`), one of its versions (`unet/3`), or a bundle's path."""
        from glioflow.api import resolve_bundle_path

        return cls.from_directory(resolve_bundle_path(str(model), workspace), accurate)

    @property
    def required_modalities(self) -> tuple[str, ...]:
        return self._model.required_modalities

    @property
    def inference_bytes_per_voxel(self) -> int:
        return self._model.inference_bytes_per_voxel

    @staticmethod
    def preprocess_input(case: Case) -> tuple[PreprocessedCase, CropTransform]:
        """Run the input checks, which raise `InputError`, and preprocess the scans of `case`."""
        validate_scans(case)
        return preprocess_case(case.without_labels())

    def segment(self, case: Case) -> Mask:
        """Validate `case`, and return its tumour mask on its grid and in its label scheme."""
        return self.segment_preprocessed(case, *self.preprocess_input(case))

    def segment_preprocessed(
        self, case: Case, preprocessed: PreprocessedCase, transform: CropTransform
    ) -> Mask:
        """Segment the output of `preprocess_input`, or `preprocess_case` for a validated case."""
        scans = self._apply_model_preprocessing(case, preprocessed.without_labels())
        return self._predict_mask(case, scans, transform, self._inference_functions)

    def segment_and_classify(
        self, case: Case, preprocessed: PreprocessedCase, transform: CropTransform
    ) -> tuple[Mask, ClassificationOutput]:
        """Segment a validated case, and run the network's training task on its labels.

        A batch that both tasks pass to the network is inferred once. No label affects the mask.
        """
        cached_calls: deque[tuple[np.ndarray, list[np.ndarray]]] = deque()

        def infer_and_cache(batch: np.ndarray) -> list[np.ndarray]:
            cached_calls.append((batch, outputs := self._inference_functions[0](batch)))
            return outputs

        def infer_unless_cached(batch: np.ndarray) -> list[np.ndarray]:
            is_cached = cached_calls and np.array_equal(cached_calls[0][0], batch)
            return cached_calls.popleft()[1] if is_cached else self._inference_functions[0](batch)

        scans = self._apply_model_preprocessing(case, preprocessed.without_labels())
        classification_output = self._model.evaluate_classification(
            infer_and_cache, replace(scans, label_map=preprocessed.label_map)
        )
        mask = self._predict_mask(
            case, scans, transform, [infer_unless_cached, *self._inference_functions[1:]]
        )
        return mask, classification_output

    def explain(self, case: Case) -> Volume:
        """Return the Grad-CAM heatmap, from 0 to 1, on the grid of `case`. This imports Keras."""
        preprocessed, transform = preprocess_case(case.without_labels())
        preprocessed = self._apply_model_preprocessing(case, preprocessed)
        heatmap = (
            self._model.compute_heatmap(self._network, preprocessed) * preprocessed.brain_mask
        ).astype(np.float32)
        return case.reference.with_voxels(
            transform.to_case_grid(heatmap / (heatmap.max() or 1), is_linear=True)
        )

    def with_random_weights(self, seed: int) -> Self:
        """Return a copy with reinitialised weights, the control for saliency checks."""
        from glioflow.models.backend import keras

        keras.utils.set_random_seed(seed)
        control = copy(self)
        control._network = self._model.build_network()
        control._inference_functions = [
            load_network(self._model.export_onnx(control._network), "The randomised network")
        ]
        return control

    @cached_property
    def _network(self) -> keras.Model:
        network = self._model.build_network()
        network.load_weights(self.bundle.get_file_path(KERAS_FILENAME))
        return network

    def _predict_mask(
        self,
        case: Case,
        preprocessed: PreprocessedCase,
        transform: CropTransform,
        inference_functions: list[InferenceFunction],
    ) -> Mask:
        scores = self._predict_ensemble(preprocessed, inference_functions)
        label_map = self._model.postprocess_scores(
            scores, preprocessed, self._postprocessing_parameters
        )
        is_et_unassessed = "et" in self.regions and "t1ce" in case.missing_modalities
        if is_et_unassessed:
            label_map[label_map == np.uint8(Tissue.ENHANCING)] = Tissue.NECROSIS
        return Mask(
            case.reference.with_voxels(transform.to_case_grid(label_map, is_linear=False)),
            case.scheme,
            unassessed_regions=("et",) * is_et_unassessed,
            warnings=()
            if is_et_unassessed
            else self._model.describe_uncertainty(scores, label_map),
        )

    def _predict_ensemble(
        self, preprocessed: PreprocessedCase, inference_functions: list[InferenceFunction]
    ) -> np.ndarray:
        """Return the network output, averaged over all networks and flips."""
        total = self._model.predict_scores(inference_functions[0], preprocessed)
        variants = list(product(inference_functions, self._flip_axes))
        for infer, axes in variants[1:]:
            flipped = PreprocessedCase(unpack_voxels(np.flip(preprocessed.packed, axes)))
            total += np.flip(
                self._model.predict_scores(infer, flipped), tuple(axis - 3 for axis in axes)
            )
        return total / len(variants) if len(variants) > 1 else total

    def _apply_model_preprocessing(
        self, case: Case, preprocessed: PreprocessedCase
    ) -> PreprocessedCase:
        manifest = self.bundle.manifest
        if manifest.synthetic and not case.synthetic:
            raise InputError(
                f"{case.id} is a real scan, but this {manifest.model} was trained on synthetic "
                "phantoms, so its mask would be invalid. Train on real patients first: "
                "`glioflow run DATA`."
            )
        if missing := [name for name in self.required_modalities if name not in case.scans]:
            raise InputError(
                f"{case.id} has no {' or '.join(MODALITY_NAMES[name] for name in missing)} scan, "
                f"which this {manifest.model} requires. Add it, or use a unet that was trained "
                "with unet.modality_dropout above 0."
            )
        return self._model.apply_preprocessing(preprocessed)
