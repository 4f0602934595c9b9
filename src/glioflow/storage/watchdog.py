"""Clean-up that also runs after SIGKILL, which no handler in the killed process can do."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


@contextmanager
def run_if_killed(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Execute `command` if this process dies inside the block.

    A shell waits on a pipe that the kernel closes when this process dies. It has its own session,
    so a signal to the process group does not reach it.
    """
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r line || exec "$@"', "glioflow-watchdog", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=os.environ | dict(environment or {}),
        start_new_session=True,
    )
    try:
        yield
    finally:
        watchdog.communicate(b"\n")
