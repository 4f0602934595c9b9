import pytest

from glioflow.data.discovery.search import discover_cases, load_case
from glioflow.errors import InputError
from tests.support.downloads import (
    UNPREFIXED_SUFFIXES,
    make_arrays,
    write_case_files,
)


def test_unprefixed_scans_without_mask_need_no_edition(tmp_path, monkeypatch):
    write_case_files(tmp_path / "case", make_arrays()[:4], UNPREFIXED_SUFFIXES, prefix="")
    monkeypatch.chdir(tmp_path / "case")
    case = load_case(".")
    assert (case.id, case.truth) == ("case", None)


def test_invalid_path_error_names_cause(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        discover_cases(tmp_path / "nowhere")
    with pytest.raises(InputError, match="is empty"):
        discover_cases(tmp_path)
    (tmp_path / "BraTS.zip").touch()
    with pytest.raises(InputError, match=r"Pass BraTS\.zip itself"):
        discover_cases(tmp_path)
    scan, *_ = write_case_files(tmp_path / "a") + write_case_files(tmp_path / "b")
    with pytest.raises(InputError, match="contains 2 cases"):
        load_case(tmp_path)
    with pytest.raises(InputError, match="Pass the directory that contains the four scans"):
        load_case(scan)
