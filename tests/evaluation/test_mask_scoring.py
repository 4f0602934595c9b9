import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from glioflow.cli.score import app
from glioflow.errors import InputError
from glioflow.evaluation.mask_scoring import score_masks
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.mask import Mask
from glioflow.imaging.phantoms import make_phantom, write_case
from tests.support.downloads import LPS_AFFINE, make_arrays, save_image, write_case_files

CASES = [make_phantom(number, shape=(24, 28, 20)) for number in range(3)]
EMPTY_MASK = Mask(CASES[0].reference.with_voxels(CASES[0].truth.label_map * 0), CASES[0].scheme)


@pytest.fixture
def directories(tmp_path):
    """Prediction and truth directories in different schemes: one empty, two perfect masks."""
    for case, mask in zip(CASES, [EMPTY_MASK, CASES[1].truth, CASES[2].truth], strict=True):
        write_case(case, tmp_path / "truth")
        mask.save(tmp_path / "predicted" / f"{case.id}.nii.gz", "decathlon")
    return tmp_path / "predicted", tmp_path / "truth"


def test_score_command_prints_json_for_two_directories(directories):
    command = [sys.executable, "-m", "glioflow", "score", *directories, "--json"]
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [case["id"] for case in output["cases"]] == [case.id for case in CASES]
    assert output["cases"][1]["dice"] == {"wt": 1, "tc": 1, "et": 1}
    assert output["cases"][1]["hd95"] == {"wt": 0, "tc": 0, "et": 0}
    assert output["mean"]["dice"]["wt"] == pytest.approx(2 / 3)
    assert output["synthetic"] is True


def test_score_command_labels_phantoms_as_synthetic(directories):
    output = CliRunner().invoke(app, list(map(str, directories))).stdout
    assert "mean of 3 synthetic patients     0.667" in output


def test_score_masks_accepts_archives(directories):
    archives = [shutil.make_archive(directory, "zip", directory) for directory in directories]
    assert score_masks(*archives).cases == score_masks(*directories).cases


def test_score_masks_rejects_missing_prediction(directories):
    (directories[0] / "Phantom_0000.nii.gz").unlink()
    with pytest.raises(InputError, match=r"no prediction for 1 of the 3 cases .* Phantom_0000\."):
        score_masks(*directories)


def test_score_masks_logs_prediction_without_truth(directories, capsys):
    shutil.rmtree(directories[1] / "Phantom_0000")
    assert len(score_masks(*directories).cases) == 2
    assert "Phantom_0000" in capsys.readouterr().err


def test_score_masks_pairs_directories_only_by_case_id(tmp_path):
    CASES[0].truth.save(tmp_path / "predicted/one.nii.gz")
    CASES[0].truth.save(tmp_path / "truth/other.nii.gz")
    with pytest.raises(InputError, match="no prediction"):
        score_masks(tmp_path / "predicted", tmp_path / "truth")


def test_score_masks_requires_labels_for_unmarked_file(tmp_path):
    unmarked_path = tmp_path / "output.nii.gz"
    write_volume(replace(CASES[0].truth.to_volume("decathlon"), labels=None), unmarked_path)
    truth = write_case(CASES[0], tmp_path)
    with pytest.raises(InputError, match="--predicted-labels"):
        score_masks(unmarked_path, truth)
    assert score_masks(unmarked_path, truth, "decathlon").mean.dice == {"wt": 1, "tc": 1, "et": 1}
    assert score_masks(str(unmarked_path), CASES[0].truth, "brats2023").mean.dice["tc"] < 1


def test_score_masks_names_file_with_mismatched_grid(directories):
    make_phantom(1, shape=(24, 28, 22)).truth.save(directories[0] / "Phantom_0001.nii.gz")
    with pytest.raises(InputError, match=r"Phantom_0001\.nii\.gz and .* different grids"):
        score_masks(*directories)


def test_score_masks_averages_time_points_first(tmp_path):
    truth = CASES[0].truth
    for name, mask in {"00001-000": truth, "00001-001": truth, "00002-000": EMPTY_MASK}.items():
        mask.save(tmp_path / f"predicted/BraTS-GLI-{name}.nii.gz")
        truth.save(tmp_path / f"truth/BraTS-GLI-{name}-seg.nii.gz", "brats2023")
    assert score_masks(tmp_path / "predicted", tmp_path / "truth").mean.dice["wt"] == 0.5


ID_2021, ID_2023 = "BraTS2021_00001", "BraTS-GLI-00001-000"
PERFECT_DICE = {"wt": 1, "tc": 1, "et": 1}
NNUNET_REGIONS = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing": 3}


def save_mask(path, labels=(1, 2, 4), record=None, affine=LPS_AFFINE):
    """Write a mask with `labels` for necrosis, oedema and enhancing tumour, with nibabel."""
    image = nibabel.Nifti1Image(make_arrays(0, labels)[4], affine)
    image.header["descrip"] = f"glioflow labels={record}" if record else ""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


