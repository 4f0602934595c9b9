import json

import numpy as np
import pytest

from glioflow.data.discovery.masks import find_masks
from glioflow.data.discovery.search import discover_cases, load_case
from glioflow.errors import InputError
from tests.support.downloads import get_phantom, is_equal_to_phantom, make_arrays, save_image

CHANNELS = {"0": "T2", "1": "Flair", "2": "T1ce", "3": "T1"}


def write_decathlon(root):
    t1, t1ce, t2, flair, mask = make_arrays(0, (2, 1, 3))
    for image in ("imagesTr/BRATS_001.nii.gz", "imagesTs/BRATS_485.nii.gz"):
        save_image(np.stack([flair, t1, t1ce, t2], axis=-1), root / image)
    save_image(mask, root / "labelsTr" / "BRATS_001.nii.gz")
    (root / "imagesTr" / "._BRATS_001.nii.gz").touch()


def write_nnunet(root, label_values, **dataset_info):
    t1, t1ce, t2, flair, mask = make_arrays(0, label_values)
    for channel, scan in enumerate([t2, flair, t1ce, t1]):
        save_image(scan, root / "imagesTr" / f"BraTS2021_00001_{channel:04}.nii.gz")
    save_image(mask, root / "labelsTr" / "BraTS2021_00001.nii.gz")
    (root / "dataset.json").write_text(json.dumps({"channel_names": CHANNELS, **dataset_info}))


@pytest.mark.parametrize("has_dataset_json", [True, False])
def test_discover_reads_decathlon_layout(tmp_path, has_dataset_json):
    write_decathlon(tmp_path)
    if has_dataset_json:
        modality = dict(enumerate(["FLAIR", "T1w", "t1gd", "T2w"]))
        labels = dict(enumerate(["background", "edema", "non-enhancing tumor", "enhancing tumour"]))
        (tmp_path / "dataset.json").write_text(json.dumps({"modality": modality, "labels": labels}))
    training, test = discover_cases(tmp_path)
    assert (training.scheme, test.id, test.mask) == ("decathlon", "BRATS_485", None)
    assert is_equal_to_phantom(training.load_case())
    assert is_equal_to_phantom(load_case(tmp_path / "imagesTr" / "BRATS_001.nii.gz"))


@pytest.mark.parametrize(
    ("label_values", "labels"),
    [
        ((2, 1, 3), {"whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}),
        ((1, 2, 3), {"background": 0, "WT": [1, 2, 3], "TC": [1, 3], "ET": 3}),
        (
            (5, 1, 2),
            {"background": 0, "Edema": 1, "enhancing": "2", "empty": 3, "Necrotic core": 5},
        ),
    ],
)
def test_dataset_json_overrides_case_name_edition(tmp_path, label_values, labels):
    write_nnunet(tmp_path, label_values, labels=labels)
    assert is_equal_to_phantom(load_case(tmp_path))
    [mask] = find_masks(tmp_path / "labelsTr").values()
    assert mask.load_mask().volumes_ml() == get_phantom().truth.volumes_ml()


def test_unknown_label_names_require_edition(tmp_path):
    write_nnunet(tmp_path, (1, 2, 4), labels={"a": 1, "edema": 2, "enhancing": 4})
    with pytest.raises(InputError, match="--edition"):
        load_case(tmp_path)
    assert is_equal_to_phantom(load_case(tmp_path, "2021"))


def test_discover_rejects_unknown_channel_order(tmp_path):
    write_nnunet(tmp_path, (1, 2, 4), channel_names={**CHANNELS, "2": "T1"})
    with pytest.raises(InputError, match="must name T1, T1ce, T2 and FLAIR"):
        discover_cases(tmp_path)
    (tmp_path / "dataset.json").write_text("{")
    with pytest.raises(InputError, match=r"dataset\.json cannot be read"):
        discover_cases(tmp_path)
    (tmp_path / "dataset.json").unlink()
    with pytest.raises(InputError, match="modality of each channel is unknown"):
        discover_cases(tmp_path, "2021")


def test_missing_channel_error_names_expected_file(tmp_path):
    write_nnunet(tmp_path, (1, 2, 4))
    (tmp_path / "imagesTr" / "BraTS2021_00001_0001.nii.gz").unlink()
    with pytest.raises(InputError, match=r"no FLAIR scan.*\nAdd BraTS2021_00001_0001\.nii\.gz"):
        load_case(tmp_path)
