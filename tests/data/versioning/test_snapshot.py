import os
import shutil
from pathlib import Path

import boto3
import pytest
import SimpleITK as sitk

from glioflow.data.versioning import source_files, source_import
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.data.versioning.snapshot import extend_dataset, snapshot_dataset
from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.storage import s3
from tests.support.cohorts import make_settings, write_patient, write_patients, write_real_patient


@pytest.fixture
def data_directory(tmp_path):
    return write_patients(tmp_path / "data", range(3))


@pytest.fixture
def take_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(source_files, "_TIMESTAMP_RESOLUTION_NS", 0)

    def run_operation(source=None, operation=snapshot_dataset, **data_settings):
        settings = make_settings(tmp_path, source and str(source), **data_settings)
        return operation(settings.data, settings.state)

    return run_operation


def upload_directory(directory, uri):
    bucket_name, _, prefix = uri.removeprefix("s3://").partition("/")
    client = boto3.Session().client("s3")
    for path in filter(Path.is_file, directory.rglob("*")):
        client.put_object(
            Bucket=bucket_name,
            Key=f"{prefix}/{path.relative_to(directory)}",
            Body=path.read_bytes(),
        )


def test_version_hash_ignores_location_mtime_and_archiving(tmp_path, data_directory, take_snapshot):
    (data_directory / "P000/P000_t1.nii.gz").unlink()
    moved = shutil.copytree(data_directory, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    archive = shutil.make_archive(tmp_path / "packed", "zip", data_directory)
    version = take_snapshot(data_directory)
    version.set_current(None)
    assert {take_snapshot(source).hash for source in (moved, archive, archive, None)} == {
        version.hash
    }


def test_snapshot_does_not_modify_source_files(data_directory, take_snapshot):
    def stat_files():
        return [
            (status.st_ctime_ns, status.st_nlink)
            for status in map(Path.stat, sorted(data_directory.rglob("*")))
        ]

    before = stat_files()
    take_snapshot(data_directory)
    assert stat_files() == before


def test_snapshot_does_not_reread_unchanged_files(data_directory, take_snapshot, monkeypatch):
    before = take_snapshot(data_directory).hash
    monkeypatch.setattr(
        source_import, "parse_phantom_flag", lambda _: pytest.fail("a scan was read")
    )
    assert take_snapshot(data_directory).hash == before


def test_snapshot_detects_change_with_same_size_and_mtime(data_directory, take_snapshot):
    scan = data_directory / "P001/P001_t2.nii.gz"
    before, times = take_snapshot(data_directory).hash, scan.stat()
    with scan.open("r+b") as file:
        file.seek(4)
        file.write(b"\x01")
    os.utime(scan, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert take_snapshot(data_directory).hash != before


def test_real_cases_replace_default_phantoms(tmp_path, take_snapshot):
    phantoms = take_snapshot()
    assert (phantoms.synthetic, len(phantoms.cases)) == (True, 24)
    phantoms.set_current(None)
    real = take_snapshot(write_real_patient(tmp_path / "real", 1), extend_dataset)
    assert (real.synthetic, len(real.cases)) == (False, 1)
    real.set_current(None)
    assert take_snapshot().hash == real.hash
    with pytest.raises(InputError, match="P002 is a phantom and P001 is real"):
        take_snapshot(write_patient(tmp_path / "more", 2), extend_dataset)


def test_synthetic_flag_ignores_mask(tmp_path, take_snapshot):
    directory = write_real_patient(tmp_path / "real", 1)
    shutil.copy(write_patient(tmp_path / "marked", 1) / "P001_seg.nii.gz", directory)
    version = take_snapshot(directory)
    assert (version.synthetic, version.load_case("P001").synthetic) == (False, False)


def test_extend_dataset_adds_and_replaces_cases_in_new_version(
    tmp_path, data_directory, take_snapshot
):
    first = take_snapshot(data_directory, extend_dataset)
    first.set_current(None)
    write_patient(tmp_path / "more", 5)
    corrected = write_patient(tmp_path / "more", 0)
    shutil.copy(data_directory / "P001/P001_seg.nii.gz", corrected / "P000_seg.nii.gz")
    second = take_snapshot(tmp_path / "more", extend_dataset)
    assert [case.id for case in second.cases] == ["P000", "P001", "P002", "P005"]
    assert second.cases[0].key != first.cases[0].key == take_snapshot(first.hash[:8]).cases[0].key


def test_extend_dataset_renames_id_collision_of_other_patient(tmp_path, take_snapshot):
    name = "brats_2013_pat0001_1"
    for grade, index in ("HGG", 1), ("LGG", 2), ("LGG", 2):
        write_patient(tmp_path / grade, index, name)
        version = take_snapshot(tmp_path / grade, extend_dataset)
        version.set_current(None)
    keys = [take_snapshot(tmp_path / grade).cases[0].key for grade in ("HGG", "LGG")]
    assert {case.id: case.key for case in version.cases} == {name: keys[0], f"{name}~2": keys[1]}


def export_scans_again(directory):
    for path in directory.iterdir():
        if "seg" not in path.name:
            volume = read_volume(path)
            write_volume(volume.with_voxels(volume.voxels * 0.5), path.with_suffix(""))
            path.unlink()


def test_extend_dataset_keeps_same_name_of_second_site(tmp_path, take_snapshot, capsys):
    def add_source(site):
        version = take_snapshot(tmp_path / site, extend_dataset)
        version.set_current(None)
        return {case.id: case.key for case in version.cases}

    write_patient(tmp_path / "north", 1, "001")
    directory = write_patient(tmp_path / "south", 2, "001")
    north_keys = add_source("north")
    assert add_source("south") == north_keys | {"001~2": take_snapshot(directory).cases[0].key}
    assert "added as 001~2" in capsys.readouterr().err
    export_scans_again(directory)
    assert add_source("south") == north_keys | {"001~2": take_snapshot(directory).cases[0].key}


@pytest.mark.parametrize("damaged_count", [1, 4])
def test_extend_dataset_replaces_damaged_case(tmp_path, take_snapshot, damaged_count):
    directory = write_patient(tmp_path / "first", 1)
    for modality in ("t1", "t1ce", "t2", "flair")[:damaged_count]:
        (directory / f"P001_{modality}.nii.gz").write_text("<html>")
    take_snapshot(directory).set_current(None)
    export_scans_again(repaired := write_patient(tmp_path / "second", 1))
    assert take_snapshot(repaired, extend_dataset).hash == take_snapshot(repaired).hash


def test_extend_dataset_replaces_case_stored_with_directory_prefix(tmp_path, take_snapshot):
    write_patient(tmp_path / "data/siteA", 1, "001")
    directory = write_patient(tmp_path / "data/siteB", 2, "001")
    take_snapshot(tmp_path / "data").set_current(None)
    (directory / "001_seg.nii.gz").unlink()
    cases = take_snapshot(directory, extend_dataset).cases
    assert [(case.id, case.files.patient, bool(case.files.mask)) for case in cases] == [
        ("siteA_001", "siteA_001", True),
        ("siteB_001", "siteB_001", False),
    ]


def store_with_patients(version, patients, source):
    """Store `version` with the `patients` that version 0.1.0 inferred."""
    cases = [
        case.model_copy(update={"files": case.files.model_copy(update={"patient": patient})})
        for case, patient in zip(version.cases, patients, strict=True)
    ]
    (stored := DatasetVersion.from_cases(cases, version.store)).set_current(str(source))
    return stored


def test_stored_visit_names_are_regrouped_with_same_hash(tmp_path, take_snapshot):
    names = ["P1-week-000", "P1-week-012", "P2-week-000"]
    for index, name in enumerate(names):
        write_patient(tmp_path / "data", index, name)
    stored = store_with_patients(take_snapshot(tmp_path / "data"), names, "removed")
    version = take_snapshot()
    assert version.hash == stored.hash
    assert [case.files.patient_names[0] for case in version.cases] == ["P1", "P1", "P2"]


def test_patient_missing_from_stored_version_is_read_from_source(tmp_path, take_snapshot):
    visits = [("P1", "week-000"), ("P2", "week-000"), ("P1", "week-011"), ("P2", "week-020")]
    for index, (patient, visit) in enumerate(visits):
        write_patient(tmp_path / "data" / patient, index, visit)
    source = tmp_path / "data"
    store_with_patients(take_snapshot(source), [visit for _, visit in visits], source)
    assert [case.files.patient_names[0] for case in take_snapshot().cases] == ["P1", "P2"] * 2
    moved = source.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="no patient for week-011 and week-020"):
        take_snapshot()
    take_snapshot(moved, extend_dataset).set_current(None)
    assert [case.files.patient_names[0] for case in take_snapshot().cases] == ["P1", "P2"] * 2


def test_snapshot_rejects_ambiguous_patients(tmp_path, take_snapshot):
    for index, site in enumerate(("north", "south")):
        write_patient(tmp_path / "data" / site, index, "001")
    with pytest.raises(InputError, match="north_001,PATIENT,north/001/001_t1"):
        take_snapshot(tmp_path / "data")


def test_snapshot_names_unused_files_of_cached_archive(
    tmp_path, data_directory, take_snapshot, capsys
):
    (data_directory / "P000/P000_adc.nii.gz").touch()
    archive = shutil.make_archive(tmp_path / "packed", "zip", data_directory)
    for source in (data_directory, archive, archive):
        take_snapshot(source)
        assert f"{source}/P000/P000_adc.nii.gz" in capsys.readouterr().err


@pytest.mark.parametrize("extension", [".nrrd", ".img", ".img.gz"])
def test_snapshot_stores_other_formats(tmp_path, take_snapshot, extension):
    directory = write_real_patient(tmp_path / "data", 1)
    expected = take_snapshot(directory).load_case("P001")
    for path in list(directory.iterdir()):
        sitk.WriteImage(sitk.ReadImage(path), str(path).replace(".nii.gz", extension))
        path.unlink()
    case = take_snapshot(directory, edition="2021").load_case("P001")
    assert case.grid.is_aligned_with(expected.grid)
    assert (case.scans["t2"].voxels == expected.scans["t2"].voxels).all()
    assert case.truth.volumes_ml() == pytest.approx(expected.truth.volumes_ml())


def test_explicit_edition_applies_only_to_cases_without_edition(
    tmp_path, data_directory, take_snapshot
):
    write_patient(data_directory, 4, "BraTS-PED-00004-000")
    take_snapshot(data_directory, extend_dataset).set_current(None)
    version = take_snapshot(edition="paediatric2024")
    assert [case.files.scheme for case in version.cases] == ["paediatric2024", *["brats2021"] * 3]
    assert version.load_case("BraTS-PED-00004-000").truth.scheme.name == "paediatric2024"
    extended = take_snapshot(write_patient(tmp_path / "more", 5), extend_dataset, edition="2021")
    assert extended.cases[0].files.edition is None


def test_unreadable_file_invalidates_only_its_case(data_directory, take_snapshot):
    (data_directory / "P000/P000_t1.nii.gz").unlink()
    (data_directory / "P000/P000_t1.nii.gz").symlink_to("nowhere")
    with (data_directory / "P001/P001_t1.nii.gz").open("wb") as sparse:
        sparse.truncate(1 << 40)
    dangling, huge, valid = (
        " ".join(case.files.problems) for case in take_snapshot(data_directory).cases
    )
    assert "P000/P000_t1.nii.gz cannot be opened" in dangling
    assert "over the limit" in huge
    assert not valid


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("empty", "is empty"),
        ("absent", "not exist. Pass a directory"),
        ("0123abcd", "no data versions called"),
    ],
)
def test_snapshot_rejects_source_without_cases(
    tmp_path, take_snapshot, monkeypatch, source, message
):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        take_snapshot(source)