@pytest.fixture
def truth(tmp_path):
    save_mask(tmp_path / f"truth/{ID_2021}_seg.nii.gz")
    return tmp_path / "truth"


@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, os.symlink])
@pytest.mark.parametrize("name", [f"{ID_2021}_pred", ID_2021, "prediction"])
def test_prediction_is_scored_instead_of_truth_beside_it(tmp_path, duplicate, name):
    directory = tmp_path / "results" / ID_2021
    save_mask(directory / f"{name}.nii.gz", (0, 0, 0))
    for path in write_case_files(tmp_path / "truth" / ID_2021):
        duplicate(path, directory / path.name)
    for truth in (tmp_path / "truth", tmp_path / "results", path):
        assert score_masks(tmp_path / "results", truth).mean.dice["wt"] == 0


@pytest.mark.parametrize(
    ("copy_suffix", "suffix"), [("_seg", "_mytool"), ("", "_mytool"), ("", "_seg")]
)
def test_copy_of_truth_beside_unrecognised_prediction_is_rejected(
    tmp_path, truth, copy_suffix, suffix
):
    save_mask(tmp_path / f"results/{ID_2021}{copy_suffix}.nii.gz")
    save_mask(tmp_path / f"results/{ID_2021}{suffix}.nii.gz", (0, 0, 0))
    with pytest.raises(InputError, match="is the ground truth"):
        score_masks(tmp_path / "results", truth)


def test_truth_is_rejected_as_its_own_prediction(tmp_path, truth):
    (tmp_path / "links").mkdir()
    (tmp_path / f"links/{ID_2021}.nii.gz").symlink_to(next(truth.iterdir()))
    archive = shutil.make_archive(truth, "zip", truth)
    for pair in (truth, truth), (tmp_path / "links", truth), (archive, archive):
        with pytest.raises(InputError, match="is the ground truth"):
            score_masks(*pair)


def test_truth_does_not_replace_a_missing_prediction(tmp_path):
    write_case_files(tmp_path / ID_2021)
    write_case_files(tmp_path / "BraTS2021_00002")
    save_mask(tmp_path / f"{ID_2021}_pred.nii.gz")
    with pytest.raises(InputError, match="no prediction for 1 of the 2 cases"):
        score_masks(tmp_path, tmp_path)


def test_two_predictions_for_one_case_are_rejected(tmp_path, truth):
    for suffix in ("", "_pred"):
        save_mask(tmp_path / f"results/{ID_2021}{suffix}.nii.gz")
    with pytest.raises(InputError, match="has 2 predictions"):
        score_masks(tmp_path / "results", truth)


@pytest.mark.parametrize(
    "template",
    ["{}_pred", "{}-prediction", "pred_{}", "{}_pred_seg", "{}_unet_pred", "{}_seg", "{}_mask"],
)
def test_suffixed_prediction_is_paired_with_its_truth(tmp_path, truth, template):
    save_mask(tmp_path / f"results/{template.format(ID_2021)}.nii.gz")
    assert score_masks(tmp_path / "results", truth, "brats2021").mean.dice == PERFECT_DICE


@pytest.mark.parametrize("directory", ["results", "results/fold_0/validation", "other"])
@pytest.mark.parametrize(
    "description",
    [
        {"labels": {"background": 0, "edema": 1, "necrosis": 2, "enhancing tumor": 3}},
        {"labels": NNUNET_REGIONS, "regions_class_order": [1, 2, 3]},
        {"labels": NNUNET_REGIONS | {"tumor core": [1, 3]}, "regions_class_order": [1, 2, 3]},
    ],
)
def test_dataset_json_outranks_case_name(tmp_path, directory, description):
    save_mask(tmp_path / f"truth/{ID_2023}-seg.nii.gz", (1, 2, 3))
    prediction = save_mask(tmp_path / directory / f"{ID_2023}.nii.gz", (2, 1, 3))
    parent = tmp_path if directory == "other" else tmp_path / "results"
    (parent / "dataset.json").write_text(json.dumps(description))
    for predicted in (prediction, prediction.parent):
        assert score_masks(predicted, tmp_path / "truth").mean.dice == PERFECT_DICE


def test_dataset_json_is_not_ignored_if_unknown_or_conflicting(tmp_path, truth):
    prediction = save_mask(tmp_path / f"results/{ID_2021}.nii.gz")
    description = tmp_path / "results/dataset.json"
    description.write_text(json.dumps({"labels": {"background": 0, "a": 1, "b": 2, "c": 4}}))
    with pytest.raises(InputError, match=r"cannot be inferred from .*dataset\.json"):
        score_masks(prediction, truth)
    assert score_masks(prediction, truth, "brats2021").mean.dice == PERFECT_DICE
    description.write_text(json.dumps({"labels": NNUNET_REGIONS}))
    with pytest.raises(InputError, match=r"conflict between .*dataset\.json"):
        score_masks(prediction, truth, "brats2021")


