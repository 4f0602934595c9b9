import shutil

import numpy as np
import pydicom
import pytest
from pydicom.fileset import FileSet

from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES
from glioflow.imaging.dicom.detection import is_dicom_file
from glioflow.imaging.dicom.index import index_files
from glioflow.imaging.dicom.segmentation import encode_segmentation
from glioflow.imaging.dicom.selection import parse_series_choices, select_series
from glioflow.imaging.labels import SCHEMES
from glioflow.imaging.mask import Mask
from tests.support.dicom import (
    BIRTH_DATE,
    PATIENT_NAME,
    SERIES_ATTRIBUTES,
    assert_no_identifiers,
    create_series,
    make_random_volume,
    save_datasets,
    write_manual_segmentation,
    write_series,
    write_study,
)

VOLUME = make_random_volume()
SCANS = dict.fromkeys(MODALITIES, VOLUME)
EXPECTED_NUMBERS = {"t1": 2, "t1ce": 7, "t2": 3, "flair": 4}


def index_directory(directory):
    return index_files(filter(is_dicom_file, directory.rglob("*")))


def select_in_directory(directory, *options):
    (study,) = index_directory(directory).studies
    return select_series(study, parse_series_choices(options))


def get_numbers(selection):
    return {modality: series.number for modality, series in selection.scans.items()}


def test_studies_are_grouped_by_header_and_distractors_get_reasons(tmp_path):
    write_study(tmp_path, SCANS, patient_id="ZZB", date="20240301", enhanced=True)
    write_study(tmp_path, {"t1": VOLUME}, patient_id="ZZB", date="20230101", distractors=False)
    write_study(tmp_path, SCANS, patient_id="ZZA")
    (tmp_path / "README.TXT").write_text("A viewer's manual.")
    index = index_directory(tmp_path)
    assert not index.skipped_files
    assert [(study.patient_id, study.date) for study in index.studies] == [
        ("ZZA", "20240131"),
        ("ZZB", "20230101"),
        ("ZZB", "20240301"),
    ]
    for study in index.studies[::2]:
        selection = select_series(study)
        assert (get_numbers(selection), selection.problems) == (EXPECTED_NUMBERS, ())
        assert selection.format_lines()[4:] == [
            'skipped series 1 "localizer": a localiser',
            'skipped series 5 "ep2d_diff_3scan_trace": diffusion',
            'skipped series 6 "ep2d_perf": perfusion',
            'skipped series 8 "t1_mprage_tra": a derived image',
        ]


def test_ambiguity_lists_the_candidates_and_each_selector_resolves_it(tmp_path):
    write_study(tmp_path, {"t1": VOLUME}, distractors=False)
    attributes = SERIES_ATTRIBUTES["t1"] | {"SeriesNumber": 9, "SeriesDescription": "t1 repeat"}
    series_uid = pydicom.dcmread(write_series(tmp_path, VOLUME, attributes)[0]).SeriesInstanceUID
    selection = select_in_directory(tmp_path)
    (problem,) = selection.problems
    assert not selection.scans
    for text in ('series 2 "t1_mprage_tra"', 'series 9 "t1 repeat"', "--series t1=2", "t1ce="):
        assert text in problem

    for options in (["t1ce=9"], ["T1ce=*REPEAT"], [f"t1ce={series_uid}"], ["t1ce=40", "t1ce=9"]):
        assert get_numbers(select_in_directory(tmp_path, *options)) == {"t1": 2, "t1ce": 9}
    assert get_numbers(select_in_directory(tmp_path, "t1=9", "t2=40", "t2=auto")) == {"t1": 9}
    assert not select_in_directory(tmp_path, "t1=none").problems
    assert "t1=40 matches no MR series" in select_in_directory(tmp_path, "t1=40").problems[0]
    assert "as both t1 and t2" in select_in_directory(tmp_path, "t1=9", "t2=9").problems[0]


@pytest.mark.parametrize("option", ["7", "t3=7", "t1="])
def test_an_invalid_choice_is_rejected(option):
    with pytest.raises(InputError, match="Expected one of t1, t1ce, t2, flair, seg"):
        parse_series_choices([option])


