import tempfile

import pytest

from glioflow.data.settings import DataSettings
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.errors import InputError
from glioflow.storage.artifact_store import ArtifactStore

SCANS = [f"P1/P1_{modality}.nii.gz" for modality in ("t1", "t1ce", "t2", "flair")]
MASK = "P1/P1_seg.nii.gz"
CHANNELS = "imagesTr/P1_0000.nii.gz", "imagesTr/P1_0001.nii.gz"
TEXT_FILES = {
    "dataset.json": '{"channel_names": {"0": "T1", "1": "T1ce", "2": "T2", "3": "FLAIR"}}',
    "cases.csv": "id,t1,t1ce,t2,flair\nP1,a.nii,absent.nii,.,\n",
}


def store_files(tmp_path, names):
    source = tmp_path / "source"
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(TEXT_FILES.get(name, name))
    source = source / "cases.csv" if "cases.csv" in names else source
    return snapshot_dataset(
        DataSettings(source=str(source), edition="2021"), ArtifactStore(tmp_path / "state")
    )


# The text of `CaseFiles.problems` and `mask_problem` is hashed: rewording it changes these hashes.
@pytest.mark.parametrize(
    ("names", "version_hash", "case_key"),
    [
        pytest.param(
            [*SCANS, MASK],
            "6620e7100f9d3d5d8ae5d7376ea81d10",
            "76e316b8d88745873e258470",
            id="valid",
        ),
        pytest.param(
            [*SCANS[:2], MASK],
            "92bfeb788f6347314d6bb3fee3b3d266",
            "fa66685417404df1ecf6f711",
            id="missing_scans",
        ),
        pytest.param(
            [*SCANS, "P1/P1_t1.nii"],
            "fa5eaeb5f236be2f712aa032c5728eaf",
            "f7b6ef42d2e2c9159b67a928",
            id="duplicate_scan",
        ),
        pytest.param(
            [*SCANS, MASK, "P1/P1_seg.nii"],
            "953f769e199771a820bab38c29d97724",
            "20c1a761ddcaccd7848998ab",
            id="duplicate_mask",
        ),
        pytest.param(
            [*SCANS, "P1/other_seg.nii.gz"],
            "c36d4b522c18dc0e0760ada4de827472",
            "f471991bb23bf200c3f42a33",
            id="ambiguous_mask",
        ),
        pytest.param(
            [*CHANNELS, "dataset.json"],
            "3f392c5c2d92c0d6eee482c4e1ad7acc",
            "73ea419ad18ac5e8abfe0e40",
            id="missing_channels",
        ),
        pytest.param(
            ["cases.csv", "a.nii"],
            "8b89d2a92b14ce019d7cead57b619f73",
            "453752dd2ad3c704441a1463",
            id="unreadable_csv_paths",
        ),
    ],
)
def test_hashes_match_first_release(tmp_path, names, version_hash, case_key):
    version = store_files(tmp_path, names)
    assert (version.hash, version.cases[0].key) == (version_hash, case_key)


def test_load_error_names_source_file_without_temporary_directory(tmp_path, monkeypatch):
    version = store_files(tmp_path, SCANS)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError) as raised:
        version.load_case("P1")
    assert str(raised.value).startswith(f"{tmp_path}/source/{SCANS[0]} is not a NIfTI file")
