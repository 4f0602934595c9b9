"""A model repository that tracks the registry's champion aliases and tolerates its outages."""

import threading
import time
from functools import lru_cache
from pathlib import Path

from glioflow.errors import GlioflowError
from glioflow.progress import log_message
from glioflow.promotion.audit_log import read_audit_log
from glioflow.redaction import redact_credentials
from glioflow.registry.catalog import ModelNotFoundError, get_version, list_champions
from glioflow.registry.fallback import FallbackManifest, FallbackVersion
from glioflow.registry.resolution import fetch_bundle
from glioflow.serving.model_repository import (
    LoadedModel,
    LoadFailure,
    ModelNotLoadedError,
    ModelRepository,
    ModelUnavailableError,
)
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from glioflow.tracking.uri import RegistryUnreachableError

_RETRY_INTERVAL_SECONDS = 15
_VERSION_CACHE_SIZE = 2


class RegistryModelRepository(ModelRepository):
    """Serves the champion of every model, or of `model_name`. Loads other versions on demand."""

    def __init__(
        self, tracking: TrackingClient, store: ArtifactStore, model_name: str | None = None
    ) -> None:
        super().__init__()
        self._tracking, self._store, self._model_name = tracking, store, model_name
        self._champions: dict[str, int] | None = None
        self._verified_versions: dict[str, int] = {}
        self._is_fallback_pending = True
        self._has_fallback_failed = False
        self._load_lock = threading.Lock()
        self._load_version_cached = lru_cache(_VERSION_CACHE_SIZE)(self._load_version)

    def refresh_models(self) -> None:
        try:
            champion_versions = self._read_champions()
        except RegistryUnreachableError as error:
            if not self.is_registry_down:
                log_message(f"{error} The loaded versions remain in service.")
            self.is_registry_down = True
            # A registry restored from a backup may have other bundles at the same versions.
            self._verified_versions.clear()
        else:
            self.is_registry_down = False
            self._apply_champions(champion_versions)
        if self._is_fallback_pending:
            self._is_fallback_pending = bool(
                (self.is_registry_down or self.failures) and not self._load_fallback_versions()
            )

    def _read_champions(self) -> dict[str, int]:
        # A missing database is an empty registry only if nothing was ever served. Otherwise its
        # volume may be unmounted.
        database = self._tracking.sqlite_path
        if (
            database
            and not database.exists()
            and (self.models or FallbackManifest.load_current(self._store).models)
        ):
            raise RegistryUnreachableError.from_uri(self._tracking.uri, "no such file")
        return list_champions(self._tracking)

    def _apply_champions(self, champion_versions: dict[str, int]) -> None:
        for name in self.models.keys() - champion_versions.keys():
            log_message(f"{name} no longer has a champion and was unloaded.")
            self._verified_versions.pop(name, None)
        self.models = {
            name: model for name, model in self.models.items() if name in champion_versions
        }
        self.failures = {
            name: failure
            for name, failure in self.failures.items()
            if failure.version == str(champion_versions.get(name))
        }
        swapped = [
            self.models[name]
            for name, version in champion_versions.items()
            if self._model_name in (None, name)
            and self._verified_versions.get(name) != version
            and self._swap_model(name, version)
        ]
        previous_champions, self._champions = self._champions, champion_versions
        if swapped or champion_versions != previous_champions:
            try:
                self._save_fallback_versions(swapped, champion_versions)
            except Exception as error:  # A read-only or unreachable store must not stop serving.
                log_message(
                    f"Cannot save fallback versions to {self._store.uri}, "
                    f"so a restart will need the registry: {error}"
                )
        if previous_champions is not None and champion_versions != previous_champions:
            changed_names = {
                name for name, _ in champion_versions.items() ^ previous_champions.items()
            }
            threading.Thread(
                target=self._reconcile_audit_logs, args=(changed_names,), daemon=True
            ).start()

    def _swap_model(self, name: str, version: int) -> bool:
        """Load and warm up `version`, then replace the served model. Return True on success."""
        failure, previous = self.failures.get(name), self.models.get(name)
        if failure and time.monotonic() - failure.time < _RETRY_INTERVAL_SECONDS:
            return False
        try:
            bundle = self._fetch_bundle(name, version)
            loaded_key = previous and (previous.version, previous.segmenter.bundle.path.name)
            if loaded_key != (str(version), bundle.name):
                self.models = self.models | {name: LoadedModel.from_bundle(bundle, name, version)}
                self._load_version_cached.cache_clear()
                log_message(f"Serving {name}/{version}.")
        except Exception as error:  # On any failure, the previous version remains in service.
            cause = redact_credentials(str(error))
            self.failures = self.failures | {name: LoadFailure(str(version), cause)}
            if failure is None:
                log_message(
                    f"{name}/{version} failed to load; the served version is unchanged: {error}"
                )
            return False
        self.failures = {key: value for key, value in self.failures.items() if key != name}
        self._verified_versions[name] = version
        return True

    def _save_fallback_versions(
        self, models: list[LoadedModel], champion_versions: dict[str, int]
    ) -> None:
        store = self._store
        updated = {
            model.name: FallbackVersion.from_bundle(
                model.segmenter.bundle.path, int(model.version), store
            )
            for model in models
        }
        FallbackManifest.load_current(store).save_models(store, updated, champion_versions)

    def _load_fallback_versions(self) -> bool:
        """Load the fallback version of each model that could not be loaded from the registry.

        Return False if the store is unreachable too, as when a cluster's pods start together.
        """
        try:
            manifest = FallbackManifest.load_current(self._store)
        except GlioflowError as error:
            if not self._has_fallback_failed:
                log_message(f"{error} Retrying the registry and the fallback versions.")
            self._has_fallback_failed = True
            return False
        for name, fallback in manifest.models.items():
            if name in self.failures or (
                self.is_registry_down and self._model_name in (None, name)
            ):
                try:
                    bundle = fallback.download_bundle(self._store)
                    model = LoadedModel.from_bundle(bundle, name, fallback.version)
                    self.models = self.models | {name: model}
                    log_message(f"Serving fallback version {name}/{fallback.version}.")
                except GlioflowError as error:
                    log_message(
                        f"Fallback version {name}/{fallback.version} failed to load: {error}"
                    )
        return True

    def _reconcile_audit_logs(self, names: set[str]) -> None:
        """Record manual alias updates in the audit logs. Runs in a thread, as it takes seconds."""
        for name in names:
            try:
                read_audit_log(self._tracking, name)
            except GlioflowError as error:
                log_message(f"Cannot reconcile the audit log of {name}: {error}")

    def _get_other_version(self, model: LoadedModel, version: str) -> LoadedModel:
        if not (version.isdecimal() and len(version) < 10 and int(version)):
            raise ModelNotLoadedError(
                f"{model.name} has no version {version!r}. Expected an integer >= 1."
            )
        try:
            with self._load_lock:
                return self._load_version_cached(model.name, int(version))
        except ModelNotFoundError as error:
            raise ModelNotLoadedError(str(error)) from error
        except GlioflowError as error:
            raise ModelUnavailableError(
                f"{model.name}/{version} failed to load: {error}"
            ) from error

    def _load_version(self, name: str, version: int) -> LoadedModel:
        if self.is_registry_down:
            raise RegistryUnreachableError("the registry is unreachable.")
        return LoadedModel.from_bundle(self._fetch_bundle(name, version), name, version)

    def _fetch_bundle(self, name: str, version: int) -> Path:
        return fetch_bundle(get_version(self._tracking, name, version), self._tracking, self._store)
