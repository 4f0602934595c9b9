import shutil

import pytest

from glioflow.data.discovery.search import discover_cases, load_case
from glioflow.errors import InputError
from tests.support.downloads import (
    SUFFIXES_2021,
    SUFFIXES_2023,
    is_equal_to_phantom,
    make_arrays,
    save_image,
    write_case_files,
)


@pytest.mark.parametrize("extension", [".nii", ".NII.GZ", ".Mha"])
def test_discover_reads_flat_directory_in_any_case_and_format(tmp_path, extension):
    write_case_files(
        tmp_path,
        make_arrays(0),
        [suffix.upper() for suffix in SUFFIXES_2021],
        "BRATS2021_00001",
        extension,
    )
    write_case_files(
        tmp_path, make_arrays(1, (1, 2, 3)), SUFFIXES_2023, "brats-gli-00002-000", extension
    )
    second, first = reversed(discover_cases(tmp_path))
    assert is_equal_to_phantom(first.load_case(), 0)
    assert is_equal_to_phantom(second.load_case(), 1)


def test_load_case_reads_files_in_wrapper_directories(tmp_path):
    for path in write_case_files(tmp_path / "case", extension=".nii"):
        moved_file = path.rename(tmp_path / "loose")
        path.mkdir()
        moved_file.rename(path / "00000057_brain.nii")
    assert is_equal_to_phantom(load_case(tmp_path))


def test_load_case_accepts_misnamed_brats2020_mask(tmp_path):
    directory = tmp_path / "BraTS20_Training_355"
    write_case_files(directory, make_arrays()[:4], extension=".nii")
    save_image(make_arrays()[4], directory / "W39_1998.09.19_Segm.nii")
    assert is_equal_to_phantom(load_case(tmp_path))


@pytest.mark.parametrize("name", ["unet_seg.nii.gz", "segmentation.nii.gz"])
def test_load_case_rejects_ambiguous_mask(tmp_path, name):
    write_case_files(tmp_path / "case", make_arrays()[:4])
    save_image(make_arrays()[4], tmp_path / "case" / name)
    with pytest.raises(InputError, match=r"may be its mask or a prediction.*case_seg"):
        load_case(tmp_path)
    assert discover_cases(tmp_path)[0].load_case(labelled=False).truth is None


@pytest.mark.parametrize("labelled", [True, False])
def test_discover_ignores_unrelated_files(tmp_path, labelled):
    directory = tmp_path / "case"
    write_case_files(directory, make_arrays()[: 4 + labelled])
    expected = discover_cases(tmp_path)
    images = ["case", "case_pred", "case_pred_seg", "prediction_seg", "case_mask", "brain_seg"]
    images += ["case_t1_brainmask", "case_brainmask_t1", "._case_flair", "../predictions/case_seg"]
    images += ["../__MACOSX/case/case_t1", "../out/case/case_seg"]
    for name in [
        "LICENSE.txt",
        ".DS_Store",
        "survival.csv",
        *(f"{stem}.nii.gz" for stem in images),
    ]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"\xff\x00not a scan")
    (directory / "loop").symlink_to(tmp_path)
    assert discover_cases(tmp_path) == expected


def test_missing_modality_error_names_expected_file(tmp_path):
    directory = tmp_path / "HGG" / "Brats18_2013_2_1"
    write_case_files(directory)[3].unlink()
    for scan in write_case_files(tmp_path / "BraTS-GLI-00001-000", suffixes=SUFFIXES_2023)[:4]:
        scan.unlink()
    without_scans, without_flair = discover_cases(tmp_path)
    assert "no T1, T1ce, T2 or FLAIR scan" in without_scans.problems[0]
    with pytest.raises(InputError) as raised:
        without_flair.load_case(labelled=False)
    assert str(raised.value) == (
        f"Brats18_2013_2_1: no FLAIR scan. Found t1, t1ce, t2 and seg in {directory}.\n"
        "Add Brats18_2013_2_1_flair.nii.gz, or pass the source with --allow-missing."
    )


@pytest.mark.parametrize(("index", "expected_error"), [(3, "2 FLAIR scans"), (4, "2 masks")])
def test_load_case_rejects_duplicate_files_for_one_role(tmp_path, index, expected_error):
    path = write_case_files(tmp_path / "case")[index]
    shutil.copy(path, path.with_suffix(""))
    with pytest.raises(InputError, match=expected_error):
        load_case(tmp_path)
