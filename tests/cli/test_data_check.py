import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.discovery.search import discover_cases
from glioflow.data.quality.dataset_check import check_dataset
from glioflow.errors import InputError
from tests.support.downloads import (
    LPS_AFFINE,
    SUFFIXES_2023,
    get_phantom,
    make_arrays,
    save_image,
    write_case_files,
)


def run_check(*arguments):
    result = CliRunner().invoke(app, ["data", "check", *map(str, arguments), "--json"])
    return result.exit_code, {case["id"]: case for case in json.loads(result.stdout)["cases"]}


def test_valid_cases_pass_with_or_without_mask(tmp_path):
    write_case_files(tmp_path / "labelled")
    write_case_files(tmp_path / "unlabelled", make_arrays(1)[:4])
    t1, *others = make_arrays(2)
    sheared = LPS_AFFINE + np.eye(4, k=1) * 0.002
    write_case_files(tmp_path / "odd", [t1 - 400.5 * (t1 != 0), *others], affine=sheared)
    code, cases = run_check(tmp_path)
    assert code == 0
    assert [(case["ok"], case["problems"]) for case in cases.values()] == [(True, [])] * 3
    assert cases["labelled"]["volumes_ml"] == get_phantom().truth.volumes_ml()
    assert (cases["unlabelled"]["volumes_ml"], cases["unlabelled"]["labelled"]) == (None, False)


def test_each_faulty_case_of_an_archive_is_reported_and_the_rest_pass(tmp_path):
    root = tmp_path / "download"
    write_case_files(root / "sound")
    write_case_files(root / "page")[0].write_text("<!DOCTYPE html>")
    write_case_files(root / "pointer")[1].write_text("version https://git-lfs.github.com/spec/v1")
    cut = write_case_files(root / "cut")[2]
    cut.write_bytes(cut.read_bytes()[:5000])
    write_case_files(root / "lacking")[3].unlink()
    write_case_files(root / "labels", make_arrays(0, (1, 2, 3)))
    save_image(make_arrays()[4], write_case_files(root / "shifted")[4], LPS_AFFINE + np.eye(4, k=3))
    t1, t1ce, t2, flair, mask = make_arrays(1)
    write_case_files(root / "swapped", [t2, t1ce, t1, flair, mask])
    code, cases = run_check(shutil.make_archive(root, "zip", root))
    assert code == 1
    assert cases.pop("sound")["ok"]
    causes = {
        "page": "download.zip/page/page_t1.nii.gz is a web page",
        "pointer": "Git LFS",
        "cut": "truncated",
        "lacking": "no FLAIR scan",
        "labels": "contains the label 3",
        "shifted": "different grids",
        "swapped": "look swapped",
    }
    assert cases.keys() == causes.keys()
    for id, cause in causes.items():
        assert not cases[id]["ok"]
        assert cause in cases[id]["problems"][0]


def test_a_renamed_copy_fails_and_a_time_point_passes_as_the_same_patient(tmp_path):
    write_case_files(tmp_path / "BraTS-GLI-00001-000", make_arrays(0, (1, 2, 3)), SUFFIXES_2023)
    write_case_files(tmp_path / "BraTS-GLI-00001-001", make_arrays(1, (1, 2, 3)), SUFFIXES_2023)
    write_case_files(tmp_path / "renamed", [scan * 0.5 for scan in make_arrays(0)[:4]])
    _, cases = run_check(tmp_path)
    assert [case["ok"] for case in cases.values()] == [True, True, False]
    assert {case["patient"] for case in cases.values()} == {"BraTS-GLI-00001"}
    assert "the same scans as BraTS-GLI-00001-000" in cases["renamed"]["problems"][0]


def test_standalone_masks_are_read_and_unknown_files_are_not(tmp_path):
    mask = save_image(make_arrays(0, (2, 1, 3))[4], tmp_path / "BRATS_001.nii.gz")
    for source in (tmp_path, mask):
        assert run_check(source)[1]["BRATS_001"]["volumes_ml"] == get_phantom().truth.volumes_ml()
    save_image(make_arrays()[0], tmp_path / "scan1.nii.gz")
    with pytest.raises(InputError, match="contains no cases"):
        check_dataset(tmp_path)


def test_the_command_prints_a_table_and_each_problem(tmp_path):
    write_case_files(tmp_path / "BraTS-PED-00001-000", make_arrays(0, (2, 4, 1)), SUFFIXES_2023)
    command = [sys.executable, "-c", "from glioflow.cli import main; main()", "data", "check"]
    completed = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert completed.returncode == 1
    assert "FAILED" in completed.stdout
    assert "Pass --edition" in completed.stdout
    assert run_check(tmp_path, "--edition", "paediatric2024")[0] == 0


def test_unused_files_are_all_in_json_and_bounded_in_text(tmp_path):
    write_case_files(tmp_path / "case")
    paths = [tmp_path / f"series{index:03}.nii.gz" for index in range(100)]
    paths += [tmp_path / "case/case_pred.nii.gz", tmp_path / "other_t1.mgz"]
    for path in paths:
        path.touch()
    arguments = ["data", "check", str(tmp_path)]
    unused_files = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)[
        "unused_files"
    ]
    assert {file["path"] for file in unused_files} == set(map(str, paths))
    output = CliRunner().invoke(app, arguments).stdout
    assert [path for path in paths if str(path) in output] == paths[:20] + paths[-2:]
    assert "and 80 more" in output


def count_region_volumes(path, core, enhancing, whole_tumour=(1, 2, 3, 4)):
    if path.suffix == ".mha":
        values = sitk.GetArrayFromImage(sitk.ReadImage(path))
    else:
        values = np.asarray(nibabel.load(path).dataobj)
    values = values[values != 0]
    regions = {"wt": whole_tumour, "tc": core, "et": enhancing}
    return pytest.approx({name: np.isin(values, v).sum() / 1000 for name, v in regions.items()})


def test_real_editions_pass_with_the_volumes_of_a_direct_count(shared_directory):
    originals = shared_directory / "data" / "originals"
    code, cases = run_check(originals)
    assert (code, len(cases)) == (0, 4)
    for files in discover_cases(originals):
        enhancing = 3 if "-" in files.id else 4
        assert cases[files.id]["volumes_ml"] == count_region_volumes(
            files.mask, (1, 3, 4), enhancing
        )
    code, masks = run_check(originals / "labels-only")
    assert (code, len(masks)) == (0, 3)
    assert masks.pop("BRATS_001")["volumes_ml"] == cases["brats_2013_pat0001_1"]["volumes_ml"]
    for id, mask in masks.items():
        path = originals / "labels-only" / f"{id}-seg.nii.gz"
        assert mask["volumes_ml"] == count_region_volumes(path, (1, 3), 3, whole_tumour=(1, 2, 3))
