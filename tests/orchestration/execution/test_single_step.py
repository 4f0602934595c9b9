import subprocess
import sys

import pytest

from glioflow.data.validation.case_table import TABLE_FILENAME
from glioflow.errors import InputError
from glioflow.orchestration.execution.single_step import run_step
from glioflow.steps.augment import SAMPLE_SET_FILENAME, SampleSet
from glioflow.storage.lease import hold_lease
from glioflow.workspace import Workspace
from tests.support.cohorts import make_cohort
from tests.support.programs import run_glioflow


def test_run_step_resolves_preset_and_overwrites_previous_output(phantoms, tmp_path):
    workspace = Workspace.from_directory(tmp_path / "workspace")
    cohort, split = make_cohort(workspace.load_settings(None, {"data.source": phantoms}))
    inputs, output_directory = (
        {"model": "unet", "cohort": cohort, "split": split},
        tmp_path / "samples",
    )
    run_step("augment", workspace.load_raw_settings(), inputs, output_directory)
    demo = workspace.load_settings("demo").unet
    assert (
        SampleSet.from_file(output_directory / SAMPLE_SET_FILENAME).settings["steps"] == demo.steps
    )

    options = [argument for name, value in inputs.items() for argument in (f"--{name}", value)]
    options += [
        "--out",
        output_directory,
        "--set",
        "unet.steps=3",
        "--workspace",
        workspace.directory,
    ]
    result = run_glioflow("step", "augment", *options)
    assert result.returncode == 0, result.stderr
    assert SampleSet.from_file(output_directory / SAMPLE_SET_FILENAME).settings["steps"] == 3


def test_run_step_rejects_invalid_arguments_without_deleting_output(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    for name, inputs, message in [
        ("fit", {}, "Unknown step fit"),
        ("deploy", {"cohort": tmp_path}, "needs --decision, --split"),
        ("ingest", {"fold": 0}, "takes no --fold"),
        ("ingest", {}, "contains files that no step wrote"),
    ]:
        with pytest.raises(InputError, match=message):
            run_step(name, {}, inputs, tmp_path)
    assert notes.read_text() == "mine"


def test_killed_step_does_not_block_its_rerun(phantoms, tmp_path):
    workspace, output_directory = Workspace.from_directory(tmp_path / "workspace"), tmp_path / "out"
    script = (
        "import os; from glioflow.cli import main; from glioflow.steps import ingest\n"
        "def kill_step(settings, out): (out / 'incomplete').touch(); os.kill(os.getpid(), 9)\n"
        "ingest.ingest_cases = kill_step; main()"
    )
    arguments = ["step", "ingest", "--out", output_directory, "--workspace", workspace.directory]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -9
    raw_settings = workspace.load_raw_settings(None, {"data.source": phantoms})
    with hold_lease(workspace.state, "the test"):  # Raises unless the lease is free at once.
        pass
    run_step("ingest", raw_settings, {}, output_directory)
    assert [path.name for path in output_directory.glob("[!.]*")] == [TABLE_FILENAME]
