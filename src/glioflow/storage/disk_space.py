"""Checks for free disk space, and the message for a write that failed without it."""

import re
import shutil
from pathlib import Path

from glioflow.errors import LimitError

_RESERVED_BYTES = 200 << 20
_FULL_DISK_BYTES = 1 << 20
_FIX = (
    "Free some space, for example with `glioflow gc`, or put the workspace, the output and TMPDIR "
    "on a larger disk. Then run the command again."
)
# SQLite, HDF5, NumPy and MLflow report these errors as text, without an errno.
_FULL_DISK_PATTERN = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|database or disk is full"
    r"|disk I/O error|\d+ requested and \d+ written|No usable temporary directory"
)


def require_free_space(directory: Path, required_bytes: int, purpose: str) -> None:
    """Raise `LimitError` if `directory` has under `required_bytes` free, plus a reserve."""
    if required_bytes + _RESERVED_BYTES > (free_bytes := _get_free_bytes(directory)):
        raise LimitError(
            f"{directory} has {free_bytes / 1e9:.1f} GB free, and {purpose} needs "
            f"{(required_bytes + _RESERVED_BYTES) / 1e9:.1f} GB. {_FIX}"
        )


def describe_write_failure(error: BaseException, target: object = "A file") -> str | None:
    """Return a message if a full disk or a quota caused `error`, directly or through its chain.

    `target` names the file if the error does not.
    """
    message = None
    cause: BaseException | None = error
    while cause:
        if match := _FULL_DISK_PATTERN.search(str(cause)):
            target = getattr(cause, "filename", None) or target
            message = f"{target} cannot be written: {match[0]}. {_FIX}"
        cause = cause.__cause__ or cause.__context__
    return message


def describe_full_disk(directory: Path) -> str | None:
    """Return a message if `directory` is on a full disk, where a failure cannot be recorded."""
    is_full = _get_free_bytes(directory) < _FULL_DISK_BYTES
    return f"{directory} cannot be written: No space left on device. {_FIX}" if is_full else None


def _get_free_bytes(directory: Path) -> int:
    return shutil.disk_usage(next(filter(Path.exists, (directory, *directory.parents)))).free
