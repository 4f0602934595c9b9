"""Queries for glioflow's registered models and versions. None of them imports MLflow."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from glioflow.errors import GlioflowError
from glioflow.tracking.client import TrackingClient

CHAMPION_ALIAS = "champion"
AUDIT_LOG_TAG = "glioflow.history"
"""The registered-model tag that holds the audit log's run ID. Only glioflow's models have it."""
MODEL_NAME_PATTERN = re.compile(r"\w[\w.-]*", re.ASCII)


class ModelNotFoundError(GlioflowError):
    """The model, the version or the champion alias does not exist in the registry."""


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: int
    aliases: tuple[str, ...]
    created: datetime
    run_id: str
    tags: dict[str, str]

    @property
    def digest(self) -> str | None:
        """The bundle's content hash, or None if glioflow did not register this version."""
        return self.tags.get("digest")

    @property
    def synthetic(self) -> bool:
        return self.tags.get("synthetic") == "true"

    @property
    def dice(self) -> dict[str, float]:
        """The mean Dice by region on the test subset, at registration."""
        return {
            key.removeprefix("dice_"): float(value)
            for key, value in self.tags.items()
            if key.startswith("dice_")
        }

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def list_versions(tracking: TrackingClient, name: str | None = None) -> list[ModelVersion]:
    """Return the versions of model `name`, or of all models, sorted by name and version."""
    return [
        ModelVersion(
            name=model,
            version=number,
            aliases=tuple(sorted(alias for alias in aliases if aliases[alias] == number)),
            created=datetime.fromtimestamp(created_ms // 1000, UTC),
            run_id=run_id,
            tags=tags,
        )
        for model, aliases in _read_aliases(tracking).items()
        if name in (None, model)
        for number, created_ms, run_id, tags in sorted(tracking.read_model_versions(model))
    ]


def list_champions(tracking: TrackingClient) -> dict[str, int]:
    """Return `{model name: champion version}` for the models that have a champion."""
    return {
        name: aliases[CHAMPION_ALIAS]
        for name, aliases in _read_aliases(tracking).items()
        if CHAMPION_ALIAS in aliases
    }


def get_version(tracking: TrackingClient, name: str, version: int | None = None) -> ModelVersion:
    """Return `version` of model `name`, or its champion if `version` is None."""
    for candidate in list_versions(tracking, name):
        if candidate.version == version or (
            version is None and CHAMPION_ALIAS in candidate.aliases
        ):
            return candidate
    require_model(tracking, name)
    if version is None:
        raise ModelNotFoundError(
            f"{name} has no champion; see `glioflow models history {name}`. "
            f"Specify a version as {name}/N, or promote one."
        )
    raise ModelNotFoundError(f"{name} has no version {version}. See `glioflow models list`.")


def require_model(tracking: TrackingClient, name: str) -> None:
    if name not in (names := _read_aliases(tracking)):
        raise ModelNotFoundError(
            f"Model {name} is not registered "
            f"(available: {', '.join(names) or 'none'}). Train one with `glioflow run`."
        )


def _read_aliases(tracking: TrackingClient) -> dict[str, dict[str, int]]:
    """Return `{model name: {alias: version}}` for glioflow's models, sorted by name."""
    models = sorted(tracking.read_model_aliases(AUDIT_LOG_TAG).items())
    # A model can be renamed in MLflow's UI, and names are used in filter strings and paths.
    return {name: aliases for name, aliases in models if MODEL_NAME_PATTERN.fullmatch(name)}
