import os
import signal
import subprocess
import sys

import psutil
import pytest

from glioflow.storage.temporary import create_temporary_directory, redirect_temporary_files
from tests.support.programs import wait_until

# Any command can create temporary files, through `tempfile` or in a library.
COMMAND = """
import pathlib, tempfile, time
from glioflow import cli

@cli.app.command("extract")
def extract():
    pathlib.Path(tempfile.mkdtemp(), "scan.nii").touch()
    time.sleep(600)

cli.main()
"""


@pytest.fixture
def command(tmp_path):
    """A running command with a scan in the temporary directory `tmp_path`."""
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND, "extract"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: list(tmp_path.rglob("scan.nii")))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_killed_command_leaves_no_temporary_files(command, tmp_path, stop_signal):
    os.killpg(command.pid, stop_signal)
    wait_until(lambda: not list(tmp_path.iterdir()), timeout_seconds=30)


def test_next_command_removes_only_abandoned_directories(command, tmp_path):
    with create_temporary_directory(tmp_path):
        assert list(tmp_path.rglob("scan.nii"))
    (watchdog,) = psutil.Process(command.pid).children()
    watchdog.kill()
    command.kill()
    command.wait()
    assert list(tmp_path.rglob("scan.nii"))
    with create_temporary_directory(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_nested_redirection_creates_sibling_and_restores_environment():
    previous_variable = os.environ.get("TMPDIR")
    with redirect_temporary_files() as outer, redirect_temporary_files() as inner:
        assert (inner.parent, os.environ["TMPDIR"]) == (outer.parent, str(inner))
    assert os.environ.get("TMPDIR") == previous_variable
