import pytest

from glioflow.data.discovery.masks import find_masks
from glioflow.errors import InputError
from tests.support.downloads import get_phantom, make_arrays, save_image, write_case_files


def has_phantom_volumes(mask_file):
    return mask_file.load_mask().volumes_ml() == get_phantom().truth.volumes_ml()


@pytest.mark.parametrize(
    ("name", "label_values", "case_id"),
    [
        ("BRATS_001.nii.gz", (2, 1, 3), "BRATS_001"),
        ("BraTS-GLI-00001-100-seg.nii.gz", (1, 2, 3), "BraTS-GLI-00001-100"),
        ("BraTS-SSA-00001-000.nii", (1, 2, 3), "BraTS-SSA-00001-000"),
        ("BraTS-SSA-00001-000_seg.nii", (1, 2, 4), "BraTS-SSA-00001-000"),
        ("pat/VSD.Brain_3more.XX.O.OT.5/VSD.Brain_3more.XX.O.OT.5.mha", (3, 2, 4), "pat"),
    ],
)
def test_standalone_mask_scheme_is_inferred_from_name(tmp_path, name, label_values, case_id):
    path = save_image(make_arrays(0, label_values)[4], tmp_path / name)
    assert find_masks(path) == find_masks(tmp_path)
    assert has_phantom_volumes(find_masks(path)[case_id])


def test_scheme_precedence_is_header_then_option_then_name(tmp_path):
    get_phantom().truth.save(tmp_path / "recorded.nii.gz", "paediatric2024")
    save_image(make_arrays(0, (2, 1, 3))[4], tmp_path / "BraTS-GLI-00001-000.nii.gz")
    masks = find_masks(tmp_path, "decathlon")
    assert [has_phantom_volumes(mask) for mask in masks.values()] == [True, True]


def test_unknown_scheme_error_names_option(tmp_path):
    save_image(make_arrays()[4], tmp_path / "case.nii.gz")
    with pytest.raises(InputError, match="Pass --truth-labels"):
        find_masks(tmp_path, option="--truth-labels")["case"].load_mask()


def test_find_masks_prefers_ground_truth_to_predictions(tmp_path):
    *_, truth = write_case_files(tmp_path / "case")
    prediction = save_image(make_arrays(1)[4], tmp_path / "case.nii.gz")
    assert find_masks(tmp_path)["case"].path == truth
    truth.unlink()
    assert {case_id: mask.path for case_id, mask in find_masks(tmp_path).items()} == {
        "case": prediction
    }
    prediction.unlink()
    with pytest.raises(InputError, match="contains no masks"):
        find_masks(tmp_path)
