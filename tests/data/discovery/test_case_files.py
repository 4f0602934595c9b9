import nrrd
import numpy as np

from glioflow.data.discovery.search import load_case
from glioflow.imaging.grid import find_bounding_box
from tests.support.downloads import (
    LPS_AFFINE,
    is_equal_to_phantom,
    make_arrays,
    save_image,
    write_case_files,
)


def test_load_case_accepts_float_masks_negative_values_and_rounded_affines(tmp_path):
    *scans, mask = make_arrays()
    t1, *_, seg = write_case_files(tmp_path / "case")
    save_image(mask.astype(np.float32), seg, LPS_AFFINE + np.diag([1e-5, 0, 1e-5, 0]))
    assert is_equal_to_phantom(load_case(tmp_path))
    save_image(scans[0] - 400 * (scans[0] != 0).astype(np.int16), t1)
    assert load_case(tmp_path).scans["t1"].voxels.min() < 0


def test_load_case_accepts_mixed_ras_and_lps_files(tmp_path):
    t1, *_, seg = write_case_files(tmp_path / "case")
    ras = np.eye(4)
    ras[:2, 3] = (-31, -35)
    save_image(make_arrays()[0][::-1, ::-1], t1, ras)
    save_image(make_arrays()[4][::-1, ::-1], seg, ras)
    assert is_equal_to_phantom(load_case(tmp_path))


def test_load_case_pads_cropped_slicer_mask_and_reads_segment_names(tmp_path):
    *scans, mask = make_arrays(0, (3, 1, 2))
    write_case_files(tmp_path / "BraTS-GLI-00001-000", scans, ("-t1n", "-t1c", "-t2w", "-t2f"))
    box = find_bounding_box(mask)
    header = {"space": "LPS", "space directions": np.eye(3)}
    header["space origin"] = [axis.start for axis in box]
    for index, name in enumerate(("Edema", "Enhancing tumor", "Necrosis")):
        fields = {"ID": f"Segment_{index}", "Name": name, "LabelValue": index + 1}
        header |= {f"Segment{index}_{key}": value for key, value in fields.items()}
    nrrd.write(
        str(tmp_path / "BraTS-GLI-00001-000/BraTS-GLI-00001-000.seg.nrrd"), mask[box], header
    )
    assert is_equal_to_phantom(load_case(tmp_path))