def test_a_missing_slice_is_a_problem_unless_the_scan_was_repeated(tmp_path):
    write_study(tmp_path, {"t2": VOLUME}, distractors=False)["t2"][4].unlink()
    (problem,) = select_in_directory(tmp_path).problems
    assert 'series 3 "t2_tse_tra", is unusable: 1 of its 8 slices is missing' in problem

    write_series(tmp_path, VOLUME, SERIES_ATTRIBUTES["t2"] | {"SeriesNumber": 11})
    selection = select_in_directory(tmp_path)
    assert (get_numbers(selection), selection.problems) == ({"t2": 11}, ())
    assert "is missing" in selection.format_lines()[1]


def test_the_long_echo_of_a_dual_echo_series_is_the_t2(tmp_path):
    for number, echo_time in enumerate((12, 100), 1):
        attributes = SERIES_ATTRIBUTES["t2"] | {"EchoNumbers": number, "EchoTime": echo_time}
        save_datasets(create_series(VOLUME, attributes), tmp_path / str(number))
    for options in ([], ["t2=3"]):
        selection = select_in_directory(tmp_path, *options)
        assert {path.parent.name for path in selection.scans["t2"].paths} == {"2"}
        assert "at TE 12: proton density" in selection.format_lines()[1]


def test_a_dicomdir_reveals_a_missing_last_slice(tmp_path):
    file_set = FileSet()
    for path in write_series(tmp_path / "source", VOLUME, SERIES_ATTRIBUTES["t2"]):
        file_set.add(path)
    file_set.write(tmp_path / "disc")
    assert get_numbers(select_in_directory(tmp_path / "disc")) == {"t2": 3}
    max((tmp_path / "disc").rglob("IM*")).unlink()
    assert "missing 1 of the files" in select_in_directory(tmp_path / "disc").problems[0]


def test_copies_and_damaged_files_are_reported_and_files_need_no_preamble(tmp_path):
    datasets = create_series(VOLUME, SERIES_ATTRIBUTES["t2"])
    for index, dataset in enumerate(datasets):
        del dataset.file_meta
        dataset.save_as(tmp_path / f"{index}", implicit_vr=True)
    shutil.copy(tmp_path / "0", tmp_path / "copy")
    (tmp_path / "damaged").write_bytes(bytes(128) + b"DICM\x02\0")
    index = index_directory(tmp_path)
    assert index.studies[0].series[0].grid.is_aligned_with(VOLUME.grid)
    assert list(index.skipped_files) == [tmp_path / "copy", tmp_path / "damaged"]
    assert "a copy of another file" in index.skipped_files[tmp_path / "copy"]


def test_identifiers_in_descriptions_and_paths_are_redacted(tmp_path):
    description = f"t2 {PATIENT_NAME.upper()} {BIRTH_DATE}\n"
    write_series(tmp_path, VOLUME, SERIES_ATTRIBUTES["t2"] | {"SeriesDescription": description})
    index = index_directory(tmp_path)
    assert index.studies[0].series[0].label == 'series 3 "t2 ***^*** ***"'
    assert index.redact("ZZPLANTEDFAMILY_25.07.1931/IM1") == "***_***/IM1"
    assert_no_identifiers(repr(index))


def test_only_a_manual_seg_on_a_selected_series_is_the_ground_truth(tmp_path):
    paths = write_study(tmp_path, {"t2": VOLUME, "flair": VOLUME}, distractors=False)
    mask = Mask(VOLUME.with_voxels((VOLUME.voxels > 1500).astype(np.uint8)), SCHEMES["brats2021"])
    (tmp_path / "prediction").write_bytes(encode_segmentation(mask, paths["t2"], "unet/1"))
    assert select_in_directory(tmp_path).segmentation is None
    assert select_in_directory(tmp_path, "seg=9001").segmentation_modality == "t2"

    write_manual_segmentation(tmp_path / "manual", mask, paths["flair"])
    selection = select_in_directory(tmp_path)
    assert (selection.segmentation.number, selection.segmentation_modality) == (300, "flair")
    assert "drawn on series 4" in select_in_directory(tmp_path, "flair=none").segmentation_problem

    write_manual_segmentation(tmp_path / "second", mask, paths["flair"], series_number=301)
    selection = select_in_directory(tmp_path)
    assert "--series seg=300" in selection.segmentation_problem
    assert not selection.problems