def test_s3_prefix_is_paginated_and_downloaded_incrementally(
    tmp_path, data_directory, take_snapshot, bucket, monkeypatch
):
    monkeypatch.setattr(s3, "_PAGE_SIZE", 4)
    upload_directory(data_directory, f"{bucket}/train")
    upload_directory(write_patients(tmp_path / "other", [9]), f"{bucket}/train2")
    assert take_snapshot(f"{bucket}/train").hash == take_snapshot(data_directory).hash

    upload_directory(write_patient(data_directory, 7, "P001"), f"{bucket}/train/P001")
    downloads, download = [], s3.Bucket.download_file
    monkeypatch.setattr(
        s3.Bucket, "download_file", lambda *args: (downloads.append(args[1]), download(*args))
    )
    assert take_snapshot(f"{bucket}/train/").hash == take_snapshot(data_directory).hash
    assert {key.split("/")[1] for key in downloads} == {"P001"}


def test_snapshot_reads_archive_and_csv_from_s3(tmp_path, data_directory, take_snapshot, bucket):
    shutil.make_archive(tmp_path / "packed/cases", "gztar", data_directory)
    upload_directory(tmp_path / "packed", f"{bucket}/in")
    assert take_snapshot(f"{bucket}/in/cases.tar.gz").hash == take_snapshot(data_directory).hash

    scans = ",".join(f"P000/P000_{role}.nii.gz" for role in ("t1", "t1ce", "t2", "flair"))
    local = data_directory / "P000/P000_seg.nii.gz"
    (data_directory / "list.csv").write_text(
        f"id,t1,t1ce,t2,flair,seg,labels\nA,{scans},{local},2021\n"
    )
    upload_directory(data_directory, f"{bucket}/in")
    (case,) = take_snapshot(f"{bucket}/in/list.csv").cases
    assert len(case.blobs) == 4
    assert "No such object" in case.files.problems[0]


def test_s3_errors_name_cause(take_snapshot, bucket):
    with pytest.raises(InputError, match="is empty"):
        take_snapshot(f"{bucket}/nothing")
    with pytest.raises(GlioflowError, match=r"cannot be reached.*NoSuchBucket"):
        take_snapshot(f"{bucket}-absent/data")
