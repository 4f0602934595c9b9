import numpy as np
import pytest

from glioflow.data.discovery.search import discover_cases, load_case
from glioflow.errors import InputError
from tests.support.downloads import (
    SUFFIXES_2021,
    SUFFIXES_2023,
    UNPREFIXED_SUFFIXES,
    get_phantom,
    is_equal_to_phantom,
    make_arrays,
    write_brats2015_case,
    write_case_files,
)


@pytest.mark.parametrize(
    ("name", "suffixes", "labels", "explicit_edition", "scheme"),
    [
        ("Brats17_TCIA_624_1", SUFFIXES_2021, (1, 2, 4), None, "brats2021"),
        ("BraTS20_Training_001", SUFFIXES_2021, (1, 2, 4), None, "brats2021"),
        ("BraTS2021_00001", SUFFIXES_2021, (1, 2, 4), "2021", "brats2021"),
        ("BraTS-GLI-00001-001", SUFFIXES_2023, (1, 2, 3), None, "brats2023"),
        ("BraTS-SSA-00001-000", SUFFIXES_2023, (1, 2, 3), None, "brats2023"),
        ("BraTS-GLI-00001-100", SUFFIXES_2023, (1, 2, 3), None, "brats2024"),
        ("BraTS-MEN-00001-000", SUFFIXES_2023, (1, 2, 3), None, "brats2023"),
        ("BraTS-MET-00001-100", SUFFIXES_2023, (1, 2, 3), None, "brats2023"),
        ("BraTS-PED-00001-000", SUFFIXES_2023, (1, 2, 3), "2023", "brats2023"),
        ("BraTS-PED-00001-000", SUFFIXES_2023, (2, 4, 1), "2024", "paediatric2024"),
        ("BraTS-PED-00001-000", SUFFIXES_2023, (3, 4, 1), "Pediatric 2024", "paediatric2024"),
        # Converted and renamed copies.
        ("BraTS-SSA-00001-000", SUFFIXES_2021, (1, 2, 4), None, "brats2021"),
        ("BraTS2021_00001", SUFFIXES_2023, (1, 2, 3), None, "brats2023"),
        ("renamed", SUFFIXES_2021, (1, 2, 4), None, "brats2021"),
        ("renamed", SUFFIXES_2021, (2, 1, 3), "decathlon", "decathlon"),
        (
            "BraTS2021_1",
            SUFFIXES_2021,
            (2, 1, 4),
            "1=oedema,2=necrosis,4=enhancing",
            "1=oed,2=nec,4=enh",
        ),
        # An adult case in a dataset that is read with a paediatric edition.
        ("BraTS-GLI-00001-000", SUFFIXES_2023, (1, 2, 3), "paediatric2024", "brats2023"),
    ],
)
def test_load_case_uses_label_scheme_of_each_edition(
    tmp_path, name, suffixes, labels, explicit_edition, scheme
):
    write_case_files(tmp_path / "download" / name, make_arrays(0, labels), suffixes)
    case = load_case(tmp_path, explicit_edition)
    assert (case.id, case.scheme.name) == (name, scheme)
    assert is_equal_to_phantom(case)


@pytest.mark.parametrize(
    ("name", "suffixes", "prefix"),
    [
        ("BraTS-PED-00001-000", SUFFIXES_2023, None),
        ("BraTS-PED-00001-000", SUFFIXES_2021, None),
        ("BraTS-GLI-00001-100", SUFFIXES_2021, None),
        ("renamed", SUFFIXES_2023, None),
        ("renamed", (*SUFFIXES_2021[:4], "_label"), None),
        ("renamed", UNPREFIXED_SUFFIXES, ""),
    ],
)
def test_ambiguous_label_scheme_requires_edition(tmp_path, name, suffixes, prefix):
    write_case_files(tmp_path / name, make_arrays(0, (1, 2, 2)), suffixes, prefix)
    [files] = discover_cases(tmp_path)
    with pytest.raises(InputError, match=r"label scheme cannot be inferred.*--edition"):
        files.load_case()
    assert files.load_case(labelled=False).id == name


def test_discover_rejects_conflicting_or_unknown_edition(tmp_path):
    write_case_files(tmp_path / "BraTS2021_00001")
    with pytest.raises(InputError, match="named as in the 2021 edition"):
        discover_cases(tmp_path, "2024")
    with pytest.raises(InputError, match="'2031' is not an edition"):
        discover_cases(tmp_path, "2031")


