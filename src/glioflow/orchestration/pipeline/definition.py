"""The pipeline definition, which both kfp.local and Kubeflow execute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kfp import dsl, kubernetes
from kfp.dsl import Artifact, Dataset, Model

from glioflow.config.schema import ClusterSettings
from glioflow.models import MODELS
from glioflow.orchestration.pipeline import components
from glioflow.orchestration.pipeline.environment import S3_ENDPOINT_VARIABLE, SECRET_VARIABLES

_LIGHTWEIGHT_TASKS = {"split", "register", "report", "notify"}
# These fail deterministically on invalid data. A failed deploy has rolled back, so a retry would
# pass and hide the failure.
_UNRETRIED_TASKS = {"plan", "validate", "split", "deploy", "notify"}
# KFP passes backoff_max_duration to Argo as maxDuration, which is not a cap on the delay: it is a
# deadline for all attempts, counted from the start of the first. KFP has no value for "none".
_RETRY_DEADLINE = "30d"


def create_component(function: Callable[..., Any], image: str) -> Any:
    return dsl.component(
        function, base_image=image, install_kfp_package=False, artifact_previews=False
    )


@dataclass(frozen=True)
class _TaskFactory:
    cluster: ClusterSettings

    def __call__(self, function: Callable[..., Any], **inputs: Any) -> Any:
        """Create a task with its image, resources, credentials and retries."""
        cluster, name = self.cluster, function.__name__
        on_gpu = name == "train" and cluster.gpus > 0
        image = (cluster.gpu_image or f"{cluster.image}-gpu") if on_gpu else cluster.image
        task = create_component(function, image)(**inputs)
        # KFP's cache key covers neither the code nor a URI's content. Steps cache in the state.
        task.set_caching_options(False)
        cpus, memory = (
            ("250m", "2Gi") if name in _LIGHTWEIGHT_TASKS else (str(cluster.cpus), cluster.memory)
        )
        task.set_cpu_request(cpus).set_memory_request(memory).set_memory_limit(memory)
        if on_gpu:
            task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(cluster.gpus)
            kubernetes.add_toleration(task, "nvidia.com/gpu", "Exists", effect="NoSchedule")
        if cluster.retries and name not in _UNRETRIED_TASKS:
            # No `policy`: KFP 2.16 rejects a pipeline that has the field.
            task.set_retry(cluster.retries, "30s", 2, backoff_max_duration=_RETRY_DEADLINE)
        if cluster.s3_endpoint:
            task.set_env_variable(S3_ENDPOINT_VARIABLE, cluster.s3_endpoint)
        kubernetes.use_secret_as_env(task, cluster.secret, SECRET_VARIABLES, optional=True)
        if cluster.image_pull_secret:
            kubernetes.set_image_pull_secrets(task, [cluster.image_pull_secret])
        # The network policies in k8s/ admit this label, and its namespace admits no root.
        kubernetes.add_pod_label(task, "app.kubernetes.io/part-of", "glioflow")
        kubernetes.set_security_context(task, run_as_non_root=True)
        return task


def build_pipeline(cluster: ClusterSettings, defaults: Mapping[str, str]) -> Any:
    """Return the pipeline, with `defaults` as its parameters' default values."""
    create_task = _TaskFactory(cluster)
    ingest_shards, preprocess_shards, learn = (
        _build_ingest_pipeline(create_task),
        _build_preprocessing_pipeline(create_task),
        _build_training_pipeline(create_task),
    )
    cross_validate = _build_cross_validation_pipeline(learn)

    @dsl.pipeline(name="glioflow")
    def glioflow(
        data: str = defaults.get("data", ""),
        test: str = defaults.get("test", ""),
        preset: str = defaults.get("preset", "auto"),
        models: str = defaults.get("models", ",".join(MODELS)),
        state_uri: str = defaults.get("state_uri", ""),
        tracking_uri: str = defaults.get("tracking_uri", ""),
        settings: str = defaults.get("settings", "{}"),
    ) -> None:
        """From brain MRI scans to gated, served tumour-segmentation models. For research only.

        Args:
            data: An s3:// prefix of cases, a DICOMweb address, or a data version. Blank: the
                current version, or synthetic phantoms if there is none.
            test: An s3:// prefix of test patients. Blank: they are sampled from the data.
            preset: auto, demo, cpu, gpu or paper. auto chooses by the data and the hardware.
            models: The models to train, comma-separated.
            state_uri: The s3:// prefix of the persistent state.
            tracking_uri: The MLflow server.
            settings: Any other settings, as YAML, such as {folds: 5, shards: 8}.
        """
        parameters = {"data": data, "test": test, "preset": preset, "models": models}
        parameters |= {"state_uri": state_uri, "tracking_uri": tracking_uri, "settings": settings}
        run_id = dsl.PIPELINE_JOB_ID_PLACEHOLDER
        exit_task = create_task(
            components.notify, settings=settings, state_uri=state_uri, run_id=run_id
        )
        with dsl.ExitHandler(exit_task, name="run"):
            plan_outputs = create_task(
                components.plan, gpu=cluster.gpus > 0, run_id=run_id, **parameters
            ).outputs
            with dsl.If(plan_outputs["Output"] == True, name="anything new"):  # noqa: E712
                _add_retraining_tasks(
                    create_task,
                    plan_outputs,
                    ingest_shards,
                    preprocess_shards,
                    learn,
                    cross_validate,
                )

    return glioflow


