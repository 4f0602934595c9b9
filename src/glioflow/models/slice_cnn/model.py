"""The first paper's model: a FLAIR slice classifier whose activation maps give the mask.

It trains on slice labels only: `make_training_labels` removes the masks before training.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.labels import Tissue, compute_region_mask
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.normalization import PreprocessedCase, dequantize_z_scores, resize_array
from glioflow.models.activations import compute_sigmoid
from glioflow.models.base import (
    ClassificationOutput,
    InferenceFunction,
    Model,
    PostprocessingParameters,
    SampleLocation,
)
from glioflow.models.postprocessing import remove_small_components
from glioflow.models.slice_cnn import paper_method, pseudo_labels
from glioflow.models.slice_cnn.augmentation import augment_slices
from glioflow.models.slice_cnn.settings import PRESETS, SLICE_OFFSETS_MM, SliceCNNSettings
from glioflow.models.transforms.intensity import augment_intensity
from glioflow.models.transforms.spatial import PatchExtractor, crop_to_shape, pad_to_multiples

if TYPE_CHECKING:
    import keras

_FLAIR = MODALITIES.index("flair")
_STRIDE = 16
_MAX_OFFSET_MM = max(SLICE_OFFSETS_MM)
_INFERENCE_BATCH_SIZE = 8
# The paper scores slice 90 of 155, which is at about this fraction of the brain's height.
_PAPER_SLICE_FRACTION = 0.6


class SliceCNN(Model[SliceCNNSettings]):
    name = "slice-cnn"
    title = "Slice CNN"
    regions = ("wt",)
    settings = SliceCNNSettings
    presets = PRESETS

    @property
    def required_modalities(self) -> tuple[str, ...]:
        return ("flair",)

    def make_training_labels(self, case: PreprocessedCase) -> PreprocessedCase:
        return pseudo_labels.make_weak_labels(case)

    @property
    def class_weights(self) -> Mapping[str, float]:
        return {"normal": 1, "tumour": 1}

    def find_sample_locations(self, case: PreprocessedCase, rng: np.random.Generator) -> np.ndarray:
        labels, (_, height, width) = pseudo_labels.compute_slice_labels(case), case.shape
        slices = np.flatnonzero(case.brain_mask.any((1, 2))).tolist()
        return np.array(
            [SampleLocation(labels[z], z, height // 2, width // 2) for z in slices], int
        )

    def extract_sample(
        self, case: PreprocessedCase, location: SampleLocation, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.options.printed:
            image = paper_method.preprocess_slices(
                dequantize_z_scores(case.quantized[location.z : location.z + 1, ..., _FLAIR])
            )[0]
            if rng is not None:
                stack = image[None, ..., 0]
                image = augment_slices(stack, stack, rng)[0][0, ..., None]
            return image, np.eye(2, dtype=np.float32)[location.sample_class]
        frame_size = self.options.frame
        zoom = 1 if rng is None else rng.uniform(0.9, 1.15)
        extractor = PatchExtractor(
            case, location[1:], (3, frame_size, frame_size), np.diag([_MAX_OFFSET_MM, zoom, zoom])
        )
        # The slices are passed as one channel, so that they share a contrast curve.
        (slices,) = augment_intensity(
            extractor.extract_image()[..., _FLAIR:], rng, self.options.augmentation
        )
        pseudo_label = (extractor.extract_label_map()[1:2] == pseudo_labels.PSEUDO_LABEL).view(
            np.uint8
        )
        if rng is not None:
            slices, pseudo_label = augment_slices(slices, pseudo_label, rng)
        row_sums = pseudo_label[0, ::2] + pseudo_label[0, 1::2]
        tumour_fraction = (row_sums[:, ::2] + row_sums[:, 1::2]) / np.float32(4)
        image = np.stack(
            [slices[1 + offset_mm // _MAX_OFFSET_MM] for offset_mm in SLICE_OFFSETS_MM], axis=-1
        )
        return image, np.stack(
            [tumour_fraction, np.full_like(tumour_fraction, location.sample_class)], axis=-1
        )

    def build_network(self) -> keras.Model:
        from glioflow.models.slice_cnn.network import build_network

        return build_network(self.options)

    def compile_network(self, network: keras.Model) -> None:
        from glioflow.models.slice_cnn.network import compile_network

        compile_network(network, self.options)

    def export_onnx(self, network: keras.Model) -> bytes:
        from glioflow.models.onnx_export import to_onnx
        from glioflow.models.slice_cnn.network import add_feature_output

        return to_onnx(add_feature_output(network) if self.options.printed else network)

    def predict_scores(self, infer: InferenceFunction, case: PreprocessedCase) -> np.ndarray:
        """Return the activation map, zeroed in the slices that are classified as normal."""
        probabilities, heatmaps = self._classify_slices(infer, case)
        return heatmaps * (probabilities > (0.5 if self.options.printed else 0.1))[:, None, None]

    @property
    def search_space(self) -> Mapping[str, tuple[float, ...]]:
        if self.options.printed:
            return {"threshold": (0.6, *paper_method.THRESHOLDS[::2])}
        return {"threshold": (0.3, 0.15, 0.4, 0.5, 0.7), "lesion_share": (0.2, 0.05, 1)}

    def postprocess_scores(
        self, scores: np.ndarray, case: PreprocessedCase, parameters: PostprocessingParameters
    ) -> np.ndarray:
        margin = scores - parameters["threshold"]
        if self.options.printed:
            tumour = paper_method.postprocess_masks(margin > 0)
        else:
            tumour = pseudo_labels.fill_holes(
                remove_small_components(margin > 0, parameters["lesion_share"], margin)
            )
        return (tumour & case.brain_mask) * np.uint8(Tissue.OEDEMA)

    def compute_heatmap(self, network: keras.Model, case: PreprocessedCase) -> np.ndarray:
        from glioflow.models.gradcam import compute_grad_cam, compute_tumour_score
        from glioflow.models.slice_cnn.network import compute_tumour_logit

        heatmap = compute_grad_cam(
            network, self._make_input(case), lambda x: compute_tumour_score(compute_tumour_logit(x))
        )
        return self._resample_to_case(heatmap, case)

    def evaluate_classification(
        self, infer: InferenceFunction, case: PreprocessedCase
    ) -> ClassificationOutput:
        assert case.label_map is not None
        probabilities, heatmaps = self._classify_slices(infer, case.without_labels())
        labels, has_brain = pseudo_labels.compute_slice_labels(case), case.brain_mask.any((1, 2))
        metrics = {}
        if labels[z := int(_PAPER_SLICE_FRACTION * len(labels))]:
            masks = paper_method.postprocess_masks(
                np.stack([heatmaps[z] > threshold for threshold in paper_method.THRESHOLDS])
            )
            truth = compute_region_mask(case.label_map[z], "wt")
            metrics["Dice, oracle threshold, one slice"] = max(
                compute_dice(mask, truth) for mask in masks
            )
        scores = np.column_stack([1 - probabilities, probabilities])[has_brain]
        return ClassificationOutput(
            "axial slices that hold brain",
            tuple(self.class_weights),
            labels[has_brain].astype(int),
            scores,
            metrics,
        )

    def _classify_slices(
        self, infer: InferenceFunction, case: PreprocessedCase
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each slice's tumour probability, and an activation map in [0, 1]."""
        images = self._make_input(case)
        batches = np.array_split(images, -(-len(images) // _INFERENCE_BATCH_SIZE))
        outputs, *features = map(np.concatenate, zip(*map(infer, batches), strict=True))
        if self.options.printed:
            heatmap = self._resample_to_case(paper_method.compute_gradient_map(features[0]), case)
            probabilities = compute_sigmoid(outputs[:, 1] - outputs[:, 0])
            return probabilities, paper_method.overlay_heatmap(heatmap, case.get_z_scores("flair"))
        logits = _smooth_across_slices(outputs.max((1, 2, 3)))
        return compute_sigmoid(logits), self._resample_to_case(
            _smooth_across_slices(compute_sigmoid(outputs[..., 0])), case
        )

    def _make_input(self, case: PreprocessedCase) -> np.ndarray:
        flair = case.get_z_scores("flair")
        if self.options.printed:
            return paper_method.preprocess_slices(flair)
        stack = np.pad(
            pad_to_multiples(flair, (1, _STRIDE, _STRIDE)),
            ((_MAX_OFFSET_MM, _MAX_OFFSET_MM), (0, 0), (0, 0)),
        )
        return np.stack(
            [stack[_MAX_OFFSET_MM + offset_mm :][: len(flair)] for offset_mm in SLICE_OFFSETS_MM],
            axis=-1,
        )

    def _resample_to_case(self, heatmaps: np.ndarray, case: PreprocessedCase) -> np.ndarray:
        """Resample `heatmaps` of the network's input, at any resolution, to the grid of `case`."""
        depth, height, width = case.shape
        if self.options.printed:
            return paper_method.restore_slice_shape(heatmaps, (height, width))
        shape = (depth, height + -height % _STRIDE, width + -width % _STRIDE)
        return crop_to_shape(resize_array(heatmaps, shape, is_linear=True), case.shape)


def _smooth_across_slices(values: np.ndarray) -> np.ndarray:
    """Average each slice with the two on either side: a tumour is continuous across slices."""
    from scipy.ndimage import uniform_filter1d

    return uniform_filter1d(values, 5, axis=0, mode="nearest")
