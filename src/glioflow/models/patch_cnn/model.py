"""The model of Rashid et al.: a CNN that classifies the centre voxel of a 31×31 patch."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.labels import REGIONS, LabelScheme, Tissue
from glioflow.imaging.normalization import PreprocessedCase, dequantize_z_scores, resize_array
from glioflow.models.activations import compute_softmax
from glioflow.models.base import (
    ClassificationOutput,
    InferenceFunction,
    Model,
    PostprocessingParameters,
    SampleLocation,
)
from glioflow.models.patch_cnn import patches
from glioflow.models.patch_cnn.settings import PATCH_SIZE, PRESETS, PatchCNNSettings
from glioflow.models.postprocessing import (
    describe_uncertain_enhancement,
    regions_to_label_map,
    remove_small_components,
)
from glioflow.models.transforms.intensity import augment_intensity
from glioflow.models.transforms.sampling import sample_voxels
from glioflow.models.transforms.spatial import (
    PatchExtractor,
    crop_to_shape,
    draw_affine_matrix,
    pad_to_multiples,
)

if TYPE_CHECKING:
    import keras

_STRIDE = 4
# One forward pass over a tile trains on its 49 patches at the cost of about five.
_TILE_SIZE = PATCH_SIZE + 6 * _STRIDE
_LOCATIONS_PER_CLASS = 2000
_EVALUATION_PATCHES_PER_CLASS = 200
_INFERENCE_BATCH_SIZE = 256
_POSSIBLE_PROBABILITY, _CONFIDENT_PROBABILITY = 0.25, 0.8


class PatchCNN(Model[PatchCNNSettings]):
    name = "patch-cnn"
    title = "Patch CNN"
    regions = tuple(REGIONS)
    settings = PatchCNNSettings
    presets = PRESETS

    @property
    def classes(self) -> tuple[Tissue, ...]:
        return patches.CLASSES[self.options.classes or 5]

    def adapt_to_label_schemes(self, schemes: Collection[LabelScheme]) -> PatchCNN:
        core_tissues = {Tissue.NECROSIS, Tissue.NON_ENHANCING}
        has_five_classes = all(
            core_tissues <= {tissue for _, tissue in scheme.label_pairs} for scheme in schemes
        )
        classes = self.options.classes or (5 if has_five_classes else 4)
        return PatchCNN(self.options.model_copy(update={"classes": classes}))

    def apply_preprocessing(self, case: PreprocessedCase) -> PreprocessedCase:
        return patches.denoise_case(case) if self.options.denoise else case

    @property
    def class_weights(self) -> Mapping[str, float]:
        # Most brain voxels are normal, so dense segmentation needs more normal samples.
        normal_weight = 1 if self.options.printed else len(self.classes) - 1
        return {tissue.label: 1 if tissue else normal_weight for tissue in self.classes}

    def find_sample_locations(self, case: PreprocessedCase, rng: np.random.Generator) -> np.ndarray:
        return self._sample_patch_centres(case, self.options.printed, _LOCATIONS_PER_CLASS, rng)

    def extract_sample(
        self, case: PreprocessedCase, location: SampleLocation, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.options.printed:
            quantized = PatchExtractor(
                case, location[1:], (1, PATCH_SIZE, PATCH_SIZE)
            ).extract_image()
            return patches.standardize_patches(quantized[0]), np.array(
                location.sample_class, np.uint8
            )
        affine = None if rng is None else draw_affine_matrix(rng, degrees=180, zoom=1.15)
        tile = PatchExtractor(case, location[1:], (1, _TILE_SIZE, _TILE_SIZE), affine)
        centres = slice(patches.MARGIN, -patches.MARGIN, _STRIDE)
        labels = patches.to_class_indices(
            tile.extract_label_map()[0, centres, centres], self.classes
        )
        scans = list(augment_intensity(tile.extract_image(), rng, self.options.augmentation))
        return np.stack(scans, axis=-1)[0], labels

    def build_network(self) -> keras.Model:
        from glioflow.models.patch_cnn.network import build_network

        return build_network(self.options, len(self.classes))

    def compile_network(self, network: keras.Model) -> None:
        from glioflow.models.patch_cnn.network import compile_network

        compile_network(network, self.options)

    def export_onnx(self, network: keras.Model) -> bytes:
        from glioflow.models.onnx_export import to_onnx

        return to_onnx(network, dense=not self.options.printed)

    def predict_scores(self, infer: InferenceFunction, case: PreprocessedCase) -> np.ndarray:
        """Return class probabilities on the first axis, smoothed over neighbouring slices."""
        from scipy.ndimage import correlate1d

        if self.options.printed:
            return self._predict_on_grid(case, lambda batch: compute_softmax(infer(batch)[0]))
        probabilities = np.zeros((len(self.classes), *case.shape), np.float32)
        brain_mask, quantized = case.brain_mask, patches.pad_patch_margin(case.quantized)
        for z in range(case.shape[0]):
            if box := find_bounding_box(brain_mask[z : z + 1]):
                rows, columns = (
                    slice(extent.start, extent.stop + PATCH_SIZE - 1) for extent in box[1:]
                )
                logits = infer(dequantize_z_scores(quantized[z : z + 1, rows, columns]))[0]
                probabilities[:, z, box[1], box[2]] = compute_softmax(
                    np.moveaxis(logits[0], -1, 0).copy(), 0
                )
        return correlate1d(probabilities, np.array([1, 2, 3, 2, 1]) / 9, axis=1)

    @property
    def search_space(self) -> Mapping[str, tuple[float, ...]]:
        # Training oversamples tumour; these thresholds correct for the shifted prior.
        return {
            "wt_chance": (0.5, 0.35, 0.65, 0.8, 0.95),
            "tc_share": (0.5, 0.3, 0.4, 0.6, 0.75),
            "et_chance": (0.5, 0.35, 0.65, 0.8),
            "lesion_share": (0.3, 0.1, 1),
            "core_share": (0.2, 0.05),
        }

    def postprocess_scores(
        self, scores: np.ndarray, case: PreprocessedCase, parameters: PostprocessingParameters
    ) -> np.ndarray:
        class_scores = dict(zip(self.classes, scores, strict=True))
        tumour = scores[1:].sum(0)
        margin = tumour - parameters["wt_chance"]
        whole_tumour = remove_small_components(
            (margin > 0) & case.brain_mask, parameters["lesion_share"], margin
        )
        core_probability = tumour - class_scores[Tissue.OEDEMA]
        core = whole_tumour & (core_probability > parameters["tc_share"] * tumour)
        core = remove_small_components(core, parameters["core_share"])
        label_map = regions_to_label_map(
            whole_tumour, core, class_scores[Tissue.ENHANCING] > parameters["et_chance"]
        )
        if Tissue.NON_ENHANCING in class_scores:
            is_non_enhancing = (label_map == Tissue.NECROSIS) & (
                class_scores[Tissue.NON_ENHANCING] > class_scores[Tissue.NECROSIS]
            )
            label_map[is_non_enhancing] = Tissue.NON_ENHANCING
        return label_map

    def describe_uncertainty(self, scores: np.ndarray, label_map: np.ndarray) -> tuple[str, ...]:
        probabilities = scores[self.classes.index(Tissue.ENHANCING)]
        return describe_uncertain_enhancement(
            label_map, probabilities, _POSSIBLE_PROBABILITY, _CONFIDENT_PROBABILITY
        )

    def compute_heatmap(self, network: keras.Model, case: PreprocessedCase) -> np.ndarray:
        from glioflow.models.gradcam import compute_grad_cam, compute_tumour_score
        from glioflow.models.patch_cnn.network import compute_tumour_logit

        def compute_heatmaps(images: np.ndarray, batch_size: int) -> np.ndarray:
            return compute_grad_cam(
                network, images, lambda x: compute_tumour_score(compute_tumour_logit(x)), batch_size
            )

        if self.options.printed:
            return self._predict_on_grid(
                case, lambda batch: compute_heatmaps(batch, len(batch)).mean((1, 2))[:, None]
            )[0]
        quantized = pad_to_multiples(case.quantized, (1, _STRIDE, _STRIDE))
        # An offset of two voxels puts each patch's centre near the middle of its 4×4 cell.
        coarse = compute_heatmaps(
            dequantize_z_scores(patches.pad_patch_margin(quantized)[::2, 2:, 2:]), 32
        )
        return crop_to_shape(resize_array(coarse, quantized.shape[:3], is_linear=True), case.shape)

    def evaluate_classification(
        self, infer: InferenceFunction, case: PreprocessedCase
    ) -> ClassificationOutput:
        truth, *voxels = self._sample_patch_centres(
            case, True, _EVALUATION_PATCHES_PER_CLASS, np.random.default_rng(0)
        ).T
        quantized = patches.extract_patches(case, *voxels)
        images = (
            patches.standardize_patches(quantized)
            if self.options.printed
            else dequantize_z_scores(quantized)
        )
        logits = infer(np.ascontiguousarray(images))[0].reshape(len(truth), len(self.classes))
        names = tuple(tissue.label for tissue in self.classes)
        return ClassificationOutput(
            "balanced patches, at least half pure", names, truth, compute_softmax(logits)
        )

    def _sample_patch_centres(
        self, case: PreprocessedCase, only_pure: bool, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        assert case.label_map is not None
        labels, brain_mask = patches.to_class_indices(case.label_map, self.classes), case.brain_mask
        class_masks = (
            (labels == class_index) & brain_mask for class_index in range(len(self.classes))
        )
        return sample_voxels(
            map(patches.find_pure_centres, class_masks) if only_pure else class_masks, count, rng
        )

    def _predict_on_grid(
        self, case: PreprocessedCase, predict_batch: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Run `predict_batch` on a coarse grid of patches, and interpolate to every voxel."""
        spacing = self.options.grid
        brain_mask = pad_to_multiples(case.brain_mask, (spacing,) * 3)
        grid_mask = brain_mask[
            spacing // 2 :: spacing, spacing // 2 :: spacing, spacing // 2 :: spacing
        ]
        voxels = np.argwhere(grid_mask) * spacing + spacing // 2
        batches = np.array_split(voxels, len(voxels) // _INFERENCE_BATCH_SIZE + 1)
        predictions = np.vstack(
            [
                predict_batch(patches.standardize_patches(patches.extract_patches(case, *batch.T)))
                for batch in batches
            ]
        )
        coarse = np.zeros((predictions.shape[1], *grid_mask.shape), np.float32)
        coarse[:, grid_mask] = predictions.T
        fine = (resize_array(channel, brain_mask.shape, is_linear=True) for channel in coarse)
        return np.stack([crop_to_shape(channel, case.shape) for channel in fine])
