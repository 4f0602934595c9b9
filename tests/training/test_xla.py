"""Training as Keras configures it on one GPU: XLA and float16."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from glioflow.storage.artifact_store import ArtifactStore
from glioflow.training import devices
from glioflow.training.checkpoints import Checkpoint
from glioflow.training.sampler import Sampler, collect_sample_locations
from glioflow.training.settings import TrainingSettings
from tests.support.small_models import create_paper_model, create_small_model, preprocess_phantom

# Five epochs of two steps, then an epoch of one. Each ends with a validation and a checkpoint.
OPTIONS = {"steps": 11, "batch_size": 2}
# The unet's `paper` preset is the same network as its default.
VARIANTS = {
    "unet": create_small_model("unet", **OPTIONS),
    "slice-cnn": create_small_model("slice-cnn", **OPTIONS),
    "patch-cnn": create_small_model("patch-cnn", **OPTIONS),
    "slice-cnn-paper": create_paper_model("slice-cnn", widths=(2,) * 5, **OPTIONS),
    "patch-cnn-paper": create_paper_model("patch-cnn", widths=(4, 4, 8), **OPTIONS),
}


def count_compilations(variant, dump_directory):
    """Train, and return the number of modules that XLA has compiled by the end of each epoch."""
    from glioflow.training.loop import train_network

    model, counts = VARIANTS[variant], []
    compile_network = model.compile_network

    def compile_with_xla(network):
        compile_network(network)
        network.jit_compile = True

    def record_count(metrics, step):
        counts.append(len(list(dump_directory.glob("*.before_optimizations.txt"))))
        # A compilation takes seconds, so stop at the first extra one.
        assert counts[-1] == counts[0], f"XLA compiled again by step {step}: {counts}"

    model.compile_network = compile_with_xla
    devices._choose_mixed_precision = lambda device_type: "mixed_float16"
    sampler = Sampler(
        model,
        [model.make_training_labels(preprocess_phantom(0))],
        collect_sample_locations(model, [preprocess_phantom(0)], 0),
        0,
    )
    settings = TrainingSettings(device="cpu", checkpoint_seconds=0)
    train_network(
        sampler,
        sampler,
        settings,
        Checkpoint(ArtifactStore(dump_directory), "checkpoint"),
        record_count,
    )
    return counts


@pytest.mark.parametrize("variant", VARIANTS)
def test_xla_compiles_training_and_validation_steps_once(variant, tmp_path):
    # XLA reads its flags once per process.
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text --xla_backend_optimization_level=0"
    result = subprocess.run(
        [sys.executable, "-m", "tests.training.test_xla", variant, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XLA_FLAGS": flags},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(result.stdout) == [2] * 6


if __name__ == "__main__":
    print(json.dumps(count_compilations(sys.argv[1], Path(sys.argv[2]))))
