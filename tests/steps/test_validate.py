import json
import re
import shutil

import pytest

from glioflow.data.quality.dataset_check import check_dataset
from glioflow.data.splitting.cohort import CohortManifest
from glioflow.errors import InputError
from glioflow.steps.ingest import ingest_cases
from glioflow.steps.validate import validate_cases
from glioflow.storage.keys import COHORT_MANIFESTS
from tests.support.cohorts import make_settings, write_patient, write_patients


def ingest_and_validate(tmp_path, source, **data):
    settings = make_settings(tmp_path, source, **data)
    ingest_cases(settings, tmp_path / "cases")
    return validate_cases(settings, tmp_path / "cases", tmp_path / "cohort")


@pytest.fixture
def invalid_source(tmp_path):
    """Six valid cases and five invalid ones."""
    data = write_patients(tmp_path / "data", range(10))
    (data / "P000/P000_flair.nii.gz").unlink()
    (data / "P001/P001_t2.nii.gz").write_text("<html>Please log in</html>")
    shutil.copyfile(data / "P002/P002_t1.nii.gz", data / "P002/P002_t1ce.nii.gz")
    (data / "P003/P003_seg.nii.gz").unlink()
    write_patient(data, 4, "Q004")
    return data


def test_validate_fails_with_one_message_and_a_report(tmp_path, invalid_source):
    with pytest.raises(InputError) as raised:
        ingest_and_validate(tmp_path, invalid_source)
    for part in (
        "5 of 11 cases fail",
        "P000: no FLAIR scan",
        f"{invalid_source}/P001/P001_t2.nii.gz is a web page",
        "P002: the T1 and T1ce scans are the same image",
        "P003: no mask",
        "Q004: the same scans as P004",
        f"Report: {tmp_path}/cohort/report.html",
    ):
        assert part in str(raised.value)
    assert not (tmp_path / "cohort/cohort.json").exists()
    state = make_settings(tmp_path).state
    (name,) = state.list_names(COHORT_MANIFESTS)
    assert len(CohortManifest.load_for_version(name.removesuffix(".json"), state).excluded) == 5

    page = (tmp_path / "cohort/report.html").read_text()
    assert [part.count("data:image/png") for part in page.split("<h3>")[1:]] == [4, 4, 5, 4, 5]
    assert not re.search(r"https?://|<script", page)
    results = json.loads((tmp_path / "cohort/expectations.json").read_text())["cases"]["results"]
    failed_columns = {
        r["expectation_config"]["kwargs"]["column"] for r in results if not r["success"]
    }
    assert failed_columns >= {"readable", "t1_like_t1ce", "labelled", "original"}


def test_skip_invalid_excludes_same_cases_as_data_check(tmp_path, invalid_source):
    cohort = ingest_and_validate(tmp_path, invalid_source, skip_invalid=True)
    assert [entry.id for entry in cohort.cases] == [f"P{n:03}" for n in range(4, 10)]
    checks = {check.id: check for check in check_dataset(invalid_source, None).cases}
    unlabelled = {"P003"}
    assert set(cohort.manifest.excluded) == {v.id for v in checks.values() if not v.ok} | unlabelled
    assert all(e.volumes_ml == pytest.approx(checks[e.id].volumes_ml) for e in cohort.cases)


@pytest.mark.parametrize("valid_count", [0, 5])
def test_validate_rejects_too_few_patients_with_skip_invalid(tmp_path, valid_count):
    data = write_patients(tmp_path / "data", range(valid_count + 1))
    (data / "P000/P000_t1.nii.gz").write_bytes(b"")
    with pytest.raises(
        InputError, match=f"(?s)is empty.*Too few patients: {valid_count} can be used"
    ):
        ingest_and_validate(tmp_path, data, skip_invalid=True)


def test_validation_report_escapes_paths(tmp_path):
    data = write_patients(tmp_path / "<script>alert(1)", [0])
    (data / "P000/P000_t1.nii.gz").write_bytes(b"")
    with pytest.raises(InputError):
        ingest_and_validate(tmp_path, data)
    page = (tmp_path / "cohort/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
