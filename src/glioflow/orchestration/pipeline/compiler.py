"""Compiles the pipeline and its components to YAML for Kubeflow Pipelines."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp.compiler import Compiler
from kfp.compiler.compiler_utils import KubernetesManifestOptions

from glioflow import __version__
from glioflow.config.schema import Settings
from glioflow.orchestration.pipeline import components
from glioflow.orchestration.pipeline.definition import build_pipeline, create_component
from glioflow.orchestration.pipeline.parameters import adapt_to_cluster, to_arguments
from glioflow.progress import log_message
from glioflow.steps import STEPS
from glioflow.storage import atomic


def write_pipeline(raw_settings: Mapping[str, Any], path: Path, **options: Any) -> None:
    """Compile the pipeline to `path`, with `raw_settings` as its parameters' defaults."""
    cluster_settings = adapt_to_cluster(raw_settings)
    cluster = Settings.from_dict(cluster_settings).cluster
    _compile_definition(build_pipeline(cluster, to_arguments(cluster_settings)), path, **options)


def compute_version_name(pipeline_path: Path) -> str:
    """Return a version name with the file's content hash, as KFP versions are immutable."""
    return f"glioflow-{__version__}-{hashlib.sha256(pipeline_path.read_bytes()).hexdigest()[:12]}"


def write_definitions(
    raw_settings: Mapping[str, Any], directory: Path, resources: bool = False
) -> list[Path]:
    """Write `pipelines/glioflow.yaml` and `components/STEP.yaml` under `directory`.

    With `resources`, also write the pipeline as a Pipeline and a PipelineVersion for kubectl.
    """
    cluster, raw_settings = Settings.from_dict(raw_settings).cluster, dict(raw_settings)
    # The URL is often a secret, and these files get committed and uploaded.
    if raw_settings.pop("webhook", None):
        log_message(
            f"The webhook is omitted. Put it in the secret {cluster.secret} as GLIOFLOW_WEBHOOK."
        )
    paths = [directory / "pipelines" / "glioflow.yaml"]
    write_pipeline(raw_settings, paths[0])
    if resources:
        paths.append(paths[0].with_name("resources.yaml"))
        manifest_options = KubernetesManifestOptions(
            pipeline_version_name=compute_version_name(paths[0]),
            pipeline_version_display_name=compute_version_name(paths[0]),
            namespace=cluster.namespace,
            include_pipeline_manifest=True,
        )
        write_pipeline(
            raw_settings,
            paths[-1],
            kubernetes_manifest_format=True,
            kubernetes_manifest_options=manifest_options,
        )
    for step in STEPS:
        paths.append(directory / "components" / f"{step}.yaml")
        _compile_definition(create_component(getattr(components, step), cluster.image), paths[-1])
    return paths


def _compile_definition(definition: Any, path: Path, **options: Any) -> None:
    with atomic.stage_path(path) as temporary_path:
        Compiler().compile(definition, str(temporary_path), **options)
