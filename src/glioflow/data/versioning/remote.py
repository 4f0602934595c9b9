"""Push and pull of data versions, split assignment logs and splits through a DVC remote."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glioflow.data.versioning.dataset_version import DatasetVersionInfo, list_dataset_versions
from glioflow.data.versioning.dvc_project import get_current_version
from glioflow.data.versioning.object_store import (
    DvcObjectStore,
    open_dvc_filesystem,
    open_object_database,
)
from glioflow.data.versioning.pointer import DataPointer
from glioflow.errors import GlioflowError, InputError
from glioflow.progress import log_message, track_progress
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.keys import (
    ASSIGNMENT_LOGS,
    ASSIGNMENT_TREES,
    CURRENT_POINTER,
    SPLITS,
    VERSIONS,
)
from glioflow.storage.permissions import create_restricted_directory
from glioflow.storage.s3 import translate_s3_errors

# The assignment log is copied first: data without it could be split again, and leak.
_SPLIT_PREFIXES = (*ASSIGNMENT_LOGS.values(), SPLITS)


@dataclass(frozen=True)
class DvcRemote:
    """A remote with DVC objects in `files/`, and copies of state documents in `glioflow/`."""

    name: str
    fs: Any
    root: str
    workspace: Path

    @classmethod
    @contextmanager
    def open_remote(cls, url: str | None, workspace: Path) -> Iterator[DvcRemote]:
        """Yield the remote at `url` or, if it is None, the workspace's default DVC remote."""
        from dvc.config import Config
        from dvc.exceptions import DvcException

        for library in ("dvc", "dvc_data", "dvc_objects"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        name = url or "The DVC remote"
        try:
            config = Config(str(workspace / ".dvc"))
            default_name = config["core"].get("remote")
            if not (url or default_name):
                raise InputError(
                    "No remote is set. Pass --remote, a directory or an s3:// prefix, or set "
                    f"data.remote in {workspace / 'params.yaml'}."
                )
            remote_options = {"url": url} if url else {"name": default_name}
            with translate_s3_errors(name):
                fs, root = open_dvc_filesystem(config, **remote_options)
                yield cls(url or default_name, fs, root, workspace)
        except (DvcException, OSError) as error:
            raise GlioflowError(
                f"{name} cannot be used: {str(error).rstrip('.')}. Check the URL and your "
                "permissions."
            ) from error

    def push_versions(self, state: ArtifactStore) -> int:
        """Upload every version that the remote lacks, and return the number of files copied."""
        current_hash, pointer = get_current_version(state), state.read_bytes(CURRENT_POINTER)
        if not (current_hash and pointer):
            raise InputError("There is no data to push. Add some with `glioflow data add`.")
        if self.fs.protocol == "local" and create_restricted_directory(Path(self.root)):
            log_message(
                f"{self.root} stores patient data, so other accounts can no longer read it. To "
                "share it with a group, run `chgrp -R GROUP` and `chmod -R g+rwX` on it."
            )
        self._upload_documents(state, *_SPLIT_PREFIXES)
        version_hashes = {current_hash, *(info.id for info in list_dataset_versions(state))}
        # `dvc pull` fetches the log as the tree that `data.dvc` names, in any commit.
        tree_hashes = version_hashes | set(state.list_names(ASSIGNMENT_TREES))
        store = DvcObjectStore(state)
        store.has_trees(*tree_hashes)  # Restores what `dvc gc` removed from the cache.
        file_count = self._transfer_versions(
            store.database, open_object_database(self.fs, self.root), tree_hashes, state.uri
        )
        self._upload_documents(state, VERSIONS)
        self._write_file(CURRENT_POINTER, pointer)
        return file_count

    def pull_versions(self, state: ArtifactStore) -> int:
        """Download every version, and return the number of files copied.

        The last pushed version becomes current, unless the current version was missing locally.
        """
        store, current_hash = DvcObjectStore(state), get_current_version(state)
        missing_current = (
            [current_hash] if current_hash and not store.has_trees(current_hash) else []
        )
        pointer = DataPointer.from_workspace(self.workspace)
        log_hash = pointer and pointer.assignments_hash
        missing_log = [log_hash] if log_hash and not store.has_trees(log_hash) else []
        remote_versions = [
            DatasetVersionInfo.from_json(self._read_file(key), f"{key} in {self.name}")
            for key in self._list_keys(VERSIONS)
        ]
        if not (remote_versions or missing_current or missing_log):
            raise InputError(
                f"{self.name} contains no data versions. Check the URL, or push first."
            )
        largest_missing_size = max(
            (info.size for info in remote_versions if not store.find_tree_hashes(info.id)),
            default=0,
        )
        largest_local_size = max((info.size for info in list_dataset_versions(state)), default=0)
        store.check_disk_space(
            max(largest_missing_size - largest_local_size, 0), f"the data in {self.name}"
        )
        self._download_documents(state, *_SPLIT_PREFIXES)
        version_hashes = {*missing_current, *missing_log, *(info.id for info in remote_versions)}
        file_count = self._transfer_versions(
            open_object_database(self.fs, self.root), store.database, version_hashes, self.name
        )
        self._download_documents(state, VERSIONS)
        if remote_versions and not missing_current:
            state.write_bytes(CURRENT_POINTER, self._read_file(CURRENT_POINTER))
        return file_count

    def _transfer_versions(
        self, source: Any, target: Any, version_hashes: set[str], origin: str
    ) -> int:
        from dvc_data.hashfile.hash_info import HashInfo
        from dvc_data.hashfile.status import compare_status
        from dvc_data.hashfile.transfer import transfer
        from dvc_objects.errors import ObjectFormatError

        file_count = 0
        for version_hash in track_progress(sorted(version_hashes), "Copying data versions"):
            tree = [HashInfo("md5", f"{version_hash}.dir")]
            try:
                file_count += len(
                    transfer(
                        source, target, tree, shallow=False, verify=target.fs.protocol == "local"
                    ).transferred
                )
                # DVC silently skips a missing file and discards one that arrives corrupt.
                status = compare_status(source, target, tree, check_deleted=False, shallow=False)
                missing_count = len(status.new | status.missing)
            except FileNotFoundError, ObjectFormatError:
                missing_count = 1
            if missing_count:
                raise GlioflowError(
                    f"Data version {version_hash[:12]} was not copied completely: files are "
                    f"missing or corrupt in {origin}, or the transfer was interrupted. Retry; if "
                    "that fails too, add the data again in the source workspace, and push."
                )
        return file_count

    def _upload_documents(self, state: ArtifactStore, *prefixes: str) -> None:
        local_keys = {
            f"{prefix}/{name}" for prefix in prefixes for name in state.list_names(prefix)
        }
        for key in sorted(local_keys.difference(*map(self._list_keys, prefixes))):
            self._write_file(key, state.read_bytes(key) or b"")

    def _download_documents(self, state: ArtifactStore, *prefixes: str) -> None:
        for key in (key for prefix in prefixes for key in self._list_keys(prefix)):
            if not state.has_key(key):
                state.write_bytes(key, self._read_file(key))

    def _list_keys(self, prefix: str) -> list[str]:
        names = (Path(path).name for path in self.fs.find(self._get_path(prefix)))
        return [f"{prefix}/{name}" for name in names if name.endswith(".json")]

    def _read_file(self, key: str) -> bytes:
        return self.fs.cat_file(self._get_path(key))

    def _write_file(self, key: str, content: bytes) -> None:
        self.fs.put_file(io.BytesIO(content), self._get_path(key), size=len(content))

    def _get_path(self, key: str) -> str:
        return f"{self.root.rstrip('/')}/glioflow/{key}"
