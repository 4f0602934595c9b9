"""The last task of a run: write the run's report and update the pipeline state."""

import tempfile
from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.versioning.dvc_project import get_current_version
from glioflow.evaluation.aggregation import Scores
from glioflow.steps.plan import ModelRunResult, PipelineState, RunPlan
from glioflow.storage.documents import write_document
from glioflow.storage.keys import PIPELINE_STATE


def store_evaluation(settings: Settings, plan: RunPlan, evaluation: Path) -> None:
    """Store `evaluation` for this run's report, and for later ones until the model is stale."""
    scores = Scores.from_file(evaluation / "scores.json")
    settings.state.upload_artifact(_get_evaluation_key(plan, scores.model, scores.fold), evaluation)


def finalize_run(settings: Settings, plan: RunPlan, decisions: list[Path], cohort: Path) -> None:
    """Report on all of `settings.models`, including those that an earlier run trained."""
    from glioflow.promotion.actions import DECISION_FILENAME, PromotionDecision
    from glioflow.steps.report import write_run_report

    state, report_key = settings.state, f"{plan.key}/report"
    previous_results = PipelineState.from_store(state).model_results
    results = {
        model: result.model_copy(update={"report": report_key})
        if model in settings.models
        else result
        for model, result in previous_results.items()
    }
    for directory in decisions:
        decision = PromotionDecision.from_file(directory / DECISION_FILENAME)
        results[decision.name] = ModelRunResult(
            input_hash=plan.input_hashes[decision.name],
            data_version=get_current_version(state),
            version=decision.challenger,
            decision=str(decision),
            evaluations=[
                _get_evaluation_key(plan, decision.name, fold)
                for fold in (None, *range(settings.folds))
            ],
            report=report_key,
        )
    keys = [key for model in settings.models for key in results[model].evaluations]
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_run_report(
            settings,
            [state.download_artifact(key) for key in keys],
            Path(temporary_directory, "report"),
        )
        state.upload_artifact(report_key, Path(temporary_directory, "report"))
    case_keys = [entry.key for entry in Cohort.from_directory(cohort, state).cases]
    write_document(state, PIPELINE_STATE, PipelineState(model_results=results, case_keys=case_keys))
    previous_keys = {key for result in previous_results.values() for key in result.evaluations}
    for key in previous_keys.difference(*(result.evaluations for result in results.values())):
        state.delete_artifact(key)


def _get_evaluation_key(plan: RunPlan, model: str, fold: int | None) -> str:
    return f"{plan.key}/evaluations/{model}-{'test' if fold is None else fold}"
