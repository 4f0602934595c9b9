import numpy as np
import pytest
from hypothesis import given

from glioflow.imaging.case import MODALITIES
from glioflow.imaging.normalization import PreprocessedCase
from glioflow.models.base import SampleLocation
from glioflow.models.transforms.spatial import crop_to_shape
from glioflow.models.unet.cascade import COARSE_MARKER
from glioflow.models.unet.model import UNet
from glioflow.models.unet.settings import UNASSESSED_ET_OFFSET
from tests.support.small_models import (
    create_small_model,
    preprocess_phantom,
    random_generators,
)


@given(random_generators)
def test_unet_input_does_not_depend_on_the_other_hemisphere(rng):
    case, model = preprocess_phantom(0), create_small_model("unet", coarse_fraction=0)
    changed, half = case.quantized.copy(), case.shape[2] // 2
    changed[:, :, half:] = rng.integers(1, 256, changed[:, :, half:].shape)
    original_input, changed_input = (
        record_inputs(model, PreprocessedCase(quantized))[0][0, :, :, :half]
        for quantized in (case.quantized, changed)
    )
    assert np.array_equal(original_input, changed_input)


def record_inputs(model, case):
    inputs = []
    model.predict_scores(lambda image: inputs.append(image) or [image[..., :3]], case)
    return inputs


@given(random_generators)
def test_unet_input_matches_between_training_and_inference(rng):
    quantized = rng.integers(0, 256, preprocess_phantom(0).quantized.shape, np.uint8)
    model = create_small_model("unet", coarse_fraction=0)
    case = PreprocessedCase(quantized, preprocess_phantom(0).label_map)
    centre = [rng.integers(8, length - 8) for length in case.shape]
    inputs = record_inputs(model, case.without_labels())
    patch = tuple(slice(index - 8, index + 8) for index in centre)
    assert np.array_equal(
        model.extract_sample(case, SampleLocation(0, *centre), None)[0], inputs[0][0][patch]
    )


def test_released_settings_select_the_mirrored_input_and_require_every_modality():
    case, model = preprocess_phantom(0), UNet.from_stored_options({"widths": (8, 16), "box": 16})
    (image,) = record_inputs(model, case.without_labels())
    voxels = crop_to_shape(image[0], case.shape)
    assert voxels[..., -1].std() > 1
    assert np.array_equal(voxels[..., 0], voxels[:, :, ::-1, -1])
    assert model.required_modalities == MODALITIES


def test_training_samples_mark_their_scale_and_unassessed_enhancement():
    case, model = preprocess_phantom(0), create_small_model("unet", modality_dropout=0.5)
    rng, location = np.random.default_rng(0), SampleLocation(0, *np.array(case.shape) // 2)
    samples = [model.extract_sample(case, location, rng) for _ in range(300)]
    markers = np.array([image[0, 0, 0, 0] for image, _ in samples])
    assert set(markers) == {0, COARSE_MARKER}
    assert np.mean(markers > 0) == pytest.approx(model.options.coarse_fraction, abs=0.07)
    is_present = np.array([image[..., 1:].any((0, 1, 2)) for image, _ in samples])
    assert np.mean(~is_present.all(1)) == pytest.approx(0.5, abs=0.08)
    assert not is_present.all(0).any()
    assert is_present[:, 2:].any(1).all()
    is_unassessed = [target.min() >= UNASSESSED_ET_OFFSET for _, target in samples]
    assert np.array_equal(is_unassessed, ~is_present[:, MODALITIES.index("t1ce")])


@pytest.mark.parametrize(("offset", "expected"), [(0, False), (UNASSESSED_ET_OFFSET, True)])
def test_loss_ignores_enhancement_only_without_t1ce(offset, expected):
    model, rng = create_small_model("unet"), np.random.default_rng(0)
    model.compile_network(network := model.build_network())
    target = rng.integers(0, 5, (2, 4, 4, 4)).astype(np.float32) + offset
    logits = rng.normal(size=(2, 4, 4, 4, 3)).astype(np.float32)
    loss = network.loss(target, logits)[0]
    assert np.isclose(network.loss(target, logits + np.float32([0, 0, 3]))[0], loss) == expected
    assert not np.isclose(network.loss(target, logits + np.float32([0, 3, 0]))[0], loss)
