import numpy as np
import pytest

from glioflow.data.quality.rules import validate_scans
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.normalization import preprocess_case
from tests.support.downloads import get_phantom

CASE = get_phantom()


def load_transformed_case(transform):
    scans = {name: scan.with_voxels(transform(scan.voxels)) for name, scan in CASE.scans.items()}
    return Case.from_scans(CASE.id, scans, CASE.scheme)


@pytest.mark.parametrize(
    "transform",
    [
        lambda scan: ((scan - scan[scan != 0].mean()) / scan[scan != 0].std()).astype("f4"),
        lambda scan: scan - np.int16(500),
        lambda scan: np.where(scan == 0, np.finfo("f4").min, scan).astype("f4"),
        lambda scan: np.where(scan == 0, np.nan, scan),
        lambda scan: np.where(np.arange(scan.shape[2]) == 0, np.nan, scan),
    ],
    ids=["z-scores", "integer offset", "fill value", "NaN", "NaN outside the field of view"],
)
def test_background_value_does_not_change_network_input(transform):
    case = load_transformed_case(transform)
    validate_scans(case)
    actual, expected = (preprocess_case(item)[0].quantized.astype(int) for item in (case, CASE))
    assert np.array_equal(actual == 0, expected == 0)
    assert np.abs(actual - expected).max() <= 1


@pytest.mark.parametrize(("background", "width"), [(0, 1), (np.nan, 6)])
def test_nan_inside_brain_is_rejected(background, width):
    def add_hole(scan):
        voxels = np.where(scan == 0, background, scan).astype("f4")
        voxels[12 : 12 + width, 14 : 14 + width, 10 : 10 + width] = np.nan
        return voxels

    with pytest.raises(InputError, match=f"the T1 scan has {width**3} voxels that are NaN"):
        validate_scans(load_transformed_case(add_hole))
