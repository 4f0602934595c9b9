"""The state: the persistent store at `state_uri`, a local directory or an S3 prefix."""

import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from glioflow.errors import GlioflowError
from glioflow.storage import atomic, permissions
from glioflow.storage.keys import ALIGNED_CASES, DVC_CACHE, PREPROCESSED_CASES, PSEUDONYMS
from glioflow.storage.locks import create_file_lock
from glioflow.storage.s3 import Bucket

# S3 has no atomic rename, so a directory exists only once this marker, written last, is in it.
_COMPLETION_MARKER = ".whole"
_MAX_UPDATE_ATTEMPTS = 100
_MAX_BACKOFF_SECONDS = 0.3


@cache
def _create_download_cache(uri: str) -> tempfile.TemporaryDirectory[str]:
    """Return a directory that lasts until exit: a downloaded path can outlive its store object."""
    return tempfile.TemporaryDirectory(prefix="glioflow-")


class ArtifactStore:
    """Files and directories addressed by key, such as `current/split.json`. Writes are atomic."""

    def __init__(self, uri: str | Path) -> None:
        self.uri = str(uri).rstrip("/")
        self.is_remote = self.uri.startswith("s3://")
        if "://" in self.uri and not self.is_remote:
            raise GlioflowError(f"state_uri: expected a directory or an s3:// prefix, got {uri}.")

    def __reduce__(self) -> tuple[type[ArtifactStore], tuple[str]]:
        return ArtifactStore, (self.uri,)

    @cached_property
    def directory(self) -> Path:
        """The root directory of a local store, or this process's download cache for an S3 store."""
        if not self.is_remote:
            return Path(self.uri).expanduser().absolute()
        return Path(_create_download_cache(self.uri).name)

    def restrict_directory(self) -> None:
        """Close an existing local store to other accounts."""
        if not self.is_remote and permissions.restrict_path(self.directory):
            forbidden_mode = permissions.get_forbidden_mode(self.directory)
            # Only these prefixes: an external state directory may also contain the user's files.
            for prefix in (DVC_CACHE, PREPROCESSED_CASES, ALIGNED_CASES, PSEUDONYMS):
                permissions.restrict_tree(self.directory / prefix, forbidden_mode)

    def _create_directory(self) -> int:
        """Create a local store's root, and return the permission bits forbidden under it."""
        self.restrict_directory()
        permissions.create_restricted_directory(self.directory)
        return permissions.get_forbidden_mode(self.directory)

    @cached_property
    def _bucket(self) -> Bucket:
        # The cluster's default bucket. On AWS a third party owns that name and must get no scans.
        if f"{self.uri}/".startswith("s3://glioflow/") and not os.environ.get("AWS_ENDPOINT_URL"):
            raise GlioflowError(
                f"{self.uri} is on glioflow's own S3 server. Set AWS_ENDPOINT_URL to its URL "
                "(cluster.s3_endpoint for a cluster's tasks), or set state_uri to your own bucket."
            )
        return Bucket(self.uri.split("/")[2])

    def _get_object_key(self, key: str) -> str:
        return "/".join([*self.uri.split("/")[3:], key])

    def has_key(self, key: str) -> bool:
        if not self.is_remote:
            return (self.directory / key).exists()
        object_keys = map(self._get_object_key, (key, f"{key}/{_COMPLETION_MARKER}"))
        return any(map(self._bucket.has_object, object_keys))

    def list_names(self, prefix: str) -> list[str]:
        """Return the sorted names directly under `prefix`, without hidden ones."""
        if self.is_remote:
            # Not a delimited listing: SeaweedFS keeps returning a prefix after it is emptied.
            keys = (key for key in self.list_files(prefix) if key != prefix)
            names = list({key.removeprefix(f"{prefix}/").partition("/")[0] for key in keys})
        else:
            names = [entry.name for entry in (self.directory / prefix).glob("*")]
        return sorted(name for name in names if not name.startswith("."))

    def list_files(self, key: str) -> dict[str, float]:
        """Return the modification time of each file at or under `key`, by its key."""
        if self.is_remote:
            root = self._get_object_key("")
            objects = self._bucket.list_objects(root + key)
            return {item.key.removeprefix(root): item.modified_at.timestamp() for item in objects}
        paths = filter(Path.is_file, [self.directory / key, *(self.directory / key).rglob("*")])
        return {path.relative_to(self.directory).as_posix(): path.stat().st_mtime for path in paths}

    def read_bytes(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""
        if self.is_remote:
            stored = self._bucket.read_object(self._get_object_key(key))
            return stored[0] if stored else None
        try:
            return (self.directory / key).read_bytes()
        except FileNotFoundError:
            return None

    def write_bytes(self, key: str, content: bytes) -> None:
        if self.is_remote:
            self._bucket.write_object(self._get_object_key(key), content)
        else:
            atomic.write_bytes(self.directory / key, content, self._create_directory())

    def update_bytes(self, key: str, transform: Callable[[bytes | None], bytes]) -> bytes:
        """Atomically replace the content of `key` with `transform(content)`, and return that.

        On S3 this is a conditional write, so `transform` runs again after a conflict.
        """
        if not self.is_remote:
            self._create_directory()
            with create_file_lock(self.directory / key):
                self.write_bytes(key, content := transform(self.read_bytes(key)))
            return content
        object_key = self._get_object_key(key)
        for _ in range(_MAX_UPDATE_ATTEMPTS):
            previous, etag = self._bucket.read_object(object_key) or (None, None)
            if self._bucket.replace_object(object_key, content := transform(previous), etag):
                return content
            time.sleep(random.uniform(0, _MAX_BACKOFF_SECONDS))
        raise GlioflowError(
            f"{self.uri}/{key} cannot be updated: {_MAX_UPDATE_ATTEMPTS} conditional writes "
            "failed. Check that the S3 server supports If-Match and If-None-Match."
        )

    def upload_artifact(self, key: str, source: Path) -> None:
        """Copy the file or directory `source` to `key`. A directory needs a content-derived key."""
        if not self.is_remote:
            forbidden_mode = self._create_directory()
            with atomic.stage_path(self.directory / key) as temporary_path:
                atomic.copy_path(source, temporary_path)
                permissions.restrict_tree(temporary_path, forbidden_mode)
        elif source.is_dir():
            for file in filter(Path.is_file, source.rglob("*")):
                self.upload_artifact(f"{key}/{file.relative_to(source).as_posix()}", file)
            self.write_bytes(f"{key}/{_COMPLETION_MARKER}", b"")
        else:
            self._bucket.upload_file(source, self._get_object_key(key))

    def download_artifact(self, key: str) -> Path:
        """Return a read-only local path of the content-derived `key`, downloading it if needed."""
        path = self.directory / key
        if path.exists():
            return path
        if not self.has_key(key):
            raise GlioflowError(f"{self.uri} has no {key}. Rerun the step that writes it.")
        with atomic.stage_path(path) as temporary_path:
            for file_key in self.list_files(key):
                target = temporary_path / Path(file_key).relative_to(key)
                if ".." not in Path(file_key).parts:
                    self._bucket.download_file(self._get_object_key(file_key), target)
            if temporary_path.is_dir():
                (temporary_path / _COMPLETION_MARKER).unlink()
        return path

    def delete_artifact(self, key: str) -> None:
        atomic.remove_path(self.directory / key)
        if self.is_remote:
            # The marker goes first, so that a partly deleted directory does not count as stored.
            file_keys = sorted(
                self.list_files(key), key=lambda name: not name.endswith(_COMPLETION_MARKER)
            )
            self._bucket.delete_objects(list(map(self._get_object_key, file_keys)))
