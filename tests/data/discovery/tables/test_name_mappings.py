import pytest

from glioflow.data.discovery.search import discover_cases
from glioflow.errors import InputError


def test_name_mappings_add_grade_site_and_aliases(tmp_path):
    for name in ("BraTS-GLI-01400-000", "Brats18_CBICA_XYZ_1"):
        (tmp_path / f"{name}_flair.nii").touch()
    (tmp_path / "name_mapping.csv").write_text(
        "Grade,BraTS_2017_subject_ID,BraTS_2018_subject_ID\nLGG,NA,Brats18_2013_90_1\n"
    )
    (tmp_path / "BraTS21-17_Mapping.csv").write_text(
        "BraTS2021;BraTS2018;Site No (origin);Local ID\n"
        "BraTS2021_01400;Brats18_2013_90_1;4.0;brats_2013_pat0090_1_LGG\nBraTS2021_01401;N/A;7;N/A\n"
    )
    mapped, unmapped = discover_cases(tmp_path)
    assert (mapped.grade, mapped.site) == ("LGG", "site 4")
    assert mapped.aliases == ("BraTS_2013_90", "LGG_brats_2013_pat0090")
    assert (unmapped.grade, unmapped.site, unmapped.aliases) == (None, "CBICA", ())
    (tmp_path / "name_mapping.csv").write_text("<html>")
    with pytest.raises(InputError, match=r"name_mapping\.csv lacks the BraTS subject ID columns"):
        discover_cases(tmp_path)
