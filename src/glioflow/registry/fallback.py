"""Copies of the last served versions in the artifact store, for a restart without the registry."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from glioflow.registry.catalog import ModelVersion
from glioflow.registry.resolution import fetch_bundle
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument, read_document, write_document
from glioflow.storage.keys import FALLBACK_BUNDLES, FALLBACK_MANIFEST
from glioflow.tracking.client import TrackingClient


class FallbackVersion(BaseModel, frozen=True):
    version: int
    digest: str

    @classmethod
    def from_bundle(cls, bundle: Path, version: int, store: ArtifactStore) -> Self:
        """Copy `bundle`, whose directory name is its digest, to the fallback bundles of `store`."""
        if not store.has_key(key := f"{FALLBACK_BUNDLES}/{bundle.name}"):
            store.upload_artifact(key, bundle)
        return cls(version=version, digest=bundle.name)

    def download_bundle(self, store: ArtifactStore) -> Path:
        return store.download_artifact(f"{FALLBACK_BUNDLES}/{self.digest}")


class FallbackManifest(VersionedDocument):
    models: dict[str, FallbackVersion] = {}

    @classmethod
    def load_current(cls, store: ArtifactStore) -> Self:
        return read_document(store, FALLBACK_MANIFEST, cls) or cls()

    def save_models(
        self,
        store: ArtifactStore,
        updated: Mapping[str, FallbackVersion],
        retained_names: Iterable[str],
    ) -> None:
        """Save `updated`, and remove the fallback of each other model not in `retained_names`."""
        models = {name: self.models[name] for name in retained_names if name in self.models}
        models |= updated
        if models != self.models:
            write_document(store, FALLBACK_MANIFEST, FallbackManifest(models=models))
        referenced = {fallback.digest for fallback in models.values()}
        for digest in {fallback.digest for fallback in self.models.values()} - referenced:
            store.delete_artifact(f"{FALLBACK_BUNDLES}/{digest}")


@contextmanager
def replace_fallback(
    tracking: TrackingClient, store: ArtifactStore, name: str, replacement: ModelVersion | None
) -> Iterator[None]:
    """Replace the fallback of model `name`, if any, around a block that withdraws its champion.

    The removal comes first, so that an interruption cannot leave the withdrawn version in place.
    """
    manifest = FallbackManifest.load_current(store)
    manifest.save_models(store, {}, manifest.models.keys() - {name})
    yield
    if replacement and name in manifest.models:
        bundle = fetch_bundle(replacement, tracking, store)
        fallback = FallbackVersion.from_bundle(bundle, replacement.version, store)
        manifest = FallbackManifest.load_current(store)
        manifest.save_models(store, {name: fallback}, manifest.models)
