from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glioflow.data.settings import DataSettings
from glioflow.data.splitting.split import PatientAssignment, Split, allocate_subsets
from glioflow.errors import InputError
from glioflow.storage.documents import compute_content_hash

DEFAULTS = DataSettings()
FRACTIONS = {"validation": DEFAULTS.validation_share, "test": DEFAULTS.test_share}


def make_patients(count, grade="", site=""):
    names = (f"{grade}{site}{index}" for index in range(count))
    return [
        PatientAssignment(
            patient=name,
            cases={f"{name}-{visit}": compute_content_hash(name, visit) for visit in range(2)},
            grade=grade,
            site=site,
        )
        for name in names
    ]


def count_subsets(assignments):
    return Counter(assignment.subset for assignment in assignments)


def test_allocate_subsets_with_default_fractions():
    assert count_subsets(allocate_subsets(make_patients(6), [], FRACTIONS)) == {
        "train": 4,
        "validation": 1,
        "test": 1,
    }
    assert count_subsets(allocate_subsets(make_patients(48), [], FRACTIONS | {"test": 0})) == {
        "train": 40,
        "validation": 8,
    }


def test_allocate_subsets_fills_each_subset_before_adding_more():
    fractions = {"validation": 0.85, "test": 0.01, "holdout": 0.01}
    assert count_subsets(allocate_subsets(make_patients(6), [], fractions)) == {
        "train": 1,
        "validation": 3,
        "test": 1,
        "holdout": 1,
    }


@given(st.lists(st.integers(2, 60), min_size=3, max_size=6))
def test_allocate_subsets_approximates_fractions_per_stratum(sizes):
    strata = [
        make_patients(size, "HL"[index % 2], f"site{index}") for index, size in enumerate(sizes)
    ]
    assignments = allocate_subsets(
        [assignment for stratum in strata for assignment in stratum], [], FRACTIONS
    )
    for index, size in enumerate(sizes):
        counts = count_subsets(
            assignment for assignment in assignments if assignment.site == f"site{index}"
        )
        for subset, fraction in FRACTIONS.items():
            assert abs(counts[subset] - fraction * size) < 2


def test_allocate_subsets_fills_underfilled_subset():
    assigned = [assignment.with_subset("train") for assignment in make_patients(16, "H")]
    assert count_subsets(allocate_subsets(make_patients(4, "L"), assigned, {"test": 0.2})) == {
        "test": 4
    }


@given(st.integers(8, 40), st.integers(2, 5))
def test_folds_partition_train_and_validation_patients(count, fold_count):
    split = Split(version="v", assignments=allocate_subsets(make_patients(count), [], FRACTIONS))
    test_ids = []
    for fold_index in range(fold_count):
        fold = split.make_fold(fold_index, fold_count)
        assert fold.train
        assert fold.validation
        assert sorted(fold.train + fold.validation + fold.test) == sorted(
            split.train + split.validation
        )
        test_ids += fold.test
    assert sorted(test_ids) == sorted(split.train + split.validation)


@pytest.mark.parametrize(("fold_index", "fold_count"), [(0, 9), (3, 3), (-1, 3)])
def test_make_fold_rejects_invalid_index_or_count(fold_index, fold_count):
    with pytest.raises(InputError, match="cannot form fold"):
        Split(version="v", assignments=allocate_subsets(make_patients(6), [], FRACTIONS)).make_fold(
            fold_index, fold_count
        )


def test_content_hash_depends_on_content_and_subsets_not_names():
    first, second = (assignment.with_subset("train") for assignment in make_patients(2))
    renamed = PatientAssignment(
        patient="x", cases=dict(zip("ab", first.cases.values(), strict=True))
    )

    def compute_hash(*assignments):
        return Split(version="v", assignments=list(assignments)).content_hash

    assert (
        compute_hash(first, second)
        == compute_hash(second, renamed.with_subset("train"))
        != compute_hash(first.with_subset("test"), second)
    )
