import pytest

from glioflow.data.discovery.search import discover_cases
from glioflow.errors import InputError
from tests.support.downloads import is_equal_to_phantom, make_arrays, write_case_files

HEADER = "id,patient,t1,t1ce,t2,flair,seg,labels,grade,site"
ROWS = [
    "first,Zoë,a/1.nii,a/2.nii,a/3.nii,a/4.nii,a/5.nii,decathlon,hgg,north",
    "second,Zoë,b/1.nii,b/2.nii,b/3.nii,b/4.nii,b/5.nii,2021,,",
]
VALID_CSV = "\n".join([HEADER, *ROWS, ""])


def discover_csv(text, directory, edition=None, encoding="utf-8"):
    (directory / "cases.csv").write_bytes(text.encode(encoding))
    return discover_cases(directory / "cases.csv", edition)


def test_csv_rows_use_their_label_scheme(tmp_path):
    write_case_files(
        tmp_path / "a", make_arrays(0, (2, 1, 3)), "12345", prefix="", extension=".nii"
    )
    write_case_files(tmp_path / "b", make_arrays(1), "12345", prefix="", extension=".nii")
    first, second = discover_csv(VALID_CSV, tmp_path)
    assert is_equal_to_phantom(first.load_case(), 0)
    assert is_equal_to_phantom(second.load_case(), 1)
    assert (first.patient, first.grade, first.site) == (second.patient, "HGG", "north")


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", "\t"),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\n\n,,,,\n"),
        "Cohort of May, with T1 and FLAIR\n\n" + VALID_CSV,
        VALID_CSV.replace(HEADER, HEADER.upper()),
        VALID_CSV.replace(
            HEADER, "Case ID,Subject,T1 path,T1-Gd,T2w,FLAIR,Mask,Label scheme,Grade,Site"
        ),
        VALID_CSV.replace(",", " , ").replace("\n", ",,\n"),
        VALID_CSV.replace("/", "\\"),
        "\ufeffsep=;\r\nCohort;;\r\n;;\r\n"
        + VALID_CSV.replace(HEADER, HEADER.title()).replace(",", ";"),
    ],
    ids=range(10),
)
def test_csv_spreadsheet_dialects_give_equal_cases(tmp_path, text):
    assert discover_csv(text, tmp_path) == discover_csv(VALID_CSV, tmp_path)


def test_csv_file_names_do_not_imply_label_scheme(tmp_path):
    paths = write_case_files(tmp_path / "BraTS2021_00001")
    text = "t1,t1ce,t2,flair,seg\n" + ",".join(map(str, paths))
    with pytest.raises(InputError, match="--edition"):
        discover_csv(text, tmp_path)[0].load_case()
    [case] = discover_csv(text, tmp_path, "2021")
    assert case.id == "BraTS2021_00001"
    assert is_equal_to_phantom(case.load_case())


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (VALID_CSV.replace("flair", "dwi"), "no header with the columns"),
        (VALID_CSV.replace("site", "mask"), "more than one column for seg"),
        (HEADER, "lists no cases"),
        (VALID_CSV.replace("second", "first"), "line 3: duplicate id first"),
        (VALID_CSV.replace("decathlon", "mine"), "line 2: 'mine' is not an edition"),
        (VALID_CSV.replace("decathlon", "1=oedema,2=necrosis"), "line 2: more cells than columns"),
        (VALID_CSV + "third", "line 4: the row has no scan path"),
    ],
    ids=range(7),
)
def test_invalid_csv_error_names_line_and_cause(tmp_path, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        discover_csv(text, tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_csv_rejects_non_utf8_encoding(tmp_path, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        discover_csv(VALID_CSV, tmp_path, encoding=encoding)


def test_csv_empty_cell_is_missing_scan(tmp_path):
    first, _ = discover_csv(VALID_CSV.replace("a/3.nii", ""), tmp_path)
    assert first.problems[0].startswith("first: no T2 scan")


def test_csv_explicit_patient_keeps_brats_alias(tmp_path):
    first, second = discover_csv(VALID_CSV.replace("first", "BraTS2021_00008"), tmp_path)
    assert (first.patient_names, second.patient_names) == (("Zoë", "BraTS-GLI-00008"), ("Zoë",))


@pytest.mark.parametrize(
    "text",
    [
        "patient,t1,t1ce,t2,flair\np1,pre/p1_t1.nii,b,c,d\np1,post/p1_t1.nii,f,g,h\n",
        "id,patient,t1,t1ce,t2,flair\np 1,p 1,a,b,c,d\nlater,p 1,e,f,g,h\n",
    ],
    ids=["colliding_ids", "sanitized_id"],
)
def test_csv_explicit_patient_survives_case_id_changes(tmp_path, text):
    first, second = discover_csv(text, tmp_path)
    assert first.id != second.id
    assert first.patient == second.patient
