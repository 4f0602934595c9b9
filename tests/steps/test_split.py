import shutil
from dataclasses import replace

import pytest

from glioflow.data.quality import deduplication
from glioflow.data.splitting.assignment_log import (
    AssignmentRecord,
    CaseIdentity,
    SplitAssignmentLog,
)
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import Split
from glioflow.data.validation.case_table import analyze_cases
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.errors import InputError
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.registry.registration import register_bundle
from glioflow.steps.evaluate import evaluate_model
from tests.support.bundles import make_bundle
from tests.support.cohorts import (
    make_cohort,
    make_settings,
    write_patient,
    write_patients,
    write_real_patient,
)


@pytest.fixture
def data(tmp_path):
    return write_patients(tmp_path / "data", range(8))


@pytest.fixture
def run_split(tmp_path):
    """A function that runs ingest, validate and split, and returns each case's subset."""

    def get_subsets(source, **data):
        _, directory = make_cohort(make_settings(tmp_path, source, **data))
        split = Split.from_file(directory / "split.json")
        return {case_id: member.subset for member in split.assignments for case_id in member.cases}

    return get_subsets


def find_case(subsets, subset):
    return next(case_id for case_id in subsets if subsets[case_id] == subset)


def rescale_scans(directory):
    for path in directory.iterdir():
        if "seg" not in path.name:
            scan = read_volume(path)
            write_volume(replace(scan, voxels=scan.voxels.astype("float32") * 1.7), path)


def test_split_assignments_are_stable_as_data_grows(data, run_split):
    subsets = run_split(data)
    for start, end in ((8, 9), (9, 13), (13, 30), (30, 80)):
        grown = run_split(write_patients(data, range(start, end)))
        assert len(grown) == end
        assert grown.items() >= subsets.items()
        subsets = grown
    assert [list(subsets.values()).count(subset) for subset in ("validation", "test")] == [14, 16]


def test_split_matches_renamed_and_rescaled_patient(tmp_path, data, run_split):
    subsets = run_split(data)
    removed_id = find_case(subsets, "test")
    shutil.rmtree(data / removed_id)
    run_split(write_patients(data, range(8, 12)))
    rescale_scans(write_patient(data, int(removed_id[1:]), "Newcomer"))
    assert run_split(data)["Newcomer"] == "test"
    (entry,) = Cohort.load_current(make_settings(tmp_path).state).select_cases(["Newcomer"])
    assert entry.patient == removed_id


def test_split_matches_renumbered_patients(tmp_path, data, run_split):
    before = run_split(data)
    for number in range(8):
        write_patient(tmp_path / "renumbered", number, f"P{(number + 1) % 8:03}")
    after = run_split(tmp_path / "renumbered")
    assert [after[f"P{(n + 1) % 8:03}"] for n in range(8)] == [before[f"P{n:03}"] for n in range(8)]


def test_split_groups_time_points_of_a_patient(tmp_path, run_split):
    for visit in range(2):
        for n in range(7):
            write_patient(tmp_path / "data", 10 * visit + n, f"BraTS-GLI-{n:05}-{visit:03}")
        subsets = run_split(tmp_path / "data", edition="2021")
    assert len(subsets) == 14
    assert all(subsets[case_id] == subsets[f"{case_id[:-3]}000"] for case_id in subsets)


def test_split_rejects_renamed_test_patient_in_training_data(tmp_path, data, run_split):
    test = write_patients(tmp_path / "test", (20, 21))
    rescale_scans(write_patient(data, 20, "Innocent"))
    write_patient(data, 21)
    with pytest.raises(InputError, match="Innocent: the same patient as the test case P020"):
        run_split(data, test=test)
    subsets = run_split(data, test=test, skip_invalid=True)
    assert [case_id for case_id in subsets if subsets[case_id] == "test"] == ["P020", "P021"]
    excluded = Cohort.load_current(make_settings(tmp_path).state).manifest.excluded
    assert sorted(excluded) == ["Innocent", "P021~train"]


def test_split_accepts_test_directory_inside_source(data, run_split):
    subsets = run_split(data, test=write_patients(data / "test", (20, 21)))
    assert len(subsets) == 10
    assert [case_id for case_id in subsets if subsets[case_id] == "test"] == ["P020", "P021"]