@pytest.mark.parametrize(
    ("case_id", "labels", "cause"),
    [
        (ID_2021, (1, 1, 1), "only the label 1"),
        (ID_2021, (2, 1, 2), "inside its core"),
        (ID_2021, (1, 2, 1), "no prediction has the enhancing label"),
        (ID_2023, (2, 1, 3), "inside its core"),
        (ID_2023, (2, 3, 1), "inside its core"),
    ],
)
def test_name_gives_no_scheme_to_contradicting_prediction(tmp_path, truth, case_id, labels, cause):
    prediction = save_mask(tmp_path / f"results/{case_id}.nii.gz", labels)
    with pytest.raises(InputError, match=f"{cause}.*--predicted-labels"):
        score_masks(prediction, truth)


def test_prediction_may_lack_enhancing_label_if_truth_or_another_prediction_agrees(tmp_path):
    save_mask(tmp_path / f"results/{ID_2021}.nii.gz", (1, 2, 1))
    save_mask(tmp_path / f"truth/{ID_2021}_seg.nii.gz", (1, 2, 1))
    assert score_masks(tmp_path / "results", tmp_path / "truth").mean.dice == PERFECT_DICE
    for name in (f"truth/{ID_2021}_seg", "truth/BraTS2021_00002_seg", "results/BraTS2021_00002"):
        save_mask(tmp_path / f"{name}.nii.gz")
    assert score_masks(tmp_path / "results", tmp_path / "truth").mean.dice["et"] == 0.5


@pytest.mark.parametrize(
    ("record", "labels", "option"),
    [
        ("brats2024", (1, 2, 4), "brats2021"),
        ("brats2024", (1, 2, 4), None),
        ("paediatric2024", (1, 2, 4), None),
        ("brats2023", (1, 2, 4), "brats2021"),
        ("brats2023", (2, 1, 3), None),
        ("brats2023", (1, 2, 3), "decathlon"),
    ],
)
def test_stale_header_record_is_rejected(tmp_path, truth, record, labels, option):
    mask = save_mask(tmp_path / f"results/{ID_2021}.nii.gz", labels, record)
    with pytest.raises(InputError, match=r"header.*--predicted-labels"):
        score_masks(mask, truth, predicted_labels=option)
    with pytest.raises(InputError, match=r"header.*--truth-labels"):
        score_masks(truth, mask, truth_labels=option)


@pytest.mark.parametrize("scheme", ["brats2015", "brats2023", "paediatric2024", "decathlon"])
def test_header_record_outranks_case_name(tmp_path, scheme):
    CASES[0].truth.save(path := tmp_path / f"{ID_2021}.nii.gz", scheme)
    assert score_masks(path, CASES[0].truth).mean.dice == PERFECT_DICE


def test_long_scheme_round_trips_through_header(tmp_path):
    scheme = ",".join(f"{value}=cyst" for value in range(1, 250)) + ",250=oedema,251=enhancing"
    CASES[0].truth.save(path := tmp_path / "mask.nii.gz", scheme)
    assert score_masks(path, CASES[0].truth).mean.dice == PERFECT_DICE
    assert set(np.unique(nibabel.load(path).dataobj)) == {0, 1, 250, 251}


def test_truncated_header_record_is_completed_by_option(tmp_path, truth):
    scheme = ",".join(f"{value}=nec" for value in range(1, 14)) + ",20=oed,21=enh"
    mask = save_mask(tmp_path / "mask.nii.gz", (1, 20, 21), record=scheme)
    assert score_masks(mask, truth, scheme).mean.dice == PERFECT_DICE


def test_lost_header_error_does_not_advise_resampling(tmp_path):
    affine = nibabel.affines.from_matvec(LPS_AFFINE[:3, :3], [0, 35, 0])
    truth = save_mask(tmp_path / f"{ID_2021}_seg.nii.gz", affine=affine)
    prediction = save_mask(tmp_path / f"{ID_2021}.nii.gz", affine=np.eye(4))
    with pytest.raises(
        InputError, match=rf"{ID_2021}\.nii\.gz has probably lost its header.*Do not resample"
    ):
        score_masks(prediction, truth)


def test_region_channels_error_says_to_merge_them(tmp_path, truth):
    label_map = make_arrays()[4]
    channels = np.stack([label_map > 0, label_map == 4], axis=-1).astype(np.uint8)
    with pytest.raises(InputError, match="merge the region channels"):
        score_masks(save_image(channels, tmp_path / f"{ID_2021}.nii.gz"), truth)
