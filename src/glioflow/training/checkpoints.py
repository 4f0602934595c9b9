"""Checkpoints from which an interrupted training run resumes exactly."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from glioflow.progress import log_message
from glioflow.storage.artifact_store import ArtifactStore

if TYPE_CHECKING:
    import keras

TrainingHistory = list[dict[str, float]]


@dataclass(frozen=True)
class Checkpoint:
    """The weights, the optimizer and dropout state, the history, and the best weights so far.

    The arrays are positional: the network's, the loss scale's (float16 only), the optimizer's.
    """

    store: ArtifactStore
    key: str

    def save_state(
        self,
        network: keras.Model,
        history: TrainingHistory,
        best_weights: Sequence[np.ndarray] = (),
    ) -> None:
        file = io.BytesIO()
        values = [variable.numpy() for group in _group_variables(network) for variable in group]
        best: dict[str, Any] = {f"best_{index}": array for index, array in enumerate(best_weights)}
        np.savez(file, *values, history=json.dumps(history), **best)
        self.store.write_bytes(self.key, file.getvalue())

    def read_best_weights(self) -> list[np.ndarray]:
        """Return the weights with the lowest validation loss. Call it after `restore_state`."""
        return _read_arrays(np.load(io.BytesIO(self.store.read_bytes(self.key) or b"")), "best")

    def restore_state(self, network: keras.Model) -> TrainingHistory:
        """Load the checkpoint into a compiled network, and report each part that is not restored.

        The history is empty if training must start at step 0.
        """
        if (content := self.store.read_bytes(self.key)) is None:
            return []
        origin = f"Checkpoint {self.store.uri}/{self.key}"
        try:
            archive = np.load(io.BytesIO(content))
            history = json.loads(archive["history"].item())
            arrays = _read_arrays(archive, "arr")
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            log_message(f"{origin} is corrupt ({error}). Training restarts at step 0.")
            return []

        weights, loss_scale, optimizer_state = _group_variables(network)
        if not _assign_if_compatible(weights, arrays[: len(weights)]):
            log_message(
                f"{origin} does not match the network's shapes. Training restarts at step 0."
            )
            return []
        arrays = arrays[len(weights) :]
        if not _assign_if_compatible(optimizer_state, arrays[-len(optimizer_state) :]):
            # The learning-rate schedule is a function of this counter.
            network.optimizer.iterations.assign(int(history[-1]["step"]))
            log_message(
                f"{origin} is from another optimizer. The weights, step and learning rate are "
                "restored; the optimizer's moments restart at zero."
            )
        elif loss_scale and not _assign_if_compatible(loss_scale, arrays[: -len(optimizer_state)]):
            log_message(
                f"{origin} is from another precision and has no float16 loss scale, which "
                "starts at its initial value. Everything else is restored."
            )
        return history


def _read_arrays(archive: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
    count = sum(name.startswith(prefix) for name in archive)
    return [archive[f"{prefix}_{index}"] for index in range(count)]


def _group_variables(network: keras.Model) -> tuple[list[keras.Variable], ...]:
    """Return the variables of `network`, of its loss scale, and of its optimizer."""
    optimizer = network.optimizer
    if not optimizer.built:
        optimizer.build(network.trainable_variables)
    # In float16, Keras wraps the optimizer in a LossScaleOptimizer, whose variables come first.
    optimizer_state = getattr(optimizer, "inner_optimizer", optimizer).variables
    return (
        [*network.trainable_variables, *network.non_trainable_variables],
        optimizer.variables[: -len(optimizer_state)],
        optimizer_state,
    )


def _assign_if_compatible(variables: list[keras.Variable], arrays: list[np.ndarray]) -> bool:
    """Assign all of `arrays` and return True, or none if their count or shapes differ."""
    if [tuple(variable.shape) for variable in variables] != [array.shape for array in arrays]:
        return False
    for variable, array in zip(variables, arrays, strict=True):
        # Counters and random seeds have different integer dtypes in TensorFlow and JAX.
        variable.assign(array.astype(variable.dtype))
    return True
