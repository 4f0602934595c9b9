import os
import subprocess
import sys

from glioflow.orchestration.run_store import PipelineRun, RunRecord
from tests.support.programs import wait_until

RUNNER = """
import subprocess, sys
from glioflow.orchestration.execution import runner

runner.execute_locally = lambda *_: subprocess.call([sys.executable, "-c", sys.argv[1]])
runner.main()
"""
UNPACKING = """
import contextlib, itertools, os, pathlib

for number in itertools.count():
    with contextlib.suppress(OSError):
        pathlib.Path(os.environ["TMPDIR"], f"case-{number % 500}").mkdir(0o700, True, True)
"""


def test_attached_run_deletes_temporary_files_when_parent_exits(tmp_path):
    run, temporary = PipelineRun(tmp_path), tmp_path / "tmp"
    temporary.mkdir()
    RunRecord(raw_settings={"state_uri": str(tmp_path / "state")}, started_by="command").write_file(
        run.directory / "run.json"
    )
    run.lock_path.touch()
    with subprocess.Popen(
        [sys.executable, "-c", RUNNER, UNPACKING, "--attached"],
        cwd=run.directory,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        start_new_session=True,
    ):
        wait_until(lambda: list(temporary.glob("*/case-499")))
    assert not list(temporary.glob("glioflow-*"))