@pytest.mark.parametrize("name", ["patient01", "BraTS2021_00001"])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [((1, 1, 1), "only the label 1"), ((2, 1, 2), "inside its core"), ((0, 0, 0), "is empty")],
)
def test_mask_that_contradicts_its_name_needs_explicit_labels(tmp_path, name, labels, cause):
    write_case_files(tmp_path / name, make_arrays(0, labels))
    with pytest.raises(InputError, match=f"{cause}.*--edition"):
        load_case(tmp_path)
    assert load_case(tmp_path, "1=oedema,2=enhancing").scheme.name == "1=oed,2=enh"


def test_core_label_that_includes_enhancing_tumour_is_rejected(tmp_path):
    write_case_files(tmp_path / "patient01", make_arrays(0, (1, 2, 1)))
    with pytest.raises(InputError, match="its core enhances in T1ce"):
        load_case(tmp_path)


@pytest.mark.parametrize("name", ["patient01", "Brats18_TCIA10_1_1"])
@pytest.mark.parametrize("labels", [(1, 2, 2), (2, 2, 2), (4, 2, 4)])
def test_mask_that_lacks_a_label_is_read(tmp_path, name, labels):
    volumes = make_arrays(0, labels)
    write_case_files(tmp_path / name, volumes)
    assert np.array_equal(load_case(tmp_path).truth.to_volume().voxels, volumes[4])


def test_cavity_label_is_in_no_region(tmp_path):
    write_case_files(tmp_path / "BraTS-GLI-00001-100", make_arrays(0, (4, 2, 3)), SUFFIXES_2023)
    truth, expected = load_case(tmp_path).truth, get_phantom().truth
    assert np.array_equal(truth.get_region_mask("tc"), expected.get_region_mask("et"))


def test_mask_header_scheme_overrides_file_names(tmp_path):
    *_, mask = write_case_files(tmp_path / "case")
    get_phantom().truth.save(mask, "decathlon")
    assert is_equal_to_phantom(load_case(tmp_path))


@pytest.mark.parametrize("nested", [True, False])
def test_brats2015_same_name_in_two_grades_is_two_patients(tmp_path, nested):
    write_brats2015_case(
        tmp_path / "HGG" / "brats_2013_pat0001_1", make_arrays(0, (3, 2, 4)), nested
    )
    write_brats2015_case(tmp_path / "LGG" / "brats_2013_pat0001_1", make_arrays(1), nested)
    hgg_case, lgg_case = discover_cases(tmp_path)
    assert (hgg_case.id, lgg_case.id) == ("HGG_brats_2013_pat0001_1", "LGG_brats_2013_pat0001_1")
    assert (hgg_case.grade, lgg_case.grade) == ("HGG", "LGG")
    assert is_equal_to_phantom(hgg_case.load_case(), 0)
    assert is_equal_to_phantom(lgg_case.load_case(), 1)
    separate_patients = [discover_cases(tmp_path / grade)[0].patient for grade in ("HGG", "LGG")]
    assert separate_patients == [hgg_case.patient, lgg_case.patient]
    assert hgg_case.patient != lgg_case.patient


def test_brats2013_patient_numbers_are_per_grade(tmp_path):
    for grade in ("HG", "LG"):
        write_brats2015_case(tmp_path / grade / "0001")
    assert len({discover_cases(tmp_path / grade)[0].patient for grade in ("HG", "LG")}) == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("BraTS-GLI-00008-000", "BraTS-GLI-00008-101"),
        ("BraTS2021_00008", "BraTS-GLI-00008-001"),
        ("Brats17_TCIA_624_1", "BraTS19_TCIA13_624_1"),
        ("brats_tcia_pat153_0002", "brats_tcia_pat153_0109"),
    ],
)
def test_time_points_and_later_editions_have_one_patient(tmp_path, first, second):
    for name in (first, second, "BraTS-SSA-00008-000"):
        (tmp_path / f"{name}_flair.nii").touch()
    patients = {case.id: case.patient for case in discover_cases(tmp_path)}
    assert patients[first] == patients[second] != patients["BraTS-SSA-00008-000"]
