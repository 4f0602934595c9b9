"""The settings schema. `--set` overrides `params.yaml`, which overrides the preset."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, ValidationError, create_model, field_validator
from pydantic.fields import FieldInfo

from glioflow import __version__
from glioflow.data.settings import DataSettings
from glioflow.errors import InputError
from glioflow.evaluation.settings import EvaluationSettings
from glioflow.models import MODELS
from glioflow.promotion.settings import GateSettings
from glioflow.redaction import redact_credentials, redact_url
from glioflow.serving.settings import ServingSettings
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import SettingsSection
from glioflow.tracking.client import TrackingClient
from glioflow.training.settings import TrainingSettings

SECRET_KEYS = ("webhook",)
"""The settings whose whole value is a secret."""

Preset = Literal["auto", "demo", "cpu", "gpu", "paper"]


def parse_model_name(version: str) -> str:
    """Return the model name of a reference such as `unet/3`."""
    return version.partition("/")[0]


def _to_identifier(name: str) -> str:
    return name.replace("-", "_")


if TYPE_CHECKING:
    _ModelSections = SettingsSection
else:
    _ModelSections = create_model(
        "_ModelSections",
        __base__=SettingsSection,
        **{
            _to_identifier(name): (
                model.settings,
                Field(default_factory=model.settings, description=model.title),
            )
            for name, model in MODELS.items()
        },
    )


_QUANTITY_PATTERN = r"^\d+(\.\d+)?(M|Mi|G|Gi)$"


class ClusterSettings(SettingsSection):
    """How the pipeline is compiled for Kubeflow. A run on this machine ignores them."""

    image: str = Field(f"glioflow:{__version__}", min_length=1, description="The tasks' image.")
    gpus: int = Field(0, ge=0, le=16, description="GPUs for each training task; 0 trains on CPUs.")
    gpu_image: str | None = Field(
        None, description="The training tasks' image with GPUs. Empty: the image plus -gpu."
    )
    kserve: bool = Field(False, description="Have deploy apply the InferenceService and check it.")
    serving_image: str | None = Field(
        None, description="The InferenceService's image. Empty: the image plus -serving."
    )
    secret: str = Field(
        "glioflow",
        min_length=1,
        description="The Kubernetes secret with the services' credentials.",
    )
    image_pull_secret: str | None = Field(
        None, min_length=1, description="The Kubernetes secret for a private image repository."
    )
    s3_endpoint: str | None = Field(
        None, pattern="^https?://", description="The S3 server as pods reach it. Empty: AWS."
    )
    namespace: str | None = Field(None, description="Your namespace in multi-user Kubeflow.")
    service_account: str | None = Field(None, description="The runs' service account.")
    retries: int = Field(2, ge=0, le=10, description="Further attempts at a task that fails.")
    memory: str = Field("8Gi", pattern=_QUANTITY_PATTERN, description="Memory for each heavy task.")
    cpus: int = Field(2, ge=1, description="Cores to request for each heavy task.")


class Settings(_ModelSections):
    """All settings of a run, with an additional section for each model."""

    preset: Preset = Field(
        "auto",
        description="The models' sizes and schedules. auto is demo on phantoms, "
        "and cpu or gpu, by the hardware, on real data.",
    )
    models: list[str] = Field(list(MODELS), min_length=1, description="The models to train.")
    init: str | None = Field(
        None, description="A registered version to fine-tune, such as unet/3, or a champion: unet."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the samples and the weights.")
    folds: int = Field(
        0, ge=0, le=20, description="Also cross-validate each model in this many folds; 0 is off."
    )
    shards: int = Field(
        1, ge=1, le=64, description="Tasks to spread ingest, preprocess and each scoring over."
    )
    state_uri: str = Field("", description="The directory or s3:// prefix of the persistent state.")
    tracking_uri: str = Field("", description="The MLflow server, or its SQLite database.")
    webhook: str | None = Field(
        None, pattern="^https?://", description="A URL to POST a failed run's message to."
    )
    data: DataSettings = Field(default_factory=DataSettings, description="Cases and their split.")
    training: TrainingSettings = Field(
        default_factory=TrainingSettings, description="Training settings common to all models."
    )
    evaluation: EvaluationSettings = Field(
        default_factory=EvaluationSettings, description="Scoring and reports."
    )
    gate: GateSettings = Field(default_factory=GateSettings, description="Promotion.")
    serving: ServingSettings = Field(default_factory=ServingSettings, description="The endpoint.")
    cluster: ClusterSettings = Field(default_factory=ClusterSettings, description="Kubeflow.")

    @field_validator("models", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    @field_validator("models")
    @classmethod
    def _validate_models(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in MODELS:
                raise ValueError(
                    f"the models are {', '.join(MODELS)}.{_suggest_value(name, MODELS)}"
                )
        return list(dict.fromkeys(names))

    @field_validator("init")
    @classmethod
    def _validate_init(cls, init: str | None) -> str | None:
        if init is not None and not re.fullmatch(rf"({'|'.join(MODELS)})(/v?[0-9]{{1,9}})?", init):
            raise ValueError("name a model of the registry, or its version, such as unet or unet/3")
        return init

    @field_validator("folds")
    @classmethod
    def _validate_folds(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("cross-validation needs at least 2 folds, and 0 turns it off")
        return folds

    @cached_property
    def state(self) -> ArtifactStore:
        return ArtifactStore(self.state_uri)

    @property
    def tracking(self) -> TrackingClient:
        return TrackingClient(self.tracking_uri)

    @property
    def fine_tuned_model(self) -> str | None:
        """The name of the model that `init` refers to."""
        return self.init and parse_model_name(self.init)

    def get_model_settings(self, name: str) -> Any:
        """Return the settings section of the model `name`."""
        return getattr(self, _to_identifier(name))

    def replace_model_settings(self, name: str, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with `changes` applied to the section of the model `name`."""
        return self.from_dict(
            self.model_dump()
            | {_to_identifier(name): dict(self.get_model_settings(name), **changes)}
        )

    @classmethod
    def from_dict(cls, raw_settings: Mapping[str, Any]) -> Self:
        """Validate `raw_settings`, nested or by dotted key, merged over their preset's values."""
        flat_settings = flatten_settings(raw_settings)
        preset = {
            name: model.presets.get(str(flat_settings.get("preset")), {})
            for name, model in MODELS.items()
        }
        if (fine_tuned_model := parse_model_name(str(flat_settings.get("init")))) in MODELS:
            defaults = MODELS[fine_tuned_model].settings(**preset[fine_tuned_model])
            fine_tuning_defaults = {
                "steps": defaults.steps // 4,
                "learning_rate": defaults.learning_rate / 3,
            }
            preset[fine_tuned_model] = {**preset[fine_tuned_model], **fine_tuning_defaults}
        tree: dict[str, Any] = {}
        for key, value in (flatten_settings(preset) | flat_settings).items():
            *sections, name = key.split(".")
            branch = tree
            for section in sections:
                branch = branch.setdefault(section, {})
            branch[name] = value
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise InputError("\n".join(map(_format_error, error.errors()[:5]))) from error


