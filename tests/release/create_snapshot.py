"""Create a workspace with the released code, and record what that code returns for each example.

Run as `python -m tests.release.create_snapshot OUTPUT_DIRECTORY`, with the release's `src` on
PYTHONPATH. The release never changes, so this is the one file here that may import its internals.
"""

import json
import pickle
import shutil
import sys
from pathlib import Path

from typer.main import get_command

from glioflow.cli import app
from glioflow.data.phantoms import write_phantoms
from glioflow.training.lineage import code_version
from tests.release.command_line import (
    enter_copy,
    enter_directory,
    read_json,
    run_command,
    run_data_steps,
    run_json_command,
    run_registration_steps,
    run_training_steps,
)
from tests.release.examples import EXAMPLES

PHANTOM_SHAPE = (40, 48, 36)
PARAMS = """\
unet: {widths: [8, 16], box: 16, steps: 60, learning_rate: 0.03}
slice_cnn: {widths: [8, 8, 8, 8, 8], frame: 48, batch_size: 8, steps: 40, learning_rate: 0.03}
patch_cnn: {widths: [8, 8, 16], batch_size: 4, steps: 40, learning_rate: 0.03}
training: {device: cpu, mixed_precision: false, checkpoint_seconds: 0}
evaluation.explain: false
gate: {min_patients: 2, confidence: 0.501}
"""


def create_workspace():
    for seed, (name, count) in enumerate({"first": 10, "second": 4, "unseen": 3}.items()):
        write_phantoms(Path(name), count, seed, PHANTOM_SHAPE)
    Path("workspace").mkdir()
    Path("workspace/params.yaml").write_text(PARAMS)

    run_command("run first --model unet")
    # A run starts a process for each task, so separate steps are much faster for the other models.
    data_options = run_data_steps("first-steps")
    for model in ("slice-cnn", "patch-cnn"):
        run_training_steps(data_options, f"first-steps/{model}", model=model)
        run_registration_steps(data_options, f"first-steps/{model}")
    for version in run_json_command("models list"):
        if not version["aliases"]:
            run_command(f"models promote {version['name']} 1 --force --reason 'First champion'")
    run_command("models export unet --out bundles/unet")
    # The run's tasks are subprocesses, which must have imported the release too.
    assert read_json("bundles/unet/bundle.json")["lineage"]["code_version"] == code_version()

    run_command("data add second")
    data_options = run_data_steps("steps")
    run_training_steps(data_options, "steps", "--set seed=1")
    run_registration_steps(data_options, "steps")
    run_command("models promote unet 2 --force --reason 'Second version'")
    run_command("models rollback unet --reason 'First rollback'")
    run_command("models promote unet 2 --force --reason 'Second version again'")

    run_command("schedule set '0 2 * * 0' --model unet --set seed=3 --timezone Europe/Berlin")
    run_command("data push --remote remote")


def list_options(command, name=""):
    """For each command, arguments that use every spelling of every option."""
    arguments = [
        spelling if option.is_flag else f"{spelling} 1"
        for option in command.params
        if option.param_type_name == "option"
        for spelling in option.opts
    ]
    options = {name: " ".join(arguments)}
    for child_name, child in getattr(command, "commands", {}).items():
        options |= list_options(child, f"{name} {child_name}".strip())
    return options


def create_snapshot(output_directory):
    working_directory, snapshot = output_directory / "original", output_directory / "snapshot"
    working_directory.mkdir()
    with enter_directory(working_directory):
        create_workspace()
        Path("options.json").write_text(json.dumps(list_options(get_command(app))))
        for preset in ("demo", "cpu", "gpu", "paper"):
            settings = run_command(f"settings --preset {preset} --workspace empty")
            Path(f"settings-{preset}.yaml").write_text(settings)
        shutil.rmtree("empty")
    # The absolute paths in the workspace now lead nowhere, so no copy can write to the snapshot.
    working_directory.rename(snapshot)

    results = {}
    for name, example in EXAMPLES.items():
        with enter_copy(snapshot, output_directory / name):
            results[name] = example()
    (output_directory / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    create_snapshot(Path(sys.argv[1]))
