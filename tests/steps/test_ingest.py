import shutil
import subprocess
import time

import numpy as np
import pytest

from glioflow.data.discovery.search import load_case
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.versioning.object_store import compute_md5
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.errors import GlioflowError, LimitError
from glioflow.imaging.normalization import PreprocessedCase, preprocess_case
from glioflow.steps.ingest import ingest_cases, ingest_shard
from tests.support.cohorts import make_cohort, make_settings, write_patient, write_patients
from tests.support.programs import GLIOFLOW


def count_decoded_cases(settings, tmp_path, capsys):
    ingest_cases(settings, tmp_path / "cases")
    return int(capsys.readouterr().err.split()[-3])


def test_ingest_decodes_only_new_content(tmp_path, capsys):
    data = write_patients(tmp_path / "data", range(6))
    settings = make_settings(tmp_path, data)
    assert count_decoded_cases(settings, tmp_path, capsys) == 6
    shutil.rmtree(data / "P000")
    write_patient(data, 0, "Renamed")
    assert count_decoded_cases(settings, tmp_path, capsys) == 0
    write_patients(data, (6, 7))
    write_patient(data, 8, "P001")
    assert count_decoded_cases(settings, tmp_path, capsys) == 3
    assert count_decoded_cases(make_settings(tmp_path, data, edition="2015"), tmp_path, capsys) == 8


def test_ingest_after_shards_decodes_nothing(tmp_path, capsys):
    settings = make_settings(tmp_path, write_patients(tmp_path / "data", range(5)))
    for shard in range(3):
        ingest_shard(settings, shard, 3)
    assert count_decoded_cases(settings, tmp_path, capsys) == 0


def test_ingest_fails_early_on_insufficient_disk_space(tmp_path, phantoms, monkeypatch):
    settings = make_settings(tmp_path, phantoms)
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: full)
        with pytest.raises(LimitError, match=r"a copy of .* needs"):
            ingest_cases(settings, tmp_path / "cases")
    assert not settings.state.list_names("dvc")


def test_cohort_loads_from_s3_state_without_source(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("GLIOFLOW_STATE_URI", f"{bucket}/state")
    data = write_patients(tmp_path / "data", range(6))
    original = load_case(data / "P002")
    make_cohort(make_settings(tmp_path, data), tmp_path / "first")
    shutil.rmtree(data)

    settings = make_settings(tmp_path / "pod")
    settings.state.delete_artifact("prepared")
    cohort = Cohort.load_current(settings.state)
    (entry,) = cohort.select_cases(["P002"])
    assert snapshot_dataset(settings.data, settings.state).hash == cohort.version
    assert np.array_equal(cohort.load_case(entry).truth.label_map, original.truth.label_map)
    assert np.array_equal(
        cohort.load_preprocessed(entry).quantized, preprocess_case(original)[0].quantized
    )


def test_ingest_reports_then_replaces_corrupt_object(tmp_path):
    settings = make_settings(tmp_path, write_patients(tmp_path / "data", [0]))
    hash = snapshot_dataset(settings.data, settings.state).cases[0].blobs["P000/t2.nii.gz"].md5
    copy = settings.state.directory / "dvc/files/md5" / hash[:2] / hash[2:]
    copy.chmod(0o644)
    copy.write_bytes(b"rot")
    with pytest.raises(GlioflowError, match=r"P000/t2\.nii\.gz is corrupt"):
        ingest_cases(settings, tmp_path / "cases")
    assert ingest_cases(settings, tmp_path / "cases").rows[0].analysis


@pytest.mark.parametrize("remote", [False, True])
def test_ingest_recovers_after_sigkill(tmp_path, request, monkeypatch, remote):
    data = write_patients(tmp_path / "data", range(20))
    expected = make_settings(tmp_path / "unbroken", data)
    expected = snapshot_dataset(expected.data, expected.state).hash
    if remote:
        monkeypatch.setenv("GLIOFLOW_STATE_URI", request.getfixturevalue("bucket"))
    settings = make_settings(tmp_path, data)
    state = settings.state

    def kill_after_first_write(prefix, *arguments):
        initial_count = len(state.list_names(prefix))
        command = [*GLIOFLOW, *map(str, arguments), "--workspace", tmp_path / "workspace"]
        with subprocess.Popen(command) as process:
            while len(state.list_names(prefix)) == initial_count:
                assert process.poll() is None
                time.sleep(0.005)
            process.kill()

    kill_after_first_write("dvc/files/md5", "data", "add", data)
    kill_after_first_write(
        "prepared", "step", "ingest", "--set", f"data.source={data}", "--out", tmp_path / "cut"
    )

    table = ingest_cases(settings, tmp_path / "cases")
    assert table.version == expected
    assert all(row.analysis for row in table.rows)
    for blob in (blob for row in table.rows for blob in row.case.blobs.values()):
        assert (
            compute_md5(state.read_bytes(f"dvc/files/md5/{blob.md5[:2]}/{blob.md5[2:]}"))
            == blob.md5
        )
    preprocessed_cases = [
        PreprocessedCase.from_bytes(state.read_bytes(f"prepared/{name}"))
        for name in state.list_names("prepared")
    ]
    assert len(preprocessed_cases) == 20
