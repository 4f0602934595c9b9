import json
import shutil

import pytest

from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.search import discover_dataset
from glioflow.errors import InputError
from tests.support.cohorts import write_patient

ALLOW_MISSING = DiscoveryOptions(allow_missing=True)


def discover_first_case(path, options=ALLOW_MISSING):
    return next(
        case for case in discover_dataset(path, None, "", options).cases if case.id == "P000"
    )


@pytest.mark.parametrize("modality", ["t1ce", "flair"])
def test_incomplete_case_loads_only_if_allowed(tmp_path, modality):
    directory = write_patient(tmp_path, 0)
    (directory / f"P000_{modality}.nii.gz").unlink()
    for name in ("P000_ADC.nii.gz", "P000_pred.nii.gz", f"P000_{modality}.json"):
        (directory / name).touch()

    with pytest.raises(InputError, match="--allow-missing"):
        discover_first_case(tmp_path, None).load_case()
    case = discover_first_case(tmp_path).load_case()

    assert case.missing_modalities == (modality,)
    assert case.truth is not None


def test_complete_case_is_unchanged_by_the_option(tmp_path):
    write_patient(tmp_path, 0)

    assert discover_first_case(tmp_path) == discover_first_case(tmp_path, None)
    assert "allow_missing" not in discover_first_case(tmp_path).model_dump()


@pytest.mark.parametrize(
    "name",
    [
        "P000/P000_falir.nii.gz",
        "P000/scan4.nii.gz",
        "P000/P00_flair.nii.gz",
        "P000/P000_flair.nii.gz.part",
        "P000/P000_flair.gz",
        "P000/late/flair.nii.gz",
        "elsewhere/P000_flair.nii.gz",
        "elsewhere/P000_flair_axial.nii.gz",
    ],
)
def test_misnamed_scan_is_not_a_missing_modality(tmp_path, name):
    write_patient(tmp_path, 1)
    (tmp_path / name).parent.mkdir(parents=True)
    (write_patient(tmp_path, 0) / "P000_flair.nii.gz").rename(tmp_path / name)

    cases = discover_dataset(tmp_path, None, "", ALLOW_MISSING).cases

    (case,) = (case for case in cases if case.missing_modalities == ("flair",))
    with pytest.raises(InputError, match=f"{name} may be one"):
        case.load_case()


def test_stray_file_of_another_case_in_a_flat_directory_is_ignored(tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for index in (0, 1):
        for path in write_patient(tmp_path, index).iterdir():
            path.rename(flat / path.name)
    (flat / "P000_t2.nii.gz").unlink()
    (flat / "P001_t2.nii.gz").rename(flat / "P001_tw.nii.gz")

    cases = discover_dataset(flat, None, "", ALLOW_MISSING).cases

    assert [bool(case.problems) for case in cases] == [False, True]


def test_empty_csv_cell_is_a_missing_modality(tmp_path):
    write_patient(tmp_path, 0)
    (table := tmp_path / "cases.csv").write_text(
        "t1,t1ce,t2,flair\n,P000/P000_t1ce.nii.gz,,P000/P000_flair.nii.gz\n"
    )

    assert discover_first_case(table).load_case().missing_modalities == ("t1", "t2")


@pytest.mark.parametrize("second_channel", ["FLAIR", "FALIR"])
def test_nnunet_dataset_may_name_fewer_channels(tmp_path, second_channel):
    directory, dataset = write_patient(tmp_path, 0), tmp_path / "Dataset001"
    (dataset / "imagesTr").mkdir(parents=True)
    for index, name in enumerate(("t1", "flair")):
        shutil.copy(directory / f"P000_{name}.nii.gz", dataset / f"imagesTr/P000_000{index}.nii.gz")
    (dataset / "dataset.json").write_text(
        json.dumps({"channel_names": {0: "T1", 1: second_channel}})
    )

    if second_channel == "FLAIR":
        assert discover_first_case(dataset).load_case().missing_modalities == ("t1ce", "t2")
    else:
        with pytest.raises(InputError, match="names the channels T1 and FALIR"):
            discover_first_case(dataset)
