from dataclasses import replace

import numpy as np
import pytest

from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.phantoms import make_phantom

PHANTOM = make_phantom(0, shape=(32, 36, 28))


def test_case_accepts_rounding_error_but_rejects_shifted_grid():
    def make_shifted_case(mm):
        scan = PHANTOM.scans["t2"]
        affine = scan.grid.affine.copy()
        affine[0, 3] += mm
        scans = PHANTOM.scans | {"t2": replace(scan, grid=Grid(scan.grid.shape, affine))}
        return Case.from_scans("shifted", scans, PHANTOM.scheme)

    assert make_shifted_case(0.001).scans["t2"].grid is PHANTOM.grid
    with pytest.raises(InputError, match="different grids"):
        make_shifted_case(0.5)


@pytest.mark.parametrize(("missing", "reference"), [(("t2",), "flair"), (("t1", "flair"), "t1ce")])
def test_missing_modality_needs_permission_and_becomes_a_zero_channel(missing, reference):
    scans = {name: scan for name, scan in PHANTOM.scans.items() if name not in missing}
    with pytest.raises(InputError, match="--allow-missing"):
        Case.from_scans("partial", scans, PHANTOM.scheme)

    case = Case.from_scans("partial", scans, PHANTOM.scheme, PHANTOM.truth, allow_missing=True)
    preprocessed, complete = preprocess_case(case)[0], preprocess_case(PHANTOM)[0]

    assert case.missing_modalities == preprocessed.missing_modalities == missing
    assert case.reference is case.scans[reference]
    assert complete.missing_modalities == ()
    for name in scans:
        np.testing.assert_array_equal(preprocessed.get_z_scores(name), complete.get_z_scores(name))


def test_case_without_any_scan_is_rejected():
    with pytest.raises(InputError, match="no scan"):
        Case.from_scans("empty", {}, PHANTOM.scheme, allow_missing=True)
