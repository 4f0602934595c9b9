"""The steps that update the pipeline state, which determines the next report and drift."""

import shutil

from glioflow.data.quality.drift import DriftReference, DriftResult
from glioflow.data.splitting.cohort import Cohort
from glioflow.evaluation.aggregation import SCORES_FILENAME, Scores
from glioflow.inference.bundle import MANIFEST_FILENAME, BundleManifest
from glioflow.promotion import actions
from glioflow.registry.registration import register_bundle
from glioflow.steps.drift import measure_drift
from glioflow.steps.evaluate import evaluate_model
from glioflow.steps.finalize import finalize_run, store_evaluation
from glioflow.steps.plan import PipelineState, RunPlan
from glioflow.storage.keys import LATEST_DRIFT, PIPELINE_STATE
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort, make_settings


def test_finalize_run_reports_models_from_earlier_runs(phantoms, tracking, tmp_path):
    changes = {"models": ["unet", "patch-cnn"]}
    settings = make_settings(tmp_path, phantoms)
    changes["evaluation"] = settings.evaluation.model_copy(update={"explain": False})
    settings = settings.model_copy(update=changes)
    cohort, split = make_cohort(settings)
    bundle = make_bundle(tmp_path / "bundle")
    evaluate_model(settings, bundle, tmp_path / "no samples", cohort, split, tmp_path / "unet")
    scores_path = shutil.copytree(tmp_path / "unet", tmp_path / "patch-cnn") / SCORES_FILENAME
    Scores.from_file(scores_path).model_copy(update={"model": "patch-cnn"}).write_file(scores_path)

    def complete_run(number, stale_models):
        plan = RunPlan(
            key=f"reports/{number}",
            input_hashes=dict.fromkeys(stale_models, ""),
            stale_models=stale_models,
        )
        for model in stale_models:
            store_evaluation(settings, plan, tmp_path / model)
            champions = {"before": None, "champion": None, "action": None}
            decision = actions.PromotionDecision(
                name=model, challenger=number, message="", **champions
            )
            decision.write_file(tmp_path / model / actions.DECISION_FILENAME)
        finalize_run(settings, plan, [tmp_path / model for model in stale_models], cohort)

    complete_run(1, settings.models)
    complete_run(2, ["unet"])
    results = PipelineState.from_store(settings.state).model_results
    assert {name: (result.version, result.report) for name, result in results.items()} == {
        "unet": (2, "reports/2/report"),
        "patch-cnn": (1, "reports/2/report"),
    }
    assert b"patch-cnn" in settings.state.read_bytes("reports/2/report/summary.txt")
    assert settings.state.list_names("reports/1/evaluations") == ["patch-cnn-test"]


def test_measure_drift_uses_only_new_cases(phantoms, tracking, tmp_path):
    settings = make_settings(tmp_path, phantoms)
    state, (cohort, _) = settings.state, make_cohort(settings)
    assert measure_drift(settings, cohort) is None

    cases = Cohort.from_directory(cohort, state)
    keys = [entry.key for entry in cases.cases]
    bundle = make_bundle(tmp_path / "bundle", case_keys=keys[:6])
    reference = DriftReference.from_cases(map(cases.load_preprocessed, cases.cases[:6]))
    BundleManifest.from_file(bundle / MANIFEST_FILENAME).model_copy(
        update={"drift": reference}
    ).write_file(bundle / MANIFEST_FILENAME)
    register_bundle(bundle, tracking, state)
    actions.force_promotion(tracking, "unet", 1, "For the test.", state)
    state.write_bytes(PIPELINE_STATE, PipelineState(case_keys=keys[:9]).model_dump_json().encode())
    result = measure_drift(settings, cohort)
    assert result.cases == 3
    assert DriftResult.from_json(state.read_bytes(LATEST_DRIFT), LATEST_DRIFT) == result
