"""The KFP components. KFP runs each function's source alone, so each imports what it needs.

`settings` is YAML, such as `{state_uri: s3://lab/state, tracking_uri: http://mlflow:5000}`.
"""

from typing import NamedTuple

from kfp.dsl import (
    HTML,
    Artifact,
    ClassificationMetrics,
    Dataset,
    Input,
    Markdown,
    Metrics,
    Model,
    Output,
    PipelineTaskFinalStatus,
)


def plan(
    data: str,
    test: str,
    preset: str,
    models: str,
    state_uri: str,
    tracking_uri: str,
    settings: str,
    gpu: bool,
    run_id: str,
    summary: Output[Markdown],
    # kfp.local's conditions can only read an output named Output: whether any model is stale.
) -> NamedTuple(  # type: ignore[valid-type]
    "Planned",
    [
        ("Output", bool),
        ("settings", str),
        ("plan", str),
        ("due", list[str]),
        ("folds", list[int]),
        ("shards", list[int]),
        ("raw_shards", list[int]),
    ],
):
    """Acquire the state's lease, list the data, resolve the settings and find stale models."""
    from glioflow.orchestration.pipeline.lifecycle import plan_run

    parameters = {"data": data, "test": test, "preset": preset, "models": models}
    parameters |= {"state_uri": state_uri, "tracking_uri": tracking_uri}
    return plan_run(settings, parameters, gpu, run_id, summary)


def ingest_shard(settings: str, shard: int) -> None:
    """Decode and normalise one shard of the cases before ingest."""
    from glioflow.orchestration.pipeline.parameters import get_snapshot_key
    from glioflow.orchestration.pipeline.task_context import run_task
    from glioflow.steps.ingest import ingest_shard

    with run_task("ingest", settings, shard=shard) as task_settings:
        ingest_shard(task_settings, shard, task_settings.shards, get_snapshot_key(settings))


def ingest(settings: str, cases: Output[Dataset]) -> None:
    """Version the source in DVC and measure its cases."""
    from glioflow.orchestration.pipeline.parameters import get_snapshot_key
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.ingest import ingest_cases

    with run_task("ingest", settings, cases) as task_settings:
        ingest_cases(task_settings, get_artifact_path(cases), get_snapshot_key(settings))


def preprocess(
    settings: str, cases: Input[Dataset], preprocessed: Output[Dataset], shard: int = -1
) -> None:
    """Register and skull-strip the raw cases, or one shard of them."""
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.preprocess import preprocess_cases

    shard_index = None if shard < 0 else int(shard)
    with run_task("preprocess", settings, preprocessed, shard=shard_index) as task_settings:
        preprocess_cases(
            task_settings,
            get_artifact_path(cases),
            get_artifact_path(preprocessed),
            shard_index=shard_index or 0,
            shard_count=1 if shard_index is None else task_settings.shards,
        )


def validate(
    settings: str, cases: Input[Dataset], cohort: Output[Dataset], report: Output[HTML]
) -> None:
    """Check the cases with Great Expectations."""
    import shutil

    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.validate import validate_cases

    with run_task("validate", settings, cohort) as task_settings:
        validate_cases(task_settings, get_artifact_path(cases), get_artifact_path(cohort))
        shutil.copyfile(get_artifact_path(cohort) / "report.html", report.path)


def split(
    settings: str, cohort: Input[Dataset], patients: Output[Dataset], drift: Output[Metrics]
) -> None:
    """Split the cohort by patient, and measure the drift of its new cases."""
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.drift import measure_drift
    from glioflow.steps.split import split_cohort

    with run_task("split", settings, patients) as task_settings:
        split_cohort(task_settings, get_artifact_path(cohort), get_artifact_path(patients))
        if result := measure_drift(task_settings, get_artifact_path(cohort)):
            drift.log_metric("drift", result.score)


def augment(
    settings: str,
    model: str,
    cohort: Input[Dataset],
    patients: Input[Dataset],
    samples: Output[Dataset],
    fold: int = -1,
) -> None:
    """Select a model's samples from the training patients, or from those of a fold."""
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.augment import create_sample_set

    fold_index = None if fold < 0 else int(fold)
    with run_task("augment", settings, samples, model=model, fold=fold_index) as task_settings:
        create_sample_set(
            task_settings,
            model,
            get_artifact_path(cohort),
            get_artifact_path(patients),
            get_artifact_path(samples),
            fold_index,
        )
        samples.metadata.update(model=model, fold=fold)


def train(
    settings: str,
    samples: Input[Dataset],
    cohort: Input[Dataset],
    patients: Input[Dataset],
    bundle: Output[Model],
    mlflow: Output[Markdown],
) -> None:
    """Train a model on its samples and export it."""
    from glioflow.orchestration.pipeline.task_context import (
        get_artifact_path,
        get_model_and_fold,
        run_task,
    )
    from glioflow.orchestration.pipeline.visualizations import write_run_link
    from glioflow.steps.train import train_model

    with run_task("train", settings, bundle, **get_model_and_fold(samples)) as task_settings:
        trained = train_model(
            task_settings,
            *map(get_artifact_path, (samples, cohort, patients, bundle)),
        )
        bundle.metadata.update(samples.metadata)
        write_run_link(task_settings, trained, mlflow)


