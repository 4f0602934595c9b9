"""The first task of a run: resolve the settings and determine which models are stale."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from glioflow.config.schema import Settings, flatten_settings
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.data.versioning.dvc_project import get_current_version
from glioflow.models import MODELS
from glioflow.progress import log_message
from glioflow.registry.catalog import list_versions
from glioflow.registry.resolution import resolve_model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import VersionedDocument, compute_content_hash, read_document
from glioflow.storage.keys import CHECKPOINT_PRESETS, CHECKPOINTS, PIPELINE_STATE, REPORTS
from glioflow.training.devices import has_gpu


class ModelRunResult(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A model's result in the last completed run that included it."""

    input_hash: str = Field(alias="fingerprint")
    data_version: str | None
    version: int
    decision: str
    evaluations: list[str]
    """Keys in the state: the test patients' evaluation and each fold's."""
    report: str
    """The key of the last report that includes the model."""


class PipelineState(VersionedDocument):
    model_results: dict[str, ModelRunResult] = Field({}, alias="outcomes")
    case_keys: list[str] = []
    """The cases of the last completed run, from which the next run derives the new ones."""

    @classmethod
    def from_store(cls, state: ArtifactStore) -> PipelineState:
        return read_document(state, PIPELINE_STATE, cls) or cls()


class RunPlan(VersionedDocument):
    key: str
    """The key prefix of this run's evaluations and report."""
    input_hashes: dict[str, str] = Field(alias="fingerprints")
    stale_models: list[str] = Field(alias="due")


def resolve_preset(
    raw_settings: Mapping[str, Any],
    is_synthetic: bool,
    is_gpu_requested: bool = False,
    data_version: str | None = None,
    case_count: int = 0,
) -> Settings:
    """Return the settings, with the preset `auto` resolved from the data and the hardware.

    `is_gpu_requested` means that the training task will have a GPU, even if this process has none.
    Interrupted training on `data_version` keeps its preset, so that it resumes on other hardware.
    """
    settings, resolved = Settings.from_dict(raw_settings), dict(raw_settings)
    device = settings.training.device
    if is_gpu_requested and device == "auto":
        device = resolved["training.device"] = "gpu"
    if settings.preset == "auto":
        on_gpu = device == "gpu" or (device == "auto" and has_gpu())
        resolved["preset"] = "demo" if is_synthetic else "gpu" if on_gpu else "cpu"
        if data_version and not is_synthetic:
            preset = _find_checkpoint_preset(settings.state, data_version) or resolved["preset"]
            if preset != resolved["preset"]:
                log_message(
                    f"Resuming interrupted training with its preset, {preset}. To start again "
                    f"for this hardware, pass --preset {resolved['preset']}."
                )
            resolved["preset"] = preset
        if not is_synthetic:
            return _scale_to_cohort(resolved, case_count)
    return Settings.from_dict(resolved)


def _scale_to_cohort(raw_settings: Mapping[str, Any], case_count: int) -> Settings:
    """Size each model that is trained from scratch for `case_count`, and log the result."""
    settings = Settings.from_dict(raw_settings)
    names = [name for name in settings.models if name != settings.fine_tuned_model]
    defaults = {name: MODELS[name].scale_preset(settings.preset, case_count) for name in names}
    settings = Settings.from_dict(flatten_settings(defaults) | flatten_settings(raw_settings))
    sizes = [
        f"{name} with widths {list(options.widths)} for {options.steps:,} steps"
        for name in names
        if (options := settings.get_model_settings(name))
    ]
    if sizes:
        log_message(f"For {case_count} cases on a {settings.preset.upper()}: {'; '.join(sizes)}.")
    return settings


def record_checkpoint_preset(settings: Settings, data_version: str, checkpoint_key: str) -> None:
    if settings.preset in ("cpu", "gpu"):
        key = f"{CHECKPOINT_PRESETS}/{data_version}/{checkpoint_key.rpartition('/')[2]}"
        settings.state.write_bytes(key, settings.preset.encode())


def _find_checkpoint_preset(state: ArtifactStore, data_version: str) -> str | None:
    """Return the preset of the latest training on `data_version`, if it left a checkpoint."""
    start_times = state.list_files(f"{CHECKPOINT_PRESETS}/{data_version}")
    key = max(start_times, key=start_times.__getitem__, default=None)
    if key and state.has_key(f"{CHECKPOINTS}/{key.rpartition('/')[2]}"):
        return (state.read_bytes(key) or b"").decode()
    return None


def create_run_plan(settings: Settings, dataset: DatasetVersion) -> RunPlan:
    """Mark a model as stale unless a completed run had the same data, settings and code."""
    if settings.init and settings.fine_tuned_model in settings.models:
        resolve_model(settings.init, settings.tracking, settings.state)  # Fail before ingesting.
    elif settings.init:
        log_message(
            f"init is {settings.init}, but `models` excludes that model: nothing is fine-tuned."
        )
    fingerprints = {
        model: _compute_input_hash(settings, dataset, model) for model in settings.models
    }
    registered = {(version.name, version.version) for version in list_versions(settings.tracking)}
    data_version = get_current_version(settings.state)
    reusable_results = {
        model: result
        for model, result in PipelineState.from_store(settings.state).model_results.items()
        if (result.input_hash, result.data_version) == (fingerprints.get(model), data_version)
        and (model, result.version) in registered
        and all(map(settings.state.has_key, [result.report, *result.evaluations]))
    }
    stale_models = [model for model in settings.models if model not in reusable_results]
    if not stale_models and len({result.report for result in reusable_results.values()}) > 1:
        stale_models = settings.models[
            :1
        ]  # No report includes them all yet, and only a run writes one.

    summary = (
        f"{len(dataset.cases)} {'synthetic ' * dataset.synthetic}cases, preset {settings.preset}"
    )
    if stale_models:
        log_message(f"{summary}. Models to train: {', '.join(stale_models)}.")
    else:
        log_message(
            f"{summary}. Nothing is new since the last run, so nothing is trained or registered."
        )
    key = f"{REPORTS}/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return RunPlan(key=key, input_hashes=fingerprints, stale_models=stale_models)


def _compute_input_hash(settings: Settings, dataset: DatasetVersion, model: str) -> str:
    # The content hash replaces the source path, so that moving the data retrains nothing.
    return compute_content_hash(
        dataset.hash,
        settings.data.model_dump(exclude={"source", "test", "remote"}),
        settings.model_dump(include={"seed", "folds", "evaluation", "gate", "serving"}),
        settings.get_model_settings(model),
        settings.init if settings.fine_tuned_model == model else None,
        get_code_version(CodeScope.MODEL),
    )
