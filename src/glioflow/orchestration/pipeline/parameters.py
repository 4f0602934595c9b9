"""Converts between settings and the pipeline's parameters."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from glioflow.config.parsing import parse_settings
from glioflow.config.schema import SECRET_KEYS, ClusterSettings, Settings, flatten_settings
from glioflow.errors import InputError
from glioflow.redaction import redact_url

PARAMETER_KEYS = {
    "data": "data.source",
    "test": "data.test",
    "preset": "preset",
    "models": "models",
    "state_uri": "state_uri",
    "tracking_uri": "tracking_uri",
}
"""The settings that have a parameter of their own. All others go in the parameter `settings`."""
_DEFAULT_SERVICE_URIS = {"state_uri": "s3://glioflow/state", "tracking_uri": "http://mlflow:5000"}
# One character of each substring that KFP rewrites in task arguments, and those that YAML alters.
_UNSAFE_CHARACTERS = re.compile(
    r"(?<=python)3|\$|(?<=kfp)-|[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]"
)
_RUN_KEY = "_run"
_SETTINGS_ORIGIN = "The parameter `settings`"


@dataclass(frozen=True)
class RunContext:
    """The run that a task belongs to. `plan` passes it to the other tasks inside `settings`."""

    run_id: str
    lease_generation: int | None = None
    snapshot_key: str | None = None
    """The state key of the source listing that `plan` made."""


def adapt_to_cluster(raw_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `raw_settings` with the cluster's services replacing a local state and registry."""
    for key in ("data.source", "data.test"):
        if str(raw_settings.get(key)).startswith("/"):
            raise InputError(
                f"{raw_settings[key]} is on this machine, where a cluster's pods cannot read it. "
                "Copy it to S3 and pass its s3:// prefix."
            )
    services = {
        key: default
        for key, default in _DEFAULT_SERVICE_URIS.items()
        if not str(raw_settings.get(key)).startswith(("s3://", "http://", "https://"))
    }
    adapted = (
        _get_kserve_settings(Settings.from_dict(raw_settings).cluster)
        | dict(raw_settings)
        | services
    )
    for key, value in adapted.items():
        if key not in SECRET_KEYS and isinstance(value, str) and redact_url(value) != value:
            raise InputError(
                f"{key} contains credentials, which the compiled pipeline and KFP's UI would "
                f"show. Pass {redact_url(value)}, and put them in the pipeline's Kubernetes "
                "secret: MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD for MLflow, "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3."
            )
    return adapted


def _get_kserve_settings(cluster: ClusterSettings) -> dict[str, Any]:
    """Return the settings that deploy needs from `cluster`, a section that tasks do not get."""
    if not cluster.kserve:
        return {}
    image = cluster.serving_image or f"{cluster.image}-serving"
    raw_settings = {"serving.kserve.image": image, "serving.kserve.secret": cluster.secret}
    if cluster.image_pull_secret:
        raw_settings["serving.kserve.image_pull_secret"] = cluster.image_pull_secret
    return raw_settings


def to_arguments(raw_settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the pipeline arguments that represent `raw_settings`."""
    remaining = {
        key: value for key, value in raw_settings.items() if not key.startswith("cluster.")
    }
    if isinstance(remaining.get("models"), list | tuple):
        remaining["models"] = ",".join(remaining["models"])
    parameters = {
        name: remaining.pop(key)
        for name, key in PARAMETER_KEYS.items()
        if isinstance(value := remaining.get(key), str)
        and _escape_unsafe_characters(value) == value
    }
    return parameters | {"settings": encode_json(remaining)}


def parse_arguments(settings: str, parameters: Mapping[str, str]) -> dict[str, Any]:
    """Return the raw settings that a run's arguments represent, ignoring blank `parameters`."""
    provided = {PARAMETER_KEYS[name]: value for name, value in parameters.items() if value.strip()}
    return provided | flatten_settings(parse_settings(settings, _SETTINGS_ORIGIN))


def encode_task_settings(raw_settings: Mapping[str, Any], context: RunContext) -> str:
    return encode_json({**raw_settings, _RUN_KEY: asdict(context)})


def decode_task_settings(settings: str) -> tuple[dict[str, Any], RunContext | None]:
    """Return the raw settings and the run context, which is None in a user's own pipeline."""
    document = parse_settings(settings, _SETTINGS_ORIGIN)
    context = document.pop(_RUN_KEY, None)
    return flatten_settings(document), RunContext(**context) if context else None


def get_snapshot_key(settings: str) -> str | None:
    context = decode_task_settings(settings)[1]
    return context.snapshot_key if context else None


def encode_json(value: object) -> str:
    """Return `value` as JSON, which is also YAML. KFP's dict type turns integers into floats."""
    return _escape_unsafe_characters(json.dumps(value, ensure_ascii=False, default=str))


def _escape_unsafe_characters(text: str) -> str:
    """Replace each of `_UNSAFE_CHARACTERS` in the JSON `text` with its Unicode escape."""
    return _UNSAFE_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
