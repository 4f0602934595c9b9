"""Private temporary directories that are deleted even if their process is killed."""

import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from glioflow.storage.watchdog import run_if_killed

# Per host: on a network file system, a lock on a directory is invisible to other hosts.
_PREFIX = f"glioflow-tmp-{zlib.crc32(os.fsencode(os.uname().nodename)) % 0x10000:04x}-"
# The second pass deletes what a child process wrote while it was being killed.
_REMOVAL_SCRIPT = 'rm -rf -- "$0"; sleep 1; rm -rf -- "$0"'


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a directory with mode 0700 in `parent`, by default the temporary directory.

    If this process is killed, a watchdog deletes it. If that is killed too, the next call does.
    """
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    _remove_abandoned_directories(parent)
    directory = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
    with (
        _open_directory(Path(directory)) as descriptor,
        run_if_killed(["/bin/sh", "-c", _REMOVAL_SCRIPT, directory]),
    ):
        with suppress(OSError):  # Without locks, no other process can lock and delete it either.
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        try:
            yield Path(directory)
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def redirect_temporary_files() -> Iterator[Path]:
    """Make a new temporary directory the `TMPDIR` of this process and of its children."""
    previous_variable, previous_default = os.environ.get("TMPDIR"), tempfile.tempdir
    inherited = Path(previous_variable or "")
    # A runner can outlive the command that started it, so its directory is a sibling.
    parent = inherited.parent if inherited.name.startswith(_PREFIX) else None
    with create_temporary_directory(parent) as directory:
        os.environ["TMPDIR"] = tempfile.tempdir = str(directory)
        try:
            yield directory
        finally:
            tempfile.tempdir = previous_default
            if previous_variable is None:
                del os.environ["TMPDIR"]
            else:
                os.environ["TMPDIR"] = previous_variable


def _remove_abandoned_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_PREFIX}*"):
        # An empty directory may be a new one whose process has not locked it yet.
        with suppress(OSError), _open_directory(directory) as descriptor:
            if os.fstat(descriptor).st_uid == os.geteuid() and any(directory.iterdir()):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(directory)


@contextmanager
def _open_directory(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