def score_shard(
    settings: str,
    bundle: Input[Model],
    cohort: Input[Dataset],
    patients: Input[Dataset],
    shard: int,
) -> None:
    """Score one shard of the test patients before evaluate."""
    from glioflow.orchestration.pipeline.task_context import (
        get_artifact_path,
        get_model_and_fold,
        run_task,
    )
    from glioflow.steps.evaluate import score_shard

    with run_task("evaluate", settings, shard=shard, **get_model_and_fold(bundle)) as task_settings:
        score_shard(
            task_settings,
            get_artifact_path(bundle),
            get_artifact_path(cohort),
            get_artifact_path(patients),
            shard,
            task_settings.shards,
        )


def evaluate(
    settings: str,
    bundle: Input[Model],
    samples: Input[Dataset],
    cohort: Input[Dataset],
    patients: Input[Dataset],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    roc: Output[ClassificationMetrics],
    confusion: Output[ClassificationMetrics],
    report: Output[HTML],
    plan: str = "",
) -> None:
    """Score a model on the test patients. With `plan`, store the result for the run's report."""
    from glioflow.orchestration.pipeline.task_context import (
        get_artifact_path,
        get_model_and_fold,
        run_task,
    )
    from glioflow.orchestration.pipeline.visualizations import publish_evaluation
    from glioflow.steps.evaluate import evaluate_model
    from glioflow.steps.finalize import store_evaluation
    from glioflow.steps.plan import RunPlan

    with run_task("evaluate", settings, evaluation, **get_model_and_fold(bundle)) as task_settings:
        evaluate_model(
            task_settings, *map(get_artifact_path, (bundle, samples, cohort, patients, evaluation))
        )
        publish_evaluation(get_artifact_path(evaluation), metrics, roc, confusion, report)
        if plan:
            store_evaluation(
                task_settings, RunPlan.from_json(plan, "The plan"), get_artifact_path(evaluation)
            )


def register(
    settings: str, bundle: Input[Model], evaluation: Input[Artifact], version: Output[Artifact]
) -> None:
    """Register a model in MLflow with its card and lineage."""
    from glioflow.orchestration.pipeline.task_context import (
        get_artifact_path,
        get_model_and_fold,
        run_task,
    )
    from glioflow.steps.register import register_model

    with run_task("register", settings, version, **get_model_and_fold(bundle)) as task_settings:
        register_model(
            task_settings,
            *map(get_artifact_path, (bundle, evaluation, version)),
        )
        version.metadata.update(bundle.metadata)


def promote(
    settings: str,
    version: Input[Artifact],
    cohort: Input[Dataset],
    patients: Input[Dataset],
    decision: Output[Artifact],
) -> None:
    """Compare a version with the champion, and move the alias if it passes the gate."""
    from glioflow.orchestration.pipeline.task_context import (
        get_artifact_path,
        get_model_and_fold,
        run_task,
    )
    from glioflow.steps.promote import promote_model

    with run_task("promote", settings, decision, **get_model_and_fold(version)) as task_settings:
        promote_model(
            task_settings,
            *map(get_artifact_path, (version, cohort, patients, decision)),
        )


def deploy(
    settings: str,
    decisions: Input[list[Artifact]],
    cohort: Input[Dataset],
    patients: Input[Dataset],
    deployment: Output[Artifact],
) -> None:
    """Verify that the endpoint serves the champions, and roll back a new one that fails."""
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.deploy import deploy_champions

    with run_task("deploy", settings, deployment) as task_settings:
        deploy_champions(
            task_settings,
            list(map(get_artifact_path, decisions)),
            *map(get_artifact_path, (cohort, patients, deployment)),
        )


def report(
    settings: str,
    plan: str,
    decisions: Input[list[Artifact]],
    cohort: Input[Dataset],
    summary: Output[Markdown],
    page: Output[HTML],
) -> None:
    """Write the run's report, and record that the run completed."""
    import shutil

    from glioflow.orchestration.pipeline.lifecycle import mark_success, publish_run_summary
    from glioflow.orchestration.pipeline.task_context import get_artifact_path, run_task
    from glioflow.steps.finalize import finalize_run
    from glioflow.steps.plan import RunPlan

    with run_task("report", settings) as task_settings:
        run_plan = RunPlan.from_json(plan, "The plan")
        finalize_run(
            task_settings,
            run_plan,
            list(map(get_artifact_path, decisions)),
            get_artifact_path(cohort),
        )
        shutil.copyfile(publish_run_summary(task_settings, run_plan, summary), page.path)
    mark_success(settings)


def notify(settings: str, state_uri: str, run_id: str, status: PipelineTaskFinalStatus) -> None:
    """Release the state's lease, and notify the webhook unless the run succeeded."""
    from glioflow.orchestration.pipeline.lifecycle import end_run

    # `status` is unreliable on a cluster, but kfp.local recognises an exit task by that input.
    end_run(settings, state_uri, run_id)
