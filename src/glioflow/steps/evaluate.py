"""The evaluate step: score a model on held-out patients and write its report."""

import shutil
import tempfile
from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.data.splitting.split import Split
from glioflow.errors import InputError
from glioflow.evaluation import baseline
from glioflow.evaluation.aggregation import SCORES_FILENAME, Scores, format_exclusions
from glioflow.evaluation.classification import ClassificationMetrics
from glioflow.evaluation.examples import select_examples
from glioflow.evaluation.inspection import CaseInspector
from glioflow.evaluation.model_scoring import (
    compute_bundle_key,
    evaluate_cases,
    find_unusable_cases,
)
from glioflow.evaluation.result import SAMPLES_FILENAME, EvaluationDetails, EvaluationResult
from glioflow.evaluation.saliency import SaliencySummary
from glioflow.inference.bundle import Bundle
from glioflow.inference.segmenter import Segmenter
from glioflow.models import MODELS
from glioflow.progress import log_message
from glioflow.reporting.html_report import REPORT_FILENAME, EvaluationReport
from glioflow.reporting.metric_files import flatten_metrics
from glioflow.steps.augment import read_split
from glioflow.storage.atomic import copy_path
from glioflow.storage.documents import compute_content_hash
from glioflow.storage.keys import EVALUATIONS
from glioflow.tracking.runs import log_to_run


def evaluate_model(
    settings: Settings, bundle: Path, samples: Path, cohort: Path, split: Path, out: Path
) -> Scores:
    """Score `bundle` and the FLAIR baseline, write the report, and log both to MLflow.

    A fold's model is scored on that fold. The result is cached by the hash of its inputs.
    """
    state, model, cases = (
        settings.state,
        Bundle.from_directory(bundle),
        Cohort.from_directory(cohort, settings.state),
    )
    subsets, entries, excluded = _select_test_cases(settings, model, cases, split)
    if excluded:
        log_message(f"{model.manifest.model} is not scored on {format_exclusions(excluded)}.")
    threshold = baseline.fit_threshold(cases, subsets, state)
    inputs = (compute_bundle_key(model), model.manifest, cases.version, entries, threshold)
    options_key = (settings.evaluation, settings.seed, settings.tracking_uri)
    key = f"{EVALUATIONS}/{compute_content_hash(inputs, options_key)}"
    if not state.has_key(key):
        with tempfile.TemporaryDirectory(prefix="glioflow-") as temporary_directory:
            (directory := Path(temporary_directory, "evaluation")).mkdir()
            if (samples / SAMPLES_FILENAME).is_file():
                shutil.copyfile(samples / SAMPLES_FILENAME, directory / SAMPLES_FILENAME)
            evaluation = _compute_evaluation(
                settings, model, cases, entries, excluded, threshold, f"{key}-maps", directory
            )
            evaluation.write_documents()
            EvaluationReport.from_evaluations([evaluation]).write_files(directory)
            files = [directory / REPORT_FILENAME, directory / SCORES_FILENAME]
            run_id = model.manifest.lineage.run_id
            log_to_run(settings.tracking, run_id, flatten_metrics(evaluation), files)
            state.upload_artifact(key, directory)
    copy_path(state.download_artifact(key), out)
    return Scores.from_file(out / SCORES_FILENAME)


def score_shard(
    settings: Settings, bundle: Path, cohort: Path, split: Path, shard_index: int, shard_count: int
) -> None:
    """Score every `shard_count`-th test case from `shard_index`, filling the score cache."""
    model, cases = Bundle.from_directory(bundle), Cohort.from_directory(cohort, settings.state)
    subsets, entries, _ = _select_test_cases(settings, model, cases, split)
    threshold = baseline.fit_threshold(cases, subsets, settings.state)
    for _ in evaluate_cases(Segmenter(model), threshold, cases, entries[shard_index::shard_count]):
        pass


def _select_test_cases(
    settings: Settings, bundle: Bundle, cohort: Cohort, split: Path
) -> tuple[Split, list[CohortCase], dict[str, str]]:
    """Return the split of `bundle`, its usable test cases, and why each other one is excluded.

    Raise `InputError` if it was trained on any.
    """
    lineage = bundle.manifest.lineage
    subsets = read_split(settings, split, lineage.fold)
    entries = cohort.select_cases(subsets.test)
    if leaked := cohort.find_seen_cases(lineage, entries):
        raise InputError(
            f"{bundle.path} was trained or calibrated on {len(leaked)} of the test cases, such as "
            f"{leaked[0].id}. Evaluate it with the split and folds that it was trained with."
        )
    excluded = find_unusable_cases(entries, [bundle], with_baseline=True)
    if excluded and len(excluded) == len(entries):
        raise InputError(
            f"{bundle.manifest.model} cannot be scored on any test case: "
            f"{format_exclusions(excluded)}. Add complete cases, or train another model."
        )
    return subsets, [entry for entry in entries if entry.id not in excluded], excluded


def _compute_evaluation(
    settings: Settings,
    bundle: Bundle,
    cohort: Cohort,
    entries: list[CohortCase],
    excluded: dict[str, str],
    threshold: baseline.FlairThreshold,
    maps_key: str,
    directory: Path,
) -> EvaluationResult:
    manifest, fold, options = bundle.manifest, bundle.manifest.lineage.fold, settings.evaluation
    segmenter = Segmenter(bundle)
    inspector = CaseInspector(segmenter, options.explain, settings.seed, maps_key)
    # Folds are only pooled, so they get no images and no heatmaps.
    candidates = [
        item for item in entries if item.volumes_ml["wt"] and options.explain and fold is None
    ]
    saliency_entries = baseline.sample_patients(candidates, options.explained_patients)
    model_scores, baseline_scores, classification_outputs = [], [], []
    for result in evaluate_cases(segmenter, threshold, cohort, entries):
        model_scores.append(result.score)
        baseline_scores.append(result.baseline_score)
        classification_outputs.append((result.score.patient, result.classification_output))
        if result.source.entry in saliency_entries:
            inspector.inspect_case(result, check_saliency=True)
    reference = Scores.from_cases(
        baseline_scores, baseline.BASELINE_NAME, cohort.synthetic, fold=fold
    )
    scores = Scores.from_cases(
        model_scores, manifest.model, cohort.synthetic, reference, fold, excluded
    )
    # Examples are ranked by score, so one without an image yet is decoded a second time.
    # They are a biased sample, and do not join the saliency checks.
    examples = select_examples(scores) if fold is None else []
    pending = cohort.select_cases(
        item.score.id for item in examples if item.score.id not in inspector.images
    )
    for result in evaluate_cases(segmenter, threshold, cohort, pending) if pending else ():
        inspector.inspect_case(result, check_saliency=False)
    for example in examples:
        (directory / example.image_filename).write_bytes(inspector.images[example.score.id])
    checks = inspector.saliency_results
    details = EvaluationDetails(
        title=MODELS[manifest.model].title,
        data_version=cohort.version,
        lineage=manifest.lineage,
        history=manifest.history,
        threshold=threshold.level,
        classification=ClassificationMetrics.from_outputs(classification_outputs),
        has_heatmaps=bool(examples) and options.explain,
        saliency=SaliencySummary(results=checks, heatmap_uri=f"{cohort.state.uri}/{maps_key}")
        if checks
        else None,
        examples=examples,
    )
    return EvaluationResult(directory, scores, details)