def test_split_rejects_training_patient_in_test_subset(tmp_path, data, run_split):
    subsets = run_split(data)
    training_id = find_case(subsets, "train")
    shutil.rmtree(data / training_id)
    write_patient(tmp_path / "test", int(training_id[1:]), "Fresh")
    with pytest.raises(InputError, match="Fresh cannot be in the test subset"):
        run_split(data, test=tmp_path / "test")


def test_split_never_trains_on_earlier_test_patients(tmp_path, data, run_split, capsys):
    before = run_split(data)
    after = run_split(data, test=write_patients(tmp_path / "test", [20]))
    assert {
        case_id: subset.replace("unused", "test") for case_id, subset in after.items()
    } == before | {"P020": "test"}
    assert list(after.values()).count("test") == 1
    assert f"Not used: {find_case(before, 'test')}" in capsys.readouterr().err


def test_split_rejects_empty_test_subset(tmp_path, data, run_split):
    run_split(data, test=write_patients(tmp_path / "test", [20]))
    with pytest.raises(InputError, match=r"test subset of data version .* is empty"):
        run_split(data)


def write_merging_csv(data, patients_by_id):
    rows = ["id,patient,t1,t1ce,t2,flair,seg,labels"]
    for case_id in sorted(path.name for path in data.iterdir()):
        files = ",".join(
            f"{data}/{case_id}/{case_id}_{role}.nii.gz" for role in rows[0].split(",")[2:7]
        )
        rows.append(f"{case_id},{patients_by_id.get(case_id, case_id)},{files},2021")
    (data.parent / "cases.csv").write_text("\n".join(rows))
    return data.parent / "cases.csv"


def record_released_assignments(settings, assignments):
    """Write the log of version 0.1.0, from the patient name and subset of each case ID."""
    version = snapshot_dataset(settings.data, settings.state)
    records = [
        AssignmentRecord(
            identity=CaseIdentity(
                key=row.case.key, names=(name,), signature=row.analysis.signature
            ),
            patient=name,
            subset=subset,
        )
        for row in analyze_cases(version.cases, version.store)[0]
        for name, subset in [assignments[row.case.id]]
    ]
    SplitAssignmentLog.from_state(settings.state, synthetic=True).append_records(records)


def test_split_repair_is_durable_and_names_exposed_versions(
    tmp_path, data, run_split, capsys, tracking_uri
):
    settings = make_settings(tmp_path, data)
    cohort, split = make_cohort(settings)
    subsets = Split.load_current(settings.state).subsets
    tested, trained = find_case(subsets, "test"), find_case(subsets, "train")
    for name, patients in (("exposed", [trained]), ("unexposed", [])):
        bundle = make_bundle(tmp_path / name, train_patients=patients)
        register_bundle(bundle, settings.tracking, settings.state)

    assert run_split(write_merging_csv(data, {tested: trained})) == subsets | {tested: "train"}
    messages = capsys.readouterr().err
    assert f"{trained} (train)" in messages
    assert f"{tested} (test)" in messages
    assert f": unet/1 (as {trained})." in messages
    assert "unet/2" not in messages
    stale = EvaluationCohort(
        Cohort.from_directory(cohort, settings.state), Split.from_file(split / "split.json")
    )
    assert Split.load_for_version(stale.split.version, settings.state).subsets[tested] == "train"
    with pytest.raises(InputError, match=f"trained or calibrated on 1 of .* {tested}"):
        evaluate_model(settings, tmp_path / "exposed", tmp_path, cohort, split, tmp_path / "out")
    comparison = compare_versions(settings.tracking, "unet", 1, stale, settings.gate)
    assert [pair.patient for pair in comparison.sorted_pairs] == sorted(
        {*stale.split.test} - {tested}
    )

    shutil.rmtree(data / trained)
    write_patient(data, 30, tested)
    assert run_split(data)[tested] == "train"
    assert "one patient" not in capsys.readouterr().err


