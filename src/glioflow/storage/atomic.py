"""Atomic creation of files and directories, which a killed process cannot leave incomplete."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_PREFIX = ".partial-"


@contextmanager
def stage_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    A file replaces `target`. An existing directory is retained, so a directory's name must be
    derived from its content.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(
        f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{''.join(target.suffixes[-2:])}"
    )
    try:
        yield temporary_path
        try:
            temporary_path.replace(target)
        except OSError:
            if not (temporary_path.is_dir() and target.is_dir()):
                raise
    except OSError as error:
        # A failed write names no file, and a failed copy names its source.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename, error.filename2 = str(target), None
        raise
    finally:
        remove_path(temporary_path)


def write_bytes(target: Path, content: bytes, forbidden_mode: int = 0) -> None:
    """Replace `target` by a file that has none of the permission bits in `forbidden_mode`."""

    def open_descriptor(path: str, flags: int) -> int:
        return os.open(path, flags, 0o666 & ~forbidden_mode)

    with (
        stage_path(target) as temporary_path,
        open(temporary_path, "wb", opener=open_descriptor) as file,
    ):
        file.write(content)


def copy_path(source: Path, target: Path) -> None:
    """Copy a file, or merge a directory into `target`. Unlike `shutil.copytree`, copy no modes."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for child in source.iterdir():
            copy_path(child, target / child.name)
    else:
        shutil.copyfile(source, target)


def remove_path(path: Path) -> None:
    """Delete the file or directory `path` if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
