"""External programs, run on loopback for the duration of a test."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

GLIOFLOW = [sys.executable, "-m", "glioflow"]
_TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def find_program(name, *directories):
    """Return the program's path. If it is missing, skip, or fail under GLIOFLOW_TEST_ALL."""
    search_path = os.pathsep.join(map(str, [_TOOLS, *directories, os.environ["PATH"]]))
    if not (path := shutil.which(name, path=search_path)):
        (pytest.fail if os.environ.get("GLIOFLOW_TEST_ALL") else pytest.skip)(f"needs {name}")
    return path


def report_missing_reference_data(reason):
    """Skip the test, or fail it if GLIOFLOW_TEST_ALL is set to any value but `programs`."""
    is_optional = os.environ.get("GLIOFLOW_TEST_ALL", "") in ("", "programs")
    (pytest.skip if is_optional else pytest.fail)(reason)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until its result is truthy, and return that result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_seconds} s"
        time.sleep(0.1)
    return result


def is_url_ready(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def run_in_background(command, ready, **options):
    """Start a program, wait until `ready()`, and kill it and its children afterwards."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, start_new_session=True, **options
        )
        try:
            wait_until(lambda: process.poll() is not None or ready())
            if process.poll() is not None:
                log.seek(0)
                pytest.fail(f"{command[0]} exited before it was ready:\n{log.read()}")
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_glioflow(*arguments, **options):
    """Run the command line in a subprocess."""
    command = [*GLIOFLOW, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def list_processes():
    """Yield the parent PID and process group of each running process."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield process.ppid(), os.getpgid(process.pid)
