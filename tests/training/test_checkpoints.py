import io
import json

import numpy as np
import pytest

from glioflow.storage.artifact_store import ArtifactStore
from glioflow.training import devices
from glioflow.training.checkpoints import Checkpoint
from glioflow.training.sampler import Sampler, collect_sample_locations
from glioflow.training.settings import TrainingSettings
from tests.support.small_models import create_paper_model, create_small_model, preprocess_phantom

STEP = 7
HISTORY = [{"step": STEP, "loss": 0.5, "validation_loss": 0.6}]
MODELS = {
    "muon": create_small_model("patch-cnn", dropout=0.1, steps=10),
    "adam": create_paper_model("slice-cnn", widths=(2,) * 5, steps=10),
    "sgd": create_paper_model("patch-cnn", widths=(2, 2, 4), steps=10),
}


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(ArtifactStore(tmp_path), "checkpoint")


def compile_network(model, precision="float32"):
    from glioflow.models.backend import keras

    keras.config.set_dtype_policy(precision)
    try:
        network = model.build_network()
        model.compile_network(network)
    finally:
        keras.config.set_dtype_policy("float32")
    return network


def create_trained_network(model, precision="float32"):
    """Return a network at `STEP`, in which every variable differs from its initial value."""
    network, rng = compile_network(model, precision), np.random.default_rng(0)
    network.optimizer.build(network.trainable_variables)
    for variable in (*network.variables, *network.optimizer.variables):
        variable.assign(rng.uniform(1, 9, variable.shape).astype(variable.dtype))
    network.optimizer.iterations.assign(STEP)
    return network


def write_released_checkpoint(checkpoint, network, convert=np.asarray):
    """Write `network` in the checkpoint format of commit 75b794b."""
    variables = (
        *network.trainable_variables,
        *network.non_trainable_variables,
        *network.optimizer.variables,
    )
    file = io.BytesIO()
    np.savez(
        file, *(convert(variable.numpy()) for variable in variables), history=json.dumps(HISTORY)
    )
    checkpoint.store.write_bytes(checkpoint.key, file.getvalue())


def list_values(network):
    optimizer = getattr(network.optimizer, "inner_optimizer", network.optimizer)
    values = [variable.numpy() for variable in (*network.variables, *optimizer.variables)]
    return [*values, float(network.optimizer.learning_rate)]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("saved_precision", "resumed_precision"),
    [
        ("mixed_float16", "float32"),
        ("float32", "mixed_float16"),
        ("mixed_bfloat16", "float32"),
    ],
)
def test_restore_released_checkpoint_in_another_precision(
    checkpoint, capsys, model, saved_precision, resumed_precision
):
    saved = create_trained_network(model, saved_precision)
    write_released_checkpoint(checkpoint, saved)
    resumed = compile_network(model, resumed_precision)
    assert checkpoint.restore_state(resumed) == HISTORY
    np.testing.assert_equal(list_values(resumed), list_values(saved))
    assert ("loss scale" in capsys.readouterr().err) == (resumed_precision == "mixed_float16")


def test_restore_loss_scale_in_float16(checkpoint, capsys):
    saved = create_trained_network(MODELS["sgd"], "mixed_float16")
    checkpoint.save_state(saved, HISTORY)
    resumed = compile_network(MODELS["sgd"], "mixed_float16")
    assert checkpoint.restore_state(resumed) == HISTORY
    assert float(resumed.optimizer.dynamic_scale) == float(saved.optimizer.dynamic_scale)
    assert not capsys.readouterr().err


def test_restore_converts_jax_integer_dtypes(checkpoint):
    def convert_to_jax_dtype(array):
        if array.dtype.kind != "i":
            return array
        return array.astype(np.uint32 if array.ndim else np.int32)

    saved, resumed = create_trained_network(MODELS["muon"]), compile_network(MODELS["muon"])
    write_released_checkpoint(checkpoint, saved, convert_to_jax_dtype)
    assert checkpoint.restore_state(resumed) == HISTORY
    np.testing.assert_equal(list_values(resumed), list_values(saved))


def test_restore_with_another_optimizer_keeps_weights_and_learning_rate(checkpoint, capsys):
    from glioflow.models.backend import keras

    saved, resumed = create_trained_network(MODELS["adam"]), compile_network(MODELS["adam"])
    expected_rate = float(saved.optimizer.learning_rate)
    saved.compile(keras.optimizers.SGD())
    checkpoint.save_state(saved, HISTORY)
    assert checkpoint.restore_state(resumed) == HISTORY
    np.testing.assert_equal(resumed.get_weights(), saved.get_weights())
    assert float(resumed.optimizer.learning_rate) == expected_rate
    assert "moments restart at zero" in capsys.readouterr().err


def test_restore_with_another_network_reports_mismatch_and_keeps_weights(checkpoint, capsys):
    checkpoint.save_state(create_trained_network(MODELS["sgd"]), HISTORY)
    network = compile_network(create_paper_model("patch-cnn", widths=(2, 2, 8)))
    expected_weights = network.get_weights()
    assert checkpoint.restore_state(network) == []
    np.testing.assert_equal(network.get_weights(), expected_weights)
    assert "restarts at step 0" in capsys.readouterr().err


@pytest.mark.parametrize("byte_count", [0, 3, 1000])
def test_restore_reports_truncated_checkpoint(checkpoint, capsys, byte_count):
    network = create_trained_network(MODELS["sgd"])
    checkpoint.save_state(network, HISTORY)
    checkpoint.store.write_bytes(
        checkpoint.key, checkpoint.store.read_bytes(checkpoint.key)[:byte_count]
    )
    assert checkpoint.restore_state(network) == []
    assert f"{checkpoint.store.uri}/checkpoint is corrupt" in capsys.readouterr().err


def test_training_interrupted_in_float16_resumes_in_float32(checkpoint, capsys, monkeypatch):
    from glioflow.training.loop import train_network

    model, reported_steps = create_small_model("patch-cnn", steps=10, batch_size=2), []
    sampler = Sampler(
        model,
        [preprocess_phantom(0)],
        collect_sample_locations(model, [preprocess_phantom(0)], 0),
        0,
    )
    monkeypatch.setattr(devices, "_choose_mixed_precision", lambda device_type: "mixed_float16")

    def interrupt_at_step_4(metrics, step):
        if step == 4:
            raise InterruptedError

    def run_training(mixed_precision, report):
        settings = TrainingSettings(
            device="cpu", mixed_precision=mixed_precision, checkpoint_seconds=0
        )
        return train_network(sampler, sampler, settings, checkpoint, report)

    with pytest.raises(InterruptedError):
        run_training(True, interrupt_at_step_4)
    result = run_training(False, lambda metrics, step: reported_steps.append(step))
    assert reported_steps == list(range(4, 11))
    assert [metrics["step"] for metrics in result.history] == list(range(1, 11))
    assert "resuming at step 3 of 10" in capsys.readouterr().err
