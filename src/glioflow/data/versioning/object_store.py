"""DVC's content-addressed objects, stored under `dvc/` in the artifact store.

That prefix has the layout of both a DVC cache and a DVC remote, so `dvc` can use it as either.
`dvc gc` deletes every cached object that `data.dvc` does not reference, so a local store has a
second hard link to each of its objects outside the cache.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glioflow.errors import GlioflowError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.atomic import stage_path
from glioflow.storage.disk_space import require_free_space
from glioflow.storage.keys import DVC_CACHE, RETAINED_OBJECTS
from glioflow.storage.s3 import CONNECT_TIMEOUT_SECONDS

OBJECTS_PREFIX = "files/md5"


@dataclass(frozen=True)
class DvcObjectStore:
    state: ArtifactStore

    def has_object(self, oid: str) -> bool:
        """Return whether `oid` is stored, and restore either of its links that is missing."""
        if self.state.is_remote:
            return oid in self._remote_oids
        cached, retained = (self.state.directory / key for key in _list_object_keys(oid))
        is_cached, is_retained = cached.exists(), retained.exists()
        if is_cached != is_retained:
            _link_file(*((cached, retained) if is_cached else (retained, cached)))
        return is_cached or is_retained

    def has_trees(self, *tree_hashes: str) -> bool:
        """Return whether `has_object` holds for every tree and file, after calling it for each."""
        oids = {f"{tree_hash}.dir" for tree_hash in tree_hashes}
        for oid in list(filter(self.has_object, oids)):
            # Importing `dvc_data` for `read_tree` would slow every data command.
            oids.update(entry["md5"] for entry in json.loads(self.read_object(oid, f"Tree {oid}")))
        return set(filter(self.has_object, oids)) == oids

    def write_object(self, content: bytes, suffix: str = "") -> str:
        """Store `content` and return its object ID: the MD5 hash followed by `suffix`."""
        oid = compute_md5(content) + suffix
        if not self.has_object(oid):
            self.state.write_bytes(_get_object_key(oid), content)
            if self.state.is_remote:
                self._remote_oids.add(oid)
            else:
                path = self.state.directory / _get_object_key(oid)
                path.chmod(path.stat().st_mode & 0o444)
                _link_file(*(self.state.directory / key for key in _list_object_keys(oid)))
        return oid

    def read_object(self, oid: str, display_name: str) -> bytes:
        """Return an object's content. Delete a corrupt object, so that add or pull replaces it."""
        keys = _list_object_keys(oid)
        contents = (self.state.read_bytes(key) for key in keys)
        content = next((content for content in contents if content is not None), None)
        if content is not None and compute_md5(content) == oid.removesuffix(".dir"):
            return content
        for key in keys if content is not None else ():
            self.state.delete_artifact(key)
        raise GlioflowError(
            f"{display_name} is {'missing from' if content is None else 'corrupt in'} "
            f"{self.state.uri}/{DVC_CACHE}. Run `glioflow data pull`, or add the data again."
        )

    def write_tree(self, files: Mapping[str, str]) -> str:
        """Store a DVC tree of `files`, which maps paths to MD5 hashes, and return its hash."""
        from dvc_data.hashfile.tree import Tree

        tree = Tree.from_list([{"relpath": path, "md5": oid} for path, oid in files.items()])
        return self.write_object(tree.as_bytes(), ".dir").removesuffix(".dir")

    def read_tree(self, tree_hash: str) -> dict[str, str]:
        from dvc_data.hashfile.tree import Tree
        from dvc_objects.errors import ObjectFormatError

        try:
            tree = Tree.from_list(
                json.loads(self.read_object(f"{tree_hash}.dir", f"Data version {tree_hash}"))
            )
        except ObjectFormatError as error:
            raise GlioflowError(f"Data version {tree_hash} cannot be used: {error}.") from error
        return {"/".join(parts): str(hash_info and hash_info.value) for parts, _, hash_info in tree}

    def find_tree_hashes(self, prefix: str) -> list[str]:
        """Return the hashes of the stored trees that start with `prefix`."""
        names = {
            prefix[:2] + name
            for key in _list_object_keys(prefix[:2])
            for name in self.state.list_names(key.rstrip("/"))
        }
        return [oid[:-4] for oid in names if oid.startswith(prefix) and oid.endswith(".dir")]

    def check_disk_space(self, required_bytes: int, purpose: str) -> None:
        """Raise `LimitError` if a local store has under `required_bytes` free, plus a reserve."""
        if required_bytes and not self.state.is_remote:
            require_free_space(self.state.directory, required_bytes, purpose)

    @cached_property
    def database(self) -> Any:
        """The objects as a `dvc_data` object database."""
        root = self.state.uri if self.state.is_remote else self.state.directory
        return open_object_database(*open_dvc_filesystem({}, url=f"{root}/{DVC_CACHE}"))

    @cached_property
    def _remote_oids(self) -> set[str]:
        # One paginated listing: a request per object would take minutes.
        return {
            "".join(key.split("/")[-2:])
            for key in self.state.list_files(f"{DVC_CACHE}/{OBJECTS_PREFIX}")
        }


def open_dvc_filesystem(config: Mapping[str, Any], **remote: str) -> tuple[Any, str]:
    """Return DVC's filesystem and root path for a `url`, or for a remote's `name` in `config`."""
    from dvc.fs import get_cloud_fs

    filesystem_class, options, path = get_cloud_fs(config, **remote)
    defaults = (
        {"connect_timeout": CONNECT_TIMEOUT_SECONDS} if filesystem_class.protocol == "s3" else {}
    )
    return filesystem_class(**defaults | options), path


def open_object_database(fs: Any, root: str) -> Any:
    from dvc_data.hashfile.db import get_odb

    return get_odb(fs, f"{root.rstrip('/')}/{OBJECTS_PREFIX}", hash_name="md5")


def _get_object_key(oid: str) -> str:
    return f"{DVC_CACHE}/{OBJECTS_PREFIX}/{oid[:2]}/{oid[2:]}"


def _list_object_keys(oid: str) -> tuple[str, str]:
    """Return the key of `oid` in DVC's cache, and the key of its second link."""
    return _get_object_key(oid), f"{RETAINED_OBJECTS}/{oid[:2]}/{oid[2:]}"


def _link_file(source: Path, target: Path) -> None:
    with stage_path(target) as temporary_path:
        try:
            temporary_path.hardlink_to(source)
        except OSError:
            # The file system has no hard links, or the cache is on another one.
            shutil.copy(source, temporary_path)


def compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
