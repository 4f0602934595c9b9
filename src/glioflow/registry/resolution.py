"""Resolution of a model reference (`unet`, `unet/3` or a path) to a local bundle directory."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from glioflow.errors import GlioflowError
from glioflow.inference.bundle import MANIFEST_FILENAME, Bundle
from glioflow.registry.catalog import MODEL_NAME_PATTERN, ModelVersion, get_version, list_versions
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.disk_space import describe_write_failure
from glioflow.storage.documents import compute_content_hash
from glioflow.storage.keys import BUNDLES
from glioflow.tracking.client import TrackingClient
from glioflow.tracking.uri import RegistryUnreachableError

_REFERENCE_PATTERN = re.compile(rf"({MODEL_NAME_PATTERN.pattern})(?:/v?(\d{{1,9}}))?", re.ASCII)


class BundleUnavailableError(GlioflowError):
    """A version exists, but its bundle is missing or has changed."""


@dataclass(frozen=True)
class ResolvedModel:
    name: str
    version: int | None
    """None if the reference is a bundle path."""
    bundle_path: Path


def resolve_model(reference: str, tracking: TrackingClient, store: ArtifactStore) -> ResolvedModel:
    """Resolve `reference`: `NAME` for the champion, `NAME/VERSION`, or a bundle path."""
    if path := parse_bundle_path(reference):
        return ResolvedModel(Bundle.from_directory(path).manifest.model, None, path)
    name, _, number = reference.partition("/")
    version = get_version(tracking, name, int(number.removeprefix("v")) if number else None)
    return ResolvedModel(version.name, version.version, fetch_bundle(version, tracking, store))


def parse_bundle_path(reference: str) -> Path | None:
    """Return `reference` as a path, or None if it refers to a registered model."""
    path = Path(reference).expanduser()
    return (
        path
        if not _REFERENCE_PATTERN.fullmatch(reference) or (path / MANIFEST_FILENAME).is_file()
        else None
    )


def find_challenger(tracking: TrackingClient, name: str, version: int | None) -> ModelVersion:
    """Return the version given by `version` or by a `NAME/VERSION` name, or else the newest."""
    if version is None and (match := _REFERENCE_PATTERN.fullmatch(name)):
        name, candidates = match[1], list_versions(tracking, match[1])
        version = (
            int(match[2])
            if match[2]
            else max((candidate.version for candidate in candidates), default=None)
        )
    return get_version(tracking, name, version)


def fetch_bundle(version: ModelVersion, tracking: TrackingClient, store: ArtifactStore) -> Path:
    """Return the bundle's local path. Download the bundle unless `store` has a valid copy."""
    if version.digest is None or not version.digest.isalnum():
        raise BundleUnavailableError(
            f"{version} was not registered by glioflow, so it has no bundle. "
            f"Choose another version, or run `glioflow models rollback {version.name}`."
        )
    key = f"{BUNDLES}/{version.digest}"
    if (store.directory / key).exists() or store.has_key(key):
        if compute_bundle_digest(store.download_artifact(key)) == version.digest:
            return store.download_artifact(key)
        store.delete_artifact(key)
    with tracking.open_client() as client, tempfile.TemporaryDirectory() as temporary_directory:
        model_uri = client.get_model_version_download_uri(version.name, str(version.version))
        bundle_uri = f"{model_uri}/data/bundle"
        try:
            bundle = tracking.download_artifacts(bundle_uri, temporary_directory)
        except (GlioflowError, FileNotFoundError) as error:
            if isinstance(error, RegistryUnreachableError) or describe_write_failure(error):
                raise
            raise BundleUnavailableError(
                f"The bundle of {version} cannot be fetched. {error!s:.400}\n"
                "Restore it from a backup, or use another version."
            ) from error
        if compute_bundle_digest(bundle) != version.digest:
            raise BundleUnavailableError(
                f"Digest mismatch for {version}: {bundle_uri} changed after registration. "
                "Restore it from a backup, or use another version."
            )
        store.upload_artifact(key, bundle)
    return store.download_artifact(key)


def compute_bundle_digest(bundle: Path) -> str:
    """Return the content hash of the non-hidden files in `bundle`."""
    hashes = {}
    for path in filter(Path.is_file, bundle.glob("[!.]*")):
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return compute_content_hash(hashes)
