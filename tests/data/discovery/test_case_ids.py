import shutil
from itertools import product
from pathlib import Path

import pytest

from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.search import discover_cases, open_datasets
from tests.support.downloads import (
    SUFFIXES_2021,
    UNPREFIXED_SUFFIXES,
    write_case_files,
)


@pytest.mark.parametrize("layout", ["{visit}/{patient}", "{patient}/{visit}"])
@pytest.mark.parametrize(("suffixes", "prefix"), [(UNPREFIXED_SUFFIXES, ""), (SUFFIXES_2021, None)])
def test_layout_groups_time_points_without_brats_names(tmp_path, layout, suffixes, prefix):
    patients = ("P1", "P2", "P3", "P4")
    for patient, visit in [*product(patients, ("pre", "post")), ("P1", "relapse")]:
        write_case_files(
            tmp_path / layout.format(patient=patient, visit=visit), None, suffixes, prefix
        )
    cases = discover_cases(tmp_path)
    assert len(cases) == 9
    assert {case.patient for case in cases} == set(patients)
    assert all(case.patient in case.scans["flair"].parts for case in cases)


def test_case_ids_are_unique_and_safe_file_names(tmp_path):
    for directory in ("a/1", "b/1", "Case", "x/case", "-o <b>", "-o [b]"):
        write_case_files(tmp_path / directory, suffixes=UNPREFIXED_SUFFIXES, prefix="")
    cases = discover_cases(tmp_path)
    assert {"a_1", "b_1", "Case", "x_case"} < {case.id for case in cases}
    assert len({case.id.lower() for case in cases}) == len({case.patient for case in cases}) == 6
    assert not any(set(case.id) & set("/ <[") or case.id[0] in ".-" for case in cases)
    assert CaseFiles.model_validate_json(cases[0].model_dump_json()) == cases[0]


@pytest.mark.parametrize(
    ("archives", "expected_ids"),
    [
        (("north", "south"), ["north_001", "south_001"]),
        (("north/export", "south/export"), ["north_001", "south_001"]),
    ],
)
def test_open_datasets_prefixes_clashing_ids_with_archive_paths(tmp_path, archives, expected_ids):
    write_case_files(tmp_path / "source" / "001")
    paths = [shutil.make_archive(tmp_path / name, "zip", tmp_path / "source") for name in archives]
    with open_datasets(map(Path, paths)) as dataset:
        assert [case.id for case in dataset.cases] == expected_ids