@cache
def get_schema() -> dict[str, FieldInfo]:
    """Return the field of every setting by its dotted key."""

    def iterate_fields(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                yield from iterate_fields(field.annotation, f"{prefix}{name}.")
            else:
                yield prefix + name, field

    return dict(iterate_fields(Settings, ""))


def flatten_settings(raw_settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return `raw_settings` by dotted key. Raise `InputError` for an unknown key."""
    flat = {}
    for name, value in raw_settings.items():
        key = prefix + _to_identifier(str(name).strip())
        child_keys = [candidate for candidate in get_schema() if candidate.startswith(f"{key}.")]
        if key in get_schema():
            flat[key] = value
        elif not child_keys:
            key = key.partition(":")[0]  # A mistyped KEY:VALUE may contain a secret.
            raise InputError(f"There is no setting {key}.{_suggest_key(key)}")
        elif isinstance(value, Mapping | None):
            flat |= flatten_settings(value or {}, f"{key}.")
        else:
            raise InputError(
                f"{key} is a section, not a setting. It holds {', '.join(child_keys)}."
            )
    return flat


def redact_secrets(raw_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return flat `raw_settings` without the webhook and without credentials in URLs."""
    return {
        key: redact_url(value) if isinstance(value, str) else value
        for key, value in raw_settings.items()
        if key not in SECRET_KEYS
    }


def _suggest_value(value: object, candidates: Iterable[object]) -> str:
    matches = difflib.get_close_matches(str(value).lower(), list(map(str, candidates)), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def _suggest_key(key: str) -> str:
    if matches := [
        candidate for candidate in get_schema() if candidate.split(".")[-1] == key.split(".")[-1]
    ]:
        return f" Did you mean {' or '.join(matches)}?"
    sections = {candidate.rpartition(".")[0] for candidate in get_schema()}
    return _suggest_value(key, [*get_schema(), *sections]) or " `glioflow settings` lists them all."


def _format_error(detail: Mapping[str, Any]) -> str:
    key = ".".join(part for part in detail["loc"] if isinstance(part, str))
    cause = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    cause += "" if cause.endswith((".", "?")) else "."
    if key not in get_schema():
        return f"The settings of {key or 'this run'} are inconsistent: {cause}"
    if detail["type"] == "literal_error":
        cause += _suggest_value(detail["input"], get_args(get_schema()[key].annotation))
    value = redact_url(detail["input"]) if isinstance(detail["input"], str) else detail["input"]
    value_text = "empty" if value is None else redact_credentials(repr(value))
    value_text = "that value" if key in SECRET_KEYS else value_text[:80]
    return f"{key} cannot be {value_text}: {cause}"