def _add_retraining_tasks(
    create_task: _TaskFactory,
    plan_outputs: Any,
    ingest_shards: Any,
    preprocess_shards: Any,
    learn: Any,
    cross_validate: Any,
) -> None:
    settings, plan, shards = plan_outputs["settings"], plan_outputs["plan"], plan_outputs["shards"]
    ingest_task = ingest_shards(settings=settings, shards=shards)
    cases = create_task(components.ingest, settings=settings).after(ingest_task).outputs["cases"]
    # Without raw cases the loop is empty, and starts no task. validate reads the shards' cache.
    preprocess_task = preprocess_shards(
        settings=settings, cases=cases, shards=plan_outputs["raw_shards"]
    )
    validate_task = create_task(components.validate, settings=settings, cases=cases)
    cohort = validate_task.after(preprocess_task).outputs["cohort"]
    patients = create_task(components.split, settings=settings, cohort=cohort).outputs["patients"]
    data = {"settings": settings, "cohort": cohort, "patients": patients}

    with dsl.ParallelFor(plan_outputs["due"], name="each model") as model:
        model_inputs = data | {"plan": plan, "shards": shards, "model": model}
        # The model's bundle includes the folds' networks, so it waits for them. It is declared
        # first because, in the reverse order, KFP numbers the nested loops at random.
        training_outputs = (
            learn(fold=-1, **model_inputs)
            .after(cross_validate(folds=plan_outputs["folds"], **model_inputs))
            .outputs
        )
        version = create_task(components.register, settings=settings, **training_outputs).outputs[
            "version"
        ]
        decision = create_task(components.promote, version=version, **data).outputs["decision"]

    deploy_task = create_task(components.deploy, decisions=dsl.Collected(decision), **data)
    create_task(
        components.report,
        settings=settings,
        plan=plan,
        decisions=dsl.Collected(decision),
        cohort=cohort,
    ).after(deploy_task)


# Each loop that a task must wait for, or that is nested in another loop, is a pipeline of its own:
# kfp.local confuses the items of loops that are nested directly. No task in a loop may take the
# loop's list as an input: KFP's driver deletes it from each iteration's inputs.


def _build_ingest_pipeline(create_task: _TaskFactory) -> Any:
    @dsl.pipeline
    def ingest_shards(settings: str, shards: list[int]) -> None:
        with dsl.ParallelFor(shards, name="each shard") as shard:
            create_task(components.ingest_shard, settings=settings, shard=shard)

    return ingest_shards


def _build_preprocessing_pipeline(create_task: _TaskFactory) -> Any:
    @dsl.pipeline
    def preprocess_shards(settings: str, cases: Dataset, shards: list[int]) -> None:
        with dsl.ParallelFor(shards, name="each shard") as shard:
            create_task(components.preprocess, settings=settings, cases=cases, shard=shard)

    return preprocess_shards


def _build_training_pipeline(create_task: _TaskFactory) -> Any:
    TrainingOutputs = NamedTuple(  # noqa: UP014
        "TrainingOutputs", [("bundle", Model), ("evaluation", Artifact)]
    )

    @dsl.pipeline
    def score_shards(
        settings: str, bundle: Model, cohort: Dataset, patients: Dataset, shards: list[int]
    ) -> None:
        inputs = {"settings": settings, "bundle": bundle, "cohort": cohort, "patients": patients}
        with dsl.ParallelFor(shards, name="each shard") as shard:
            create_task(components.score_shard, shard=shard, **inputs)

    @dsl.pipeline
    def learn(
        settings: str,
        plan: str,
        model: str,
        fold: int,
        shards: list[int],
        cohort: Dataset,
        patients: Dataset,
    ) -> TrainingOutputs:
        data = {"settings": settings, "cohort": cohort, "patients": patients}
        samples = create_task(components.augment, model=model, fold=fold, **data).outputs["samples"]
        bundle = create_task(components.train, samples=samples, **data).outputs["bundle"]
        score_task = score_shards(bundle=bundle, shards=shards, **data)
        evaluate_task = create_task(
            components.evaluate, bundle=bundle, samples=samples, plan=plan, **data
        )
        return TrainingOutputs(bundle, evaluate_task.after(score_task).outputs["evaluation"])

    return learn


def _build_cross_validation_pipeline(learn: Any) -> Any:
    @dsl.pipeline
    def cross_validate(
        settings: str,
        plan: str,
        model: str,
        folds: list[int],
        shards: list[int],
        cohort: Dataset,
        patients: Dataset,
    ) -> None:
        data = {"settings": settings, "cohort": cohort, "patients": patients}
        with dsl.ParallelFor(folds, name="each fold") as fold:
            learn(plan=plan, model=model, fold=fold, shards=shards, **data)

    return cross_validate
