"""DICOM studies and raw image files as the source of a data version."""

import shutil
from dataclasses import replace

import boto3
import numpy as np
import pytest

from glioflow.data.versioning.snapshot import extend_dataset, snapshot_dataset
from glioflow.errors import InputError
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.steps.ingest import ingest_cases
from glioflow.steps.preprocess import preprocess_cases
from glioflow.storage.keys import PSEUDONYM_KEY
from tests.support.cohorts import make_settings, write_patient
from tests.support.dicom import assert_no_identifiers
from tests.support.labelled_studies import write_export


def snapshot(directory, source, **data_settings):
    settings = make_settings(directory, source, **data_settings)
    return snapshot_dataset(settings.data, settings.state)


def test_version_does_not_depend_on_paths_or_transport(tmp_path, bucket):
    directory = write_export(tmp_path / "export", 0, enhanced=False)
    version = snapshot(tmp_path, directory.parent)
    paths = sorted(filter(lambda path: path.is_file(), directory.rglob("*")), reverse=True)
    (flat := tmp_path / "flat").mkdir()
    for index, path in enumerate(paths):
        shutil.copy(path, flat / f"{index}.dcm")
    enhanced_directory, client = (
        write_export(tmp_path / "enhanced", 1),
        boto3.Session().client("s3"),
    )
    for path in filter(lambda path: path.is_file(), enhanced_directory.rglob("*")):
        client.upload_file(str(path), bucket.removeprefix("s3://"), str(path.relative_to(tmp_path)))

    assert snapshot(tmp_path, shutil.make_archive(flat, "zip", flat)).hash == version.hash
    assert (
        snapshot(tmp_path, f"{bucket}/enhanced").hash == snapshot(tmp_path, enhanced_directory).hash
    )
    assert version.synthetic
    assert_no_identifiers(version.cases[0].model_dump_json())


def test_study_is_not_added_under_another_pseudonym_key(tmp_path):
    snapshot(tmp_path, write_export(tmp_path / "first", 0)).set_current(None)
    settings = make_settings(tmp_path, write_export(tmp_path / "second", 1))
    key = settings.state.read_bytes(PSEUDONYM_KEY)
    settings.state.delete_artifact(PSEUDONYM_KEY)

    with pytest.raises(InputError, match="pseudonymised with another key"):
        extend_dataset(settings.data, settings.state)
    settings.state.write_bytes(PSEUDONYM_KEY, key)
    assert len(extend_dataset(settings.data, settings.state).cases) == 2


@pytest.mark.parametrize(
    "address", ["http://user:s3cr/et@127.0.0.1/dicom-web", "http://127.0.0.1/dicom-web?token=s3cr"]
)
def test_address_with_credentials_is_rejected(tmp_path, address):
    with pytest.raises(InputError, match="GLIOFLOW_DICOMWEB_TOKEN") as raised:
        make_settings(tmp_path, address)
    assert "s3cr" not in str(raised.value)


def test_image_files_on_different_grids_need_raw(tmp_path):
    directory = write_patient(tmp_path / "data", 0)
    t2 = read_volume(directory / "P000_t2.nii.gz")
    padded = np.pad(t2.voxels, ((0, 3), (0, 0), (0, 0)))
    padded_scan = replace(t2, voxels=padded, grid=replace(t2.grid, shape=padded.shape), header=None)
    write_volume(padded_scan, directory / "P000_t2.nii.gz")

    (row,) = ingest_cases(make_settings(tmp_path, directory), tmp_path / "plain").rows
    assert "--raw" in row.error

    settings = make_settings(tmp_path, raw=True)
    assert snapshot(tmp_path, None, raw=True).hash == snapshot(tmp_path, directory, raw=True).hash
    assert ingest_cases(settings, tmp_path / "cases").pending_cases
    (row,) = preprocess_cases(settings, tmp_path / "cases", tmp_path / "out").rows
    assert row.analysis.is_trainable, row
    assert (tmp_path / "out/qc/P000.png").read_bytes().startswith(b"\x89PNG")
