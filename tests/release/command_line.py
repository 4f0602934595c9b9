"""The command line, run in this process so that MLflow and TensorFlow are imported only once."""

import json
import os
import runpy
import shlex
import shutil
from contextlib import chdir, contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest.mock import patch

MODELS = ("unet", "slice-cnn", "patch-cnn")


def run_command(command, exit_codes=(0,)):
    """The standard output of `python -m glioflow COMMAND`."""
    with patch("sys.argv", ["glioflow", *shlex.split(command)]), redirect_stdout(StringIO()) as out:
        try:
            runpy.run_module("glioflow", run_name="__main__")
        except SystemExit as error:
            exit_code = error.code or 0
        else:
            exit_code = 0
    assert exit_code in exit_codes, f"`glioflow {command}` exited with: {exit_code}"
    return out.getvalue()


def run_json_command(command, exit_codes=(0,)):
    """The parsed output of `COMMAND --json`, with the working directory replaced by a dot."""
    return json.loads(run_command(f"{command} --json", exit_codes).replace(str(Path.cwd()), "."))


def read_json(path):
    return json.loads(Path(path).read_text())


def run_data_steps(output_directory):
    """Run ingest, validate and split. Return the options that pass their outputs to later steps."""
    run_command(f"step ingest --out {output_directory}/cases")
    run_command(f"step validate --cases {output_directory}/cases --out {output_directory}/cohort")
    run_command(f"step split --cohort {output_directory}/cohort --out {output_directory}/split")
    return f"--cohort {output_directory}/cohort --split {output_directory}/split"


def run_training_steps(data_options, output_directory, settings="", model="unet"):
    """Run augment and train, which writes `output_directory`/bundle."""
    options, samples = f"{data_options} {settings}", f"{output_directory}/samples"
    run_command(f"step augment --model {model} {options} --out {samples}")
    run_command(f"step train --samples {samples} {options} --out {output_directory}/bundle")


def run_registration_steps(data_options, directory):
    """Evaluate and register the bundle that `run_training_steps` wrote to `directory`."""
    bundle, evaluation = f"--bundle {directory}/bundle", f"{directory}/evaluation"
    samples = f"--samples {directory}/samples"
    run_command(f"step evaluate {bundle} {samples} {data_options} --out {evaluation}")
    run_command(f"step register {bundle} --evaluation {evaluation} --out {directory}/version")


@contextmanager
def enter_directory(directory):
    """Make `directory` the working directory, and its `workspace` the default workspace."""
    with chdir(directory), patch.dict(os.environ, GLIOFLOW_WORKSPACE=f"{directory}/workspace"):
        yield


@contextmanager
def enter_copy(snapshot_directory, copy_directory):
    shutil.copytree(snapshot_directory, copy_directory, symlinks=True)
    with enter_directory(copy_directory):
        yield
    shutil.rmtree(copy_directory)