def test_follow_up_without_site_prefix_joins_its_patient(tmp_path, data, run_split, tracking_uri):
    for index, site in enumerate(("siteA", "siteB"), 20):
        write_patient(data / site, index, "001")
    first_ids = set(run_split(data))
    follow_up = write_patient(tmp_path / "later", 30, "001_fu1")
    for case_directory in data.glob("P*"):
        shutil.copytree(case_directory, follow_up.parent / case_directory.name)
    run_split(follow_up.parent)
    assignments = Split.load_current(make_settings(tmp_path).state).assignments
    (assignment,) = (item for item in assignments if "001_fu1" in item.cases)
    assert "001_fu1" not in first_ids
    assert assignment.patient in ("siteA_001", "siteB_001")


def test_split_repair_holds_when_it_empties_test_subset(tmp_path, data, run_split, tracking_uri):
    subsets = run_split(data)
    tested = [case_id for case_id in subsets if subsets[case_id] == "test"]
    source = write_merging_csv(data, dict.fromkeys(tested, find_case(subsets, "train")))
    with pytest.raises(InputError, match=r"test subset .* is empty"):
        run_split(source)
    assert Split.load_current(make_settings(tmp_path).state).test == []
    grown = run_split(write_patients(data, range(8, 11)))
    assert {grown[case_id] for case_id in tested} == {"train"}


def test_split_repairs_visits_that_release_recorded_as_patients(tmp_path, run_split, tracking_uri):
    """Patient 1 leaks, and `week-000` must not merge the patients that share that name."""
    recorded = {
        "Patient-1_week-000": ("week-000", "train"),
        "Patient-1_week-011": ("week-011", "test"),
        "Patient-2_week-000": ("week-000", "train"),
        "Patient-3_week-020": ("week-020", "test"),
        "Patient-4_week-030": ("week-030", "validation"),
        "Patient-5-week-000": ("Patient-5-week-000", "train"),
        "Patient-5-week-040": ("Patient-5-week-040", "holdout"),
        "Cas\u00e9-6": ("Cas\u00e9-6", "test"),
        "Removed": ("Case\u0301-6", "train"),
    }
    data = tmp_path / "data"
    for index, case_id in enumerate(recorded):
        write_patient(data, index, case_id)
    record_released_assignments(make_settings(tmp_path, data), recorded)
    for case_id in ("Patient-5-week-000", "Removed"):
        shutil.rmtree(data / case_id)
        del recorded[case_id]

    assert run_split(data) == dict.fromkeys(recorded, "train") | {
        "Patient-3_week-020": "test",
        "Patient-4_week-030": "validation",
    }
    assert len(Split.load_current(make_settings(tmp_path).state).assignments) == 6


@pytest.mark.parametrize("has_stored_scans", [True, False])
def test_split_matches_patients_across_signature_versions(
    tmp_path, data, run_split, monkeypatch, has_stored_scans
):
    with monkeypatch.context() as patch:
        patch.setattr(deduplication, "SIGNATURE_VERSION", 1)
        removed_id = find_case(run_split(data), "train")
    shutil.rmtree(data / removed_id)
    rescale_scans(write_patient(tmp_path / "test", int(removed_id[1:]), "Fresh"))
    if not has_stored_scans:
        make_settings(tmp_path).state.delete_artifact("versions")
    expected = "Fresh cannot be in the test" if has_stored_scans else f"signatures of {removed_id}"
    with pytest.raises(InputError, match=expected):
        run_split(data, test=tmp_path / "test")


def test_split_of_earlier_version_is_reproduced(tmp_path, data, run_split):
    first = run_split(data, test=write_patients(tmp_path / "test", [20]), holdout_share=0.25)
    version = Split.load_current(make_settings(tmp_path).state).version
    assert list(first.values()).count("holdout") == 2
    run_split(write_patients(data, range(8, 14)))
    shutil.rmtree(data)
    assert run_split(version[:8]) == first


def test_split_separates_synthetic_and_real_assignments(tmp_path, data, run_split):
    training_id = find_case(run_split(data), "train")
    for number in range(30, 36):
        write_real_patient(tmp_path / "real", number)
    write_real_patient(tmp_path / "test", int(training_id[1:]))
    assert run_split(tmp_path / "real", test=tmp_path / "test")[training_id] == "test"
