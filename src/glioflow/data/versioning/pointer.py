"""The content of `data.dvc`: a data version and, as a second output, the split assignment log.

The log shares the file so that no `dvc push` or `dvc pull` of it copies a version alone.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from glioflow.errors import InputError

POINTER_FILENAME = "data.dvc"

EMPTY_TREE_HASH = "d751713988987e9331980363e24189ce"
"""DVC's hash of an empty directory."""

CHECKOUT_DIRECTORY = "data-version"
"""DVC's checkout path. Not `data`, because DVC would delete the scans that users keep there."""

ASSIGNMENTS_DIRECTORY = "stages/assignments"
"""DVC's checkout path for the log. Every workspace's `.gitignore` excludes `stages/`."""


@dataclass(frozen=True)
class DataPointer:
    document: dict[str, Any]
    version_hash: str
    assignments_hash: str | None

    @classmethod
    def from_bytes(cls, content: bytes, origin: object) -> DataPointer | None:
        """Parse `content`. Return None if it names the empty directory."""
        try:
            document = yaml.safe_load(content)
            outputs = {output["path"]: output for output in document["outs"]}
            assignments = outputs.pop(ASSIGNMENTS_DIRECTORY, None)
            [version_hash] = map(_parse_tree_hash, outputs.values())
            pointer = cls(document, version_hash, assignments and _parse_tree_hash(assignments))
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{origin} does not reference exactly one data version. Restore it, or delete it "
                "to continue with the current version."
            ) from error
        return None if version_hash == EMPTY_TREE_HASH else pointer

    @classmethod
    def from_workspace(cls, directory: Path) -> DataPointer | None:
        path = directory / POINTER_FILENAME
        return cls.from_bytes(path.read_bytes(), path) if path.exists() else None

    def with_assignments(self, tree_hash: str, size: int, file_count: int) -> DataPointer:
        output = _build_output(tree_hash, size, file_count, ASSIGNMENTS_DIRECTORY)
        outputs = [*self.without_assignments().document["outs"], output]
        return DataPointer(self.document | {"outs": outputs}, self.version_hash, tree_hash)

    def without_assignments(self) -> DataPointer:
        outputs = [item for item in self.document["outs"] if item["path"] != ASSIGNMENTS_DIRECTORY]
        return DataPointer(self.document | {"outs": outputs}, self.version_hash, None)

    def to_bytes(self) -> bytes:
        return yaml.safe_dump(self.document, sort_keys=False).encode()


def format_pointer(version_hash: str, size: int, file_count: int) -> str:
    """Return the content of `data.dvc` as `dvc add` writes it."""
    output = _build_output(version_hash, size, file_count, CHECKOUT_DIRECTORY)
    return yaml.safe_dump({"outs": [output]}, sort_keys=False)


def _build_output(tree_hash: str, size: int, file_count: int, path: str) -> dict[str, Any]:
    return {
        "md5": f"{tree_hash}.dir",
        "size": size,
        "nfiles": file_count,
        "hash": "md5",
        "path": path,
    }


def _parse_tree_hash(output: dict[str, Any]) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}\.dir", output["md5"]):
        raise ValueError(f"{output['md5']} is not a directory hash")
    return output["md5"].removesuffix(".dir")
