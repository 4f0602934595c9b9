import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from glioflow.errors import GlioflowError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.training import devices
from glioflow.training.checkpoints import Checkpoint
from glioflow.training.sampler import Sampler, collect_sample_locations
from glioflow.training.settings import TrainingSettings
from tests.support.small_models import create_small_model, preprocess_phantom


def train_model(model, cases, directory, **settings):
    from glioflow.training.loop import train_network

    training_cases = [model.make_training_labels(case) for case in cases]
    sampler = Sampler(model, training_cases, collect_sample_locations(model, cases, 0), 0)
    checkpoint = Checkpoint(ArtifactStore(directory), "checkpoint")
    return train_network(
        sampler, sampler, TrainingSettings(**settings), checkpoint, lambda *metrics: None
    )


def test_train_network_runs_partial_last_epoch(tmp_path):
    history = train_model(
        create_small_model("unet", steps=23), [preprocess_phantom(0)], tmp_path
    ).history
    assert [metrics["step"] for metrics in history] == [3, 6, 9, 12, 15, 18, 21, 23]


def test_train_network_keeps_the_best_epoch_across_an_interruption(tmp_path, monkeypatch):
    from glioflow.models.backend import keras

    model, losses, weights = create_small_model("patch-cnn", steps=4), [3, 1, None, 2, 4], []

    def evaluate_network(network, *arguments, **options):
        weights.append(network.get_weights())
        if (loss := losses.pop(0)) is None:
            raise InterruptedError
        return loss

    monkeypatch.setattr(keras.Model, "evaluate", evaluate_network)
    with pytest.raises(InterruptedError):
        train_model(model, [preprocess_phantom(0)], tmp_path, checkpoint_seconds=0)
    result = train_model(model, [preprocess_phantom(0)], tmp_path)
    assert [metrics["validation_loss"] for metrics in result.history] == [3, 1, 2, 4]
    np.testing.assert_equal(result.network.get_weights(), weights[1])
    assert not np.array_equal(weights[1][0], weights[-1][0])


def test_train_network_skips_steps_to_meet_the_time_budget(tmp_path, monkeypatch, capsys):
    model, networks = create_small_model("patch-cnn", steps=200, max_minutes=1e-9), []
    compile_network = model.compile_network
    monkeypatch.setattr(
        model, "compile_network", lambda x: networks.append(x) or compile_network(x)
    )
    history = train_model(model, [preprocess_phantom(0)], tmp_path).history
    assert [metrics["skipped"] for metrics in history] == [19] * 10
    assert int(networks[0].optimizer.iterations.numpy()) == 200
    assert "skipped 190 of 200 steps" in capsys.readouterr().err


def test_train_network_raises_on_divergence(tmp_path):
    with pytest.raises(GlioflowError, match="diverged"):
        train_model(
            create_small_model("unet", steps=30, learning_rate=1e30),
            [preprocess_phantom(0)],
            tmp_path,
        )


@pytest.mark.skipif(devices.has_gpu(), reason="needs a machine without a GPU")
def test_train_network_raises_if_gpu_is_absent_or_unusable(tmp_path, monkeypatch):
    with pytest.raises(GlioflowError, match="no GPU is visible"):
        train_model(create_small_model("unet"), [preprocess_phantom(0)], tmp_path, device="gpu")
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    with pytest.raises(GlioflowError, match="--extra gpu"):
        train_model(create_small_model("unet"), [preprocess_phantom(0)], tmp_path)


TWO_DEVICE_SCRIPT = """
import sys
import numpy as np
import glioflow.models.backend
import tensorflow as tf
from tests.training.test_loop import train_and_summarize

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
np.savez(sys.argv[1] + "/two.npz", **train_and_summarize(sys.argv[1]))
"""


def train_and_summarize(directory):
    model = create_small_model("unet", steps=10, learning_rate=0.003)
    result = train_model(
        model,
        [preprocess_phantom(0), preprocess_phantom(1)],
        directory,
        device="cpu",
        mixed_precision=False,
    )
    return {
        "device": result.device,
        "losses": [metrics["loss"] for metrics in result.history],
        "weights": np.concatenate([w.numpy().ravel() for w in result.network.trainable_weights]),
    }


def test_training_on_two_devices_matches_one_device(tmp_path):
    command = [sys.executable, "-c", TWO_DEVICE_SCRIPT, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    single_device, two_devices = train_and_summarize(tmp_path), np.load(tmp_path / "two.npz")
    assert (single_device["device"], two_devices["device"]) == (
        "1 × CPU, float32",
        "2 × CPU, float32",
    )
    np.testing.assert_allclose(two_devices["losses"], single_device["losses"], rtol=1e-3)
    np.testing.assert_allclose(two_devices["weights"], single_device["weights"], atol=1e-3)
