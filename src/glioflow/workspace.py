"""A workspace: the directory with `params.yaml`, the state, the registry and the runs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glioflow.errors import InputError
from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.keys import RETAINED_OBJECTS, VERSIONS
from glioflow.storage.permissions import create_restricted_directory, restrict_path
from glioflow.storage.pseudonyms import PseudonymTable
from glioflow.tracking.client import TrackingClient

if TYPE_CHECKING:
    from glioflow.config.schema import Settings
from glioflow.config.parsing import parse_settings, resolve_relative_paths


@dataclass(frozen=True)
class Workspace:
    directory: Path

    @classmethod
    def from_directory(cls, directory: str | Path | None = None) -> Workspace:
        """Open or create the workspace: `directory`, `$GLIOFLOW_WORKSPACE` or `~/.glioflow`."""
        location = directory or os.environ.get("GLIOFLOW_WORKSPACE") or "~/.glioflow"
        path = Path(location).expanduser().resolve()
        try:
            # The root's mode also covers what DVC and MLflow write under it.
            if create_restricted_directory(path) and any(path.iterdir()):
                log_message(
                    f"The workspace {path} stores patient data, so its mode is now "
                    f"{path.stat().st_mode & 0o7777:04o}. To share it with a group, run "
                    "`chgrp -R GROUP` and `chmod -R g+rwX` on it."
                )
            # The root may belong to another account, as a mounted volume does.
            for name in ("runs", "stages", "data-version", "mlartifacts", "mlflow.db"):
                if not (path / name).is_symlink():
                    restrict_path(path / name)
            ArtifactStore(path / "state").restrict_directory()
            if not (path / "dvc.yaml").exists():
                from glioflow.data.versioning.dvc_project import create_project
                from glioflow.models import MODELS

                create_project(path, list(MODELS))
            if (
                not (path / "state" / RETAINED_OBJECTS).exists()
                and (path / "state" / VERSIONS).exists()
            ):
                from glioflow.data.versioning.dvc_project import upgrade_project

                upgrade_project(path)
        except OSError as error:
            raise InputError(
                f"{path} cannot be the workspace: {error.strerror}. Pass another --workspace."
            ) from error
        return cls(path)

    @property
    def params_path(self) -> Path:
        return self.directory / "params.yaml"

    @cached_property
    def state(self) -> ArtifactStore:
        state = ArtifactStore(self._resolve_service_uris()["state_uri"])
        state.restrict_directory()
        return state

    @property
    def pseudonyms(self) -> PseudonymTable:
        return PseudonymTable(lambda: self.state)

    @property
    def tracking(self) -> TrackingClient:
        return TrackingClient(self._resolve_service_uris()["tracking_uri"])

    def load_raw_settings(
        self, preset: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return `params.yaml` merged with `overrides`, by dotted key and with absolute paths."""
        from glioflow.config.schema import flatten_settings

        params = self.read_params()
        try:
            raw_settings = resolve_relative_paths(flatten_settings(params), self.directory)
        except InputError as error:
            raise InputError(f"{self.params_path}: {error}") from error
        raw_settings |= self._resolve_service_uris() | resolve_relative_paths(
            flatten_settings(overrides or {}), Path.cwd()
        )
        return raw_settings | ({"preset": preset} if preset else {})

    def load_settings(
        self, preset: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Settings:
        """Return validated settings. The preset `auto` is resolved later, from the data."""
        from glioflow.config.schema import Settings

        return Settings.from_dict(self.load_raw_settings(preset, overrides))

    def read_params(self) -> dict[Any, Any]:
        """Return the content of `params.yaml`, unvalidated."""
        if not self.params_path.exists():
            return {}
        return parse_settings(self.params_path.read_bytes(), self.params_path)

    def _resolve_service_uris(self) -> dict[str, str]:
        params = self.read_params()
        defaults = {"state_uri": "state", "tracking_uri": "sqlite:///mlflow.db"}
        return resolve_relative_paths(
            {
                key: str(os.environ.get(f"GLIOFLOW_{key.upper()}") or params.get(key) or default)
                for key, default in defaults.items()
            },
            self.directory,
        )
