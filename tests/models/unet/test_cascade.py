import numpy as np
from hypothesis import given

from glioflow.imaging.normalization import QUANTIZED_MEAN, PreprocessedCase
from glioflow.models.unet.cascade import COARSE_MARKER, find_candidate_boxes, predict_cascade
from tests.support.small_models import random_generators


def create_case(lesions):
    """A case whose scans are 1 SD above the mean in `lesions`, and 1 SD below it elsewhere."""
    scan = np.where(lesions, QUANTIZED_MEAN + 16, QUANTIZED_MEAN - 16).astype(np.uint8)
    return PreprocessedCase(np.repeat(scan[..., None], 4, -1))


def threshold_scans(image):
    """A voxelwise network whose fine pass outweighs its coarse pass."""
    return [image[..., 1:4] * np.float32(1 if image[..., 0].any() else 3)]


@given(random_generators)
def test_cascade_finds_every_lesion_voxel_for_voxel(rng):
    lesions = np.zeros(rng.integers(20, 60, 3), bool)
    for _ in range(rng.integers(5)):
        corner = rng.integers(0, np.array(lesions.shape) - 4)
        lesions[tuple(slice(start, start + rng.integers(4, 14)) for start in corner)] = True
    logits = predict_cascade(threshold_scans, create_case(lesions), 8)
    assert np.array_equal(logits > 0, np.broadcast_to(lesions, logits.shape))


@given(random_generators)
def test_cascade_averages_the_passes_at_the_same_positions(rng):
    shape = rng.integers(9, 30, 3)
    ramp = np.tensordot([1, 0, 2], np.indices(shape), 1)
    quantized = np.repeat((QUANTIZED_MEAN + ramp).astype(np.uint8)[..., None], 4, -1)
    logits = predict_cascade(threshold_scans, PreprocessedCase(quantized), 8)
    # The last voxel of an even axis has no coarse voxel beyond it.
    np.testing.assert_allclose(logits[0, :-1, :, :-1], 2 * ramp[:-1, :, :-1])


def test_cascade_runs_the_fine_pass_only_around_the_lesion():
    lesions, inputs = np.zeros((80, 80, 80), bool), []
    lesions[10:20, 30:40, 60:70] = True
    predict_cascade(
        lambda image: inputs.append(image) or threshold_scans(image), create_case(lesions), 8
    )
    coarse, *fine = inputs
    assert coarse.shape == (1, 40, 40, 40, 5)
    assert (coarse[..., 0] == COARSE_MARKER).all()
    assert fine
    assert all(max(image.shape) <= 32 and not image[..., 0].any() for image in fine)


@given(random_generators)
def test_candidate_boxes_are_disjoint(rng):
    candidates, coverage = np.zeros((40, 40, 40), bool), np.zeros((80, 79, 80), int)
    for corner in rng.integers(0, 38, (rng.integers(1, 60), 3)):
        candidates[tuple(slice(start, start + 2) for start in corner)] = True
    for box in find_candidate_boxes(candidates, coverage.shape, 8):
        coverage[box] += 1
    assert coverage.max() == 1
    assert coverage[::2, ::2, ::2][candidates].all()
