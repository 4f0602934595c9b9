import csv

import pytest

from glioflow.data.discovery.patients import correct_stored_patient
from glioflow.data.discovery.search import search_source

MODALITIES = ("t1", "t1ce", "t2", "flair")


def create_cases(root, prefixes):
    """Create empty scans. A prefix that ends in a slash is a directory of unprefixed files."""
    for prefix in prefixes:
        for modality in MODALITIES:
            path = root / f"{prefix}{'' if prefix.endswith('/') else '_'}{modality}.nii.gz"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


@pytest.mark.parametrize(
    "layout",
    [
        {
            "sub-01": "sub-01/ses-a/anat/sub-01_ses-a sub-01/ses-b/anat/sub-01_ses-b",
            "sub-02": "sub-02",
        },
        {"Patient-001": "Patient-001-week-000 Patient-001-week-012-1", "Patient-2": "Patient-2"},
        {"A": "A A_tp2 A_visit-3 A_6months A_followup A_postop", "B": "B_baseline"},
        {"A7": "A7_20200131 A7_2021-02-28 A7_03.04.2022 20230101_A7 A7_t3 A7_scan2 A7_fu_2"},
        {"A7": "A7week1 A7_20200131_093000", "001": "001/t0/ 001/scan2/"},
        {"P1": "P1_1 P1_02 P1b", "P10": "P10_1", "P11": "P11"},
        {"Patient2001": "Patient2001_scan1 Patient2001_scan2", "P2002": "P2002_scan1"},
        {name: f"fold{index % 2}/{name}" for index, name in enumerate("abcde")},
        {"UPENN-GBM-00001": "UPENN-GBM-00001_11 UPENN-GBM-00001_21"},
        {"UCSF-PDGM-0433": "UCSF-PDGM-0433 UCSF-PDGM-0433_FU007d UCSF-PDGM-0315"},
        {"TCGA-02-0006": "a/TCGA-02-0006_1996.08.23 b/TCGA-02-0006_1997.01.02"},
        {
            "Patient-1": "Patient-1/week-000/ Patient-1/week-011/",
            "Patient-2": "Patient-2/week-000/",
        },
        {"smith": "smith/week-001/ smith/week-002/ smith/2020-01-31/", "jones": "jones/week-004/"},
        {"smith": "smith/pre/8837 smith/post/9921", "jones": "jones/pre/1123"},
        {"P1": "P1/8837/ P1/9921/", "P2": "P2/1123/"},
        {"A": "pre/A post/A", "B": "pre/B post/B"},
        {"smith": "smith/image", "jones": "jones/image"},
        {"siteA_001": "siteA/001", "siteB_001": "siteB/001", "002": "siteB/002"},
        {"siteA_P1": "siteA/P1/pre/ siteA/P1/post/", "siteB_P1": "siteB/P1/pre/"},
        {name: name for name in ("scan_01", "scan_02", "site1_01", "site1_02", "glioma_scan_1")},
        {name: name for name in ("Phantom_1_0000", "Phantom_1_0001", "Phantom_2_0000")},
        {name: name for name in ("patient_20190304", "patient_20190305", "pretz", "case_2020_001")},
        {name: f"{'north' if name < 'd' else 'south'}/{name}" for name in "abcde"},
        {"Cas\u00e9": "Cas\u00e9_week1 Case\u0301_week2"},
    ],
    ids=lambda layout: next(iter(layout.values()))[:40],
)
def test_search_source_groups_time_points(tmp_path, layout):
    expected = {prefix: patient for patient, text in layout.items() for prefix in text.split()}
    create_cases(tmp_path, expected)
    result = search_source(tmp_path)
    patients = {
        str(case.scans["t1"].relative_to(tmp_path)).removesuffix("t1.nii.gz").removesuffix("_"): (
            case.patient_names[0]
        )
        for case in result.cases
    }
    assert (patients, result.patient_problem) == (expected, None)


def test_visit_directory_as_source_takes_patient_from_parent(tmp_path):
    create_cases(tmp_path, ["Patient-1/week-011/"])
    assert search_source(tmp_path / "Patient-1/week-011").cases[0].patient == "Patient-1"


@pytest.mark.parametrize(
    "prefixes",
    [
        "north/001 south/001 south/002",
        "smith/x1/ smith/x2/ jones/x1/ miller/x3/",
        "smith/8837/ smith/9921/ jones/1123/",
        "101-01 101-02 102-01",
        "P001 P001_second",
        "GB7_2019 GB7_2021 GB8_2019",
        "MRN1/ACC10 MRN1/ACC11 MRN1/ACC12 MRN2/ACC20 MRN2/ACC21",
        "smith_scan1 smith_scan2 smith_scan3 jones_scan1",
        "aa/aa_1 aa/aa_2 aa/aa_3 bb/bb_1",
        "GBM2001_v1 GBM2001_v2 GBM2001_v3 GBM2002_v1",
        "data/week1/ data/week2/",
    ],
)
def test_ambiguous_layout_shows_csv_that_resolves_it(tmp_path, prefixes):
    create_cases(tmp_path, prefixes.split())
    table = search_source(tmp_path).patient_problem.partition("\n")[2]
    (tmp_path / "cases.csv").write_text(table.replace("PATIENT", "X"))
    result = search_source(tmp_path / "cases.csv")
    assert (result.patient_problem, {case.patient for case in result.cases}) == (None, {"X"})
    assert all(path.exists() for case in result.cases for path in case.list_paths())


@pytest.mark.parametrize(
    ("patients", "expected"),
    [
        (("Cas\u00e9-1", "Case\u0301-1\u200b"), ["Cas\u00e9-1"] * 2),
        (("P1_1", "P1_2"), ["P1_1", "P1_2"]),
        (("", ""), ["P1", "P1"]),
    ],
)
def test_csv_patient_is_normalized_and_overrides_names(tmp_path, patients, expected):
    with (tmp_path / "cases.csv").open("w", encoding="utf-8") as file:
        rows = [(f"P1_{index}", patient, *MODALITIES) for index, patient in enumerate(patients, 1)]
        csv.writer(file).writerows([("id", "patient", *MODALITIES), *rows])
    cases = search_source(tmp_path / "cases.csv").cases
    assert [case.patient_names[0] for case in cases] == expected


@pytest.mark.parametrize(
    ("case_id", "stored_patient", "expected"),
    [
        ("P1-week-000", "P1-week-000", "P1"),
        ("P1_week-000", "week-000", "P1"),
        ("P2_week-000", "P1_week-000", "P2"),
        ("001_t0", "t0", "001"),
        ("P1_x", "x", "P1"),
        ("a", "smith_1970-01-31", "smith_1970-01-31"),
        ("a", "BraTS2021_00001", "BraTS2021_00001"),
        ("a-pre", "smith", "smith"),
    ],
)
def test_correct_stored_patient_changes_only_inferred_names(case_id, stored_patient, expected):
    assert correct_stored_patient(case_id, stored_patient)[0] == expected
