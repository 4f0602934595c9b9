"""Locks between the processes of one machine. `lease` excludes other machines too."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from filelock import BaseFileLock


def create_file_lock(path: Path) -> BaseFileLock:
    """Return the lock that guards `path`. Its lock file is `.NAME.lock` in the same directory."""
    from filelock import FileLock

    return FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def hold_file_lock(path: Path, on_wait: Callable[[], object]) -> Iterator[None]:
    """Hold the lock that guards `path`. If another holder has it, call `on_wait` and wait."""
    lock = create_file_lock(path)
    try:
        acquired = lock.acquire(blocking=False)
    except TimeoutError:
        on_wait()
        acquired = lock.acquire()
    with acquired:
        yield


def open_locked_file(path: Path) -> TextIO:
    """Create and lock `path`, until every process that inherits the descriptor has closed it.

    filelock cannot do this: it unlocks explicitly, which also unlocks the children's descriptors.
    """
    file = path.open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_file_locked(path: Path) -> bool:
    """Return True while any process has the descriptor from `open_locked_file(path)` open."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
