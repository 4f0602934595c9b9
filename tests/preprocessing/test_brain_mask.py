import numpy as np
import pytest

from glioflow.imaging.grid import Grid
from glioflow.imaging.volume import Volume
from glioflow.preprocessing import brain_mask
from glioflow.preprocessing.errors import PreprocessingError

GRID = Grid((64, 64, 64), np.diag([4.0, 4, 4, 1]))
NOISE = Volume(np.random.default_rng(0).uniform(1, 2, GRID.shape).astype(np.float32), GRID)


def make_ellipsoid(radii_mm, centre_mm=(128, 128, 128)):
    offsets = np.moveaxis(np.indices(GRID.shape), 0, -1) * 4 - centre_mm
    return Volume(np.linalg.norm(offsets / radii_mm, axis=-1) < 1, GRID)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (make_ellipsoid((4, 4, 4)), "found no brain in T1"),
        (make_ellipsoid((40, 50, 40)), r"it has 33\d ml"),
        (make_ellipsoid((90, 100, 90)), r"it has 3,\d+ ml"),
        (make_ellipsoid((120, 120, 16)), "sphericity"),
        (make_ellipsoid((70, 85, 65), (128, 128, 25)), "field of view cuts through"),
    ],
)
def test_an_implausible_mask_fails_the_case(mask, message, monkeypatch):
    monkeypatch.setattr(brain_mask, "extract_brain", lambda scan: mask)

    with pytest.raises(PreprocessingError, match=f"case-1: .*{message}"):
        brain_mask.find_brain("case-1", NOISE, "t1")


def test_the_network_finds_no_plausible_brain_in_noise():
    with pytest.raises(PreprocessingError, match="shows the whole head"):
        brain_mask.find_brain("case-1", NOISE, "t1")


@pytest.mark.parametrize(("brain_scale", "is_stripped"), [(0.97, True), (0.8, False)])
def test_a_zero_background_alone_does_not_mean_stripped(brain_scale, is_stripped, monkeypatch):
    radii_mm = np.array([70, 90, 70])
    foreground, extracted = make_ellipsoid(radii_mm), make_ellipsoid(radii_mm * brain_scale)
    monkeypatch.setattr(brain_mask, "extract_brain", lambda scan: extracted)
    scan = NOISE.with_voxels(NOISE.voxels * foreground.voxels)

    brain, was_stripped = brain_mask.find_brain("case-1", scan, "t1")

    assert was_stripped == is_stripped
    assert np.array_equal(brain.mask.voxels, (foreground if is_stripped else extracted).voxels)
