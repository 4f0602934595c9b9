import numpy as np
import pytest
from scipy import stats

from glioflow.errors import InputError
from glioflow.evaluation.aggregation import Scores, compute_bootstrap_interval
from glioflow.evaluation.metrics.case_metrics import CaseScore


def make_case_score(case_id, dice, patient=None, ml=20.0, et_ml=1.0, **attributes):
    return CaseScore(
        id=case_id,
        patient=patient or case_id,
        dice={"wt": dice, "et": dice},
        hd95={"wt": 1, "et": 1},
        true_ml={"wt": ml, "et": et_ml},
        **attributes,
    )


def test_time_points_are_averaged_per_patient():
    time_points = [
        make_case_score(f"a-{number}", dice, "a") for number, dice in enumerate([0.1, 0.2, 0.3])
    ]
    scores = Scores.from_cases([*time_points, make_case_score("b", 1.0)], "m")
    assert [(patient.id, patient.dice["wt"]) for patient in scores.patients] == [
        ("a", pytest.approx(0.2)),
        ("b", 1),
    ]
    assert scores.mean.dice["wt"] == pytest.approx(0.6)
    assert scores.overall.low.dice["wt"] == pytest.approx(0.2)


def test_with_et_includes_only_patients_with_enhancing_tumour():
    scores = Scores.from_cases([make_case_score("a", 0.8), make_case_score("b", 0.0, et_ml=0)], "m")
    assert (scores.mean.dice["et"], scores.with_et.mean.dice["et"]) == (0.4, 0.8)
    assert scores.with_et.low is None
    assert Scores.from_cases([make_case_score("b", 0.0, et_ml=0)], "m").with_et is None


def test_groups_partition_patients_by_each_attribute():
    cases = [
        make_case_score("a", 0.9, ml=120, grade="HGG", site="CBICA"),
        make_case_score("b", 0.7, ml=50, grade="HGG"),
        make_case_score("c", 0.2, ml=0, grade="LGG"),
    ]
    means = {
        attribute: {name: (group.patients, group.mean.dice["wt"]) for name, group in groups.items()}
        for attribute, groups in Scores.from_cases(cases, "m").groups.items()
    }
    assert means["grade"] == {"HGG": (2, 0.8), "LGG": (1, 0.2)}
    assert means["site"] == {"CBICA": (1, 0.9), "unknown": (2, pytest.approx(0.45))}
    assert list(means["size"].values()) == [(1, 0.2), (1, 0.7), (1, 0.9)]


def test_bootstrap_interval_matches_scipy():
    values = np.random.default_rng(1).beta(5, 1, 40)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    assert compute_bootstrap_interval(values) == pytest.approx(
        expected.confidence_interval, abs=0.004
    )


def test_scores_round_trip_through_json(tmp_path):
    cases = [make_case_score("a", 0.9), make_case_score("b", 0.7)]
    scores = Scores.from_cases(cases, "m", baseline=Scores.from_cases(cases[::-1], "threshold"))
    scores.write_file(tmp_path / "scores.json")
    assert Scores.from_file(tmp_path / "scores.json") == scores


def test_scores_reject_empty_case_list():
    with pytest.raises(InputError, match="no patient"):
        Scores.from_cases([], "m")


def test_unassessed_region_is_averaged_over_the_other_cases():
    without_et = CaseScore(
        id="a-0", patient="a", dice={"wt": 0.2}, hd95={"wt": 1}, true_ml={"wt": 20}
    )
    other_patient = without_et.model_copy(update={"id": "b", "patient": "b"})

    scores = Scores.from_cases([without_et, make_case_score("a-1", 0.8, "a"), other_patient], "m")

    assert scores.regions == ("wt", "et")
    assert scores.mean.dice == pytest.approx({"wt": 0.35, "et": 0.8})
    assert list(scores.overall.low.dice) == ["wt"]
