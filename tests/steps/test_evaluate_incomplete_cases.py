"""Evaluation, the report and the gate on test cases that lack a modality."""

import shutil

import pytest

from glioflow.evaluation.aggregation import SCORES_FILENAME, Scores
from glioflow.inference.bundle import MANIFEST_FILENAME, BundleManifest
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.registry.registration import register_bundle
from glioflow.steps.evaluate import evaluate_model
from glioflow.steps.report import write_run_report
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort, make_settings, write_patients

MISSING_MODALITIES = {"P004": "t1ce", "P005": "t2", "P006": "flair"}


@pytest.fixture(scope="module")
def run(empty_registry, tmp_path_factory):
    """The settings, the cohort and the split, and a bundle for any scans and one for all four."""
    directory = tmp_path_factory.mktemp("incomplete")
    test = write_patients(directory / "test", range(4, 9))
    for case_id, modality in MISSING_MODALITIES.items():
        (test / case_id / f"{case_id}_{modality}.nii.gz").unlink()
    source = write_patients(directory / "data", range(4))
    settings = make_settings(directory, source, test=str(test), allow_missing=True)
    shutil.copy(empty_registry, directory / "workspace/mlflow.db")
    evaluation_settings = settings.evaluation.model_copy(update={"explain": False})
    settings = settings.model_copy(update={"evaluation": evaluation_settings})
    bundles = []
    for name, dropout in (("flexible", 0.2), ("strict", 0)):
        bundles.append(make_bundle(directory / name))
        manifest = BundleManifest.from_file(path := bundles[-1] / MANIFEST_FILENAME)
        options = manifest.settings | {"modality_dropout": dropout}
        manifest.model_copy(update={"settings": options}).write_file(path)
    return settings, make_cohort(settings), bundles


def test_report_compares_models_on_the_cases_that_all_can_take(run, tmp_path):
    settings, data, bundles = run
    outputs = [tmp_path / bundle.name for bundle in bundles]

    flexible, strict = (
        evaluate_model(settings, bundle, tmp_path / "no samples", *data, output)
        for bundle, output in zip(bundles, outputs, strict=True)
    )
    write_run_report(settings, outputs, tmp_path / "report")

    assert flexible.excluded == {"P006": "the FLAIR threshold needs FLAIR"}
    assert strict.excluded.keys() == MISSING_MODALITIES.keys()
    assert [case.id for case in strict.baseline.cases] == ["P007", "P008"]
    without_t1ce, *others = flexible.cases
    assert list(without_t1ce.dice) == ["wt", "tc"]
    assert flexible.mean.dice["et"] == pytest.approx(sum(case.dice["et"] for case in others) / 3)
    assert Scores.from_file(outputs[0] / SCORES_FILENAME) == flexible
    assert "ET is not assessed in P004." in (outputs[0] / "report.html").read_text()
    summary = (tmp_path / "report/summary.txt").read_text()
    assert "on 2 synthetic patients" in summary
    assert "P004 (unet needs T1ce); P005 (unet needs T2)" in summary
    assert summary.count(f"{strict.mean.dice['wt']:.3f}") >= 2


def test_gate_excludes_a_case_from_both_sides(run):
    settings, _, bundles = run
    for bundle in bundles:
        register_bundle(bundle, settings.tracking, settings.state)
    arguments = settings.tracking, "unet", 1, EvaluationCohort.load_current(settings.state)

    against_strict = compare_versions(*arguments, settings.gate, against=2)
    against_threshold = compare_versions(*arguments, settings.gate)

    assert [pair.patient for pair in against_strict.paired_scores.pairs] == ["P007", "P008"]
    assert "Neither is scored on P004, P005 and P006" in against_strict.message
    assert list(against_threshold.paired_scores.unusable_cases) == ["P006"]
    assert len(against_threshold.paired_scores.pairs) == 4
