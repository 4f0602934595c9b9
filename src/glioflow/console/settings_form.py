"""The run form, generated from the settings schema. A blank field sets no override."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from starlette.datastructures import FormData

from glioflow.config.parsing import parse_assignments
from glioflow.config.schema import Settings, get_schema
from glioflow.console.rendering import get_form_field
from glioflow.errors import InputError
from glioflow.models import MODELS
from glioflow.workspace import Workspace

# Only `params.yaml` may set these: they redirect results and may contain a password.
PROTECTED_KEYS = (
    "state_uri",
    "tracking_uri",
    "data.remote",
    "webhook",
    "serving.kserve.kubeconfig",
)
_PRIMARY_KEYS = ("data.source", "data.test", "preset", "data.skip_invalid")


@dataclass(frozen=True)
class FormField:
    key: str
    description: str
    value: str
    default: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class SettingsForm:
    primary_fields: list[FormField]
    models: dict[str, tuple[str, bool]]
    """Each model's title, and whether it is selected."""
    sections: dict[str, list[FormField]]
    on: str

    @classmethod
    def from_overrides(
        cls, workspace: Workspace, overrides: Mapping[str, Any], on: str | None
    ) -> SettingsForm:
        workspace_values = workspace.load_raw_settings()
        fields = {key: _build_field(key, overrides, workspace_values) for key in _list_form_keys()}
        primary_fields = [fields.pop(key) for key in _PRIMARY_KEYS]
        sections: dict[str, list[FormField]] = {"general": []}
        for key, field in fields.items():
            sections.setdefault(key.rpartition(".")[0] or "general", []).append(field)
        selected = Settings.from_dict(
            {"models": (workspace_values | dict(overrides)).get("models", [*MODELS])}
        )
        models = {name: (model.title, name in selected.models) for name, model in MODELS.items()}
        return cls(primary_fields, models, sections, on or "")


def read_form(form: FormData) -> tuple[dict[str, Any], str | None]:
    """Return the overrides, and the Kubeflow URL if the run is submitted there."""
    if not (models := form.getlist("models")):
        raise InputError("Select at least one model to train.")
    assignments = [
        f"{key}={get_form_field(form, key)}"
        for key in _list_form_keys()
        if get_form_field(form, key)
    ]
    on = get_form_field(form, "on") if get_form_field(form, "where") == "kubeflow" else None
    if on == "":
        raise InputError("Enter the URL of Kubeflow Pipelines, or select this machine.")
    return parse_assignments(assignments) | {"models": models}, on


def format_setting(value: object) -> str:
    """Format a setting's `value` as `--set` accepts it."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _list_form_keys() -> list[str]:
    return [key for key in get_schema() if key not in (*PROTECTED_KEYS, "models")]


def _build_field(
    key: str, overrides: Mapping[str, Any], workspace_values: Mapping[str, Any]
) -> FormField:
    info = get_schema()[key]
    options = get_args(info.annotation) if get_origin(info.annotation) is Literal else ()
    is_model_setting = key.partition(".")[0].replace("_", "-") in MODELS
    default = workspace_values.get(key, "by preset" if is_model_setting else info.default)
    return FormField(
        key=key,
        description=" ".join(str(info.description).replace("`", "").split()),
        value=format_setting(overrides[key]) if key in overrides else "",
        default="" if default is None else format_setting(default),
        options=("true", "false") if info.annotation is bool else tuple(map(str, options)),
    )
