"""The default model: a compact 3D U-Net that finds lesions at 2 mm and segments them at 1 mm."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.labels import REGIONS, compute_region_mask
from glioflow.imaging.normalization import (
    QUANTIZED_STEPS_PER_SD,
    PreprocessedCase,
    resize_array,
)
from glioflow.models.activations import compute_sigmoid
from glioflow.models.base import (
    ClassificationOutput,
    InferenceFunction,
    Model,
    PostprocessingParameters,
    SampleLocation,
)
from glioflow.models.postprocessing import (
    describe_uncertain_enhancement,
    regions_to_label_map,
    remove_small_components,
    remove_specks,
)
from glioflow.models.transforms.intensity import (
    augment_intensity,
    blend_contralateral,
    drop_modalities,
)
from glioflow.models.transforms.sampling import find_hard_negatives, sample_voxels
from glioflow.models.transforms.spatial import PatchExtractor, crop_to_shape, draw_affine_matrix
from glioflow.models.unet.cascade import (
    COARSE_MARKER,
    COARSE_SPACING_MM,
    create_input,
    predict_cascade,
    predict_logits,
    to_signed,
)
from glioflow.models.unet.settings import (
    CAPACITY_TIERS,
    PRESETS,
    UNASSESSED_ET_OFFSET,
    UNetSettings,
)

if TYPE_CHECKING:
    import keras

_LOCATIONS_PER_CLASS = 400
_EVALUATION_VOXELS_PER_CLASS = 2000
# Most missed tumours are small, so samples are scaled down more often than up.
_DOWNSCALE_FACTOR = 1.1
_BLEND_PROBABILITY = 0.3
_POSSIBLE_LOGIT, _CONFIDENT_LOGIT = -2, 3
_MIRROR = np.array([1, 1, -1])


class UNet(Model[UNetSettings]):
    name = "unet"
    title = "3D U-Net"
    regions = tuple(REGIONS)
    settings = UNetSettings
    presets = PRESETS
    capacity_tiers = CAPACITY_TIERS

    @classmethod
    def from_stored_options(cls, options: Mapping[str, Any]) -> Model[Any]:
        if "coarse_fraction" in options:
            return cls.from_options(options)
        return MirroredInputUNet.from_options(
            {**options, "coarse_fraction": 0, "modality_dropout": 0}
        )

    @property
    def required_modalities(self) -> tuple[str, ...]:
        return () if self.options.modality_dropout else MODALITIES

    @property
    def class_weights(self) -> Mapping[str, float]:
        return {"brain": 0.2, "tumour": 0.3, "core": 0.35, "lookalike": 0.15}

    def find_sample_locations(self, case: PreprocessedCase, rng: np.random.Generator) -> np.ndarray:
        assert case.label_map is not None
        tumour, core = (compute_region_mask(case.label_map, region) for region in ("wt", "tc"))
        return sample_voxels(
            (case.brain_mask, tumour, core, find_hard_negatives(case, tumour)),
            _LOCATIONS_PER_CLASS,
            rng,
        )

    def extract_sample(
        self, case: PreprocessedCase, location: SampleLocation, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        patch_shape, strength = (self.options.box,) * 3, self.options.augmentation
        centre, affine, is_coarse = np.array(location[1:], float), np.eye(3), False
        spacing_mm = 1
        if rng is not None:
            if is_coarse := rng.random() < self.options.coarse_fraction:
                spacing_mm = COARSE_SPACING_MM
            centre += rng.uniform(-patch_shape[0] / 4, patch_shape[0] / 4, 3) * spacing_mm
            affine = draw_affine_matrix(rng, degrees=180, zoom=1.3) * _DOWNSCALE_FACTOR * spacing_mm
        source = PatchExtractor(case, centre, patch_shape, affine)
        quantized, target = source.extract_image(), source.extract_label_map()
        if rng is not None and rng.random() < _BLEND_PROBABILITY * strength:
            mirrored_centre = centre * _MIRROR + (0, 0, case.shape[2] - 1)
            mirrored = PatchExtractor(case, mirrored_centre, patch_shape, affine * _MIRROR[:, None])
            # Exclude contralateral tumour, which would be blended in and labelled as normal tissue.
            is_healthy = mirrored.extract_label_map() == 0
            healthy = mirrored.extract_image().view(np.uint32) * is_healthy[..., None]
            quantized = blend_contralateral(quantized, healthy.view(np.uint8), rng)
        if rng is not None:
            drop_modalities(quantized, rng, self.options.modality_dropout)
        image = np.empty((*patch_shape, 1 + quantized.shape[-1]), np.int8)
        image[..., 0] = COARSE_MARKER * is_coarse
        for channel, scan in enumerate(augment_intensity(quantized, rng, strength, spacing_mm), 1):
            scan *= QUANTIZED_STEPS_PER_SD
            image[..., channel] = np.rint(scan, out=scan).clip(-128, 127, out=scan).astype(np.int8)
        if not quantized[..., MODALITIES.index("t1ce")].any():
            target += UNASSESSED_ET_OFFSET
        return image, target

    def build_network(self) -> keras.Model:
        from glioflow.models.unet.network import build_network

        return build_network(self.options.widths)

    def compile_network(self, network: keras.Model) -> None:
        from glioflow.models.unet.network import compile_network

        compile_network(network, self.options)

    def export_onnx(self, network: keras.Model) -> bytes:
        from glioflow.models.onnx_export import to_onnx

        return to_onnx(network, channels_last=True)

    def predict_scores(self, infer: InferenceFunction, case: PreprocessedCase) -> np.ndarray:
        if self.options.coarse_fraction:
            return predict_cascade(infer, case, self.options.stride)
        return predict_logits(infer, case.quantized, self.options.stride, self._get_marker(case))

    @property
    def inference_bytes_per_voxel(self) -> int:
        # The cascade holds two more sets of logits for a box, at worst the entire brain.
        return 30 + 5 * self.options.widths[0] // 4 + 24 * bool(self.options.coarse_fraction)

    @property
    def search_space(self) -> Mapping[str, tuple[float, ...]]:
        return {
            "wt_logit": (-1, 0, -2, 1),
            "tc_logit": (0, -1, -2, 1),
            "et_logit": (-1, 0, -2, 1),
            "lesion_share": (0.02, 0.1, 0.3),
            "min_component_mm3": (100, 30, 250),
        }

    def postprocess_scores(
        self, scores: np.ndarray, case: PreprocessedCase, parameters: PostprocessingParameters
    ) -> np.ndarray:
        label_map = np.zeros(case.shape, np.uint8)
        candidates = (scores[0] > parameters["wt_logit"]) & case.brain_mask
        if not (box := find_bounding_box(candidates)):
            return label_map
        whole_logits, core_logits, enhancing_logits = (logits[box] for logits in scores)
        tumour = remove_small_components(
            candidates[box], parameters["lesion_share"], whole_logits - parameters["wt_logit"]
        )
        # Bundles of glioflow 0.1.0 have no such parameter.
        min_volume_mm3 = parameters.get("min_component_mm3", 0)
        core = remove_specks(tumour & (core_logits > parameters["tc_logit"]), min_volume_mm3)
        enhancing = remove_specks(
            core & (enhancing_logits > parameters["et_logit"]), min_volume_mm3
        )
        label_map[box] = regions_to_label_map(tumour, core, enhancing)
        return label_map

    def describe_uncertainty(self, scores: np.ndarray, label_map: np.ndarray) -> tuple[str, ...]:
        return describe_uncertain_enhancement(
            label_map, scores[-1], _POSSIBLE_LOGIT, _CONFIDENT_LOGIT
        )

    def compute_heatmap(self, network: keras.Model, case: PreprocessedCase) -> np.ndarray:
        from glioflow.models.gradcam import compute_grad_cam, compute_tumour_score

        image = create_input(case.quantized, self.options.stride, self._get_marker(case))
        heatmap = compute_grad_cam(
            network, image, lambda logits: compute_tumour_score(logits[..., 0])
        )[0]
        return crop_to_shape(resize_array(heatmap, image.shape[1:4], is_linear=True), case.shape)

    def evaluate_classification(
        self, infer: InferenceFunction, case: PreprocessedCase
    ) -> ClassificationOutput:
        assert case.label_map is not None
        rng, tumour = np.random.default_rng(0), compute_region_mask(case.label_map, "wt")
        truth, *voxels = sample_voxels(
            (case.brain_mask & ~tumour, tumour), _EVALUATION_VOXELS_PER_CLASS, rng
        ).T
        probabilities = compute_sigmoid(
            self.predict_scores(infer, case.without_labels())[(0, *voxels)]
        )
        scores = np.column_stack([1 - probabilities, probabilities])
        return ClassificationOutput("balanced brain voxels", ("normal", "tumour"), truth, scores)

    def _get_marker(self, case: PreprocessedCase) -> np.ndarray | int:
        """Return the first input channel for a pass over all of `case` at 1 mm."""
        return 0


class MirroredInputUNet(UNet):
    """The U-Net of bundles from glioflow 0.1.0, whose first input channel is mirrored FLAIR."""

    @property
    def search_space(self) -> Mapping[str, tuple[float, ...]]:
        return {key: v for key, v in super().search_space.items() if key != "min_component_mm3"}

    def _get_marker(self, case: PreprocessedCase) -> np.ndarray:
        return to_signed(case.quantized[:, :, ::-1, MODALITIES.index("flair")])
