"""The training loop, shared by every model."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from glioflow.concurrency import get_cpu_count
from glioflow.errors import GlioflowError
from glioflow.models.backend import keras
from glioflow.progress import log_message, track_progress
from glioflow.training.checkpoints import Checkpoint, TrainingHistory
from glioflow.training.devices import enter_device_scope
from glioflow.training.sampler import Batch, Sampler
from glioflow.training.settings import TrainingSettings

MetricsCallback = Callable[[dict[str, float], int], None]
"""Called after each epoch with the losses and the step."""

# An epoch is a range of steps, followed by validation, a history entry and any due checkpoint.
_MAX_STEPS_PER_EPOCH = 250
_MIN_EPOCH_COUNT = 10
# Validation selects the weights, so a longer run affords it a larger sample.
_STEPS_PER_VALIDATION_BATCH, _VALIDATION_BATCHES = 200, (6, 32)


@dataclass(frozen=True)
class FitResult:
    network: keras.Model
    """The epoch with the lowest validation loss, in float32 whatever the training precision."""
    history: TrainingHistory
    device: str


def train_network(
    training_sampler: Sampler,
    validation_sampler: Sampler,
    settings: TrainingSettings,
    checkpoint: Checkpoint,
    report_metrics: MetricsCallback,
    initial_weights_path: Path | None = None,
) -> FitResult:
    """Train the samplers' model, from `checkpoint` if it exists, else any initial weights."""
    model = training_sampler.model
    steps, batch_size = model.options.steps, model.options.batch_size
    batches = [
        validation_sampler.create_batch(index, augmented=False)
        for index in range(int(np.clip(steps // _STEPS_PER_VALIDATION_BATCH, *_VALIDATION_BATCHES)))
    ]
    validation_data = tuple(map(np.concatenate, zip(*batches, strict=True)))
    with enter_device_scope(settings, batch_size) as device:
        keras.utils.set_random_seed(training_sampler.seed)
        network = model.build_network()
        if initial_weights_path:
            network.load_weights(initial_weights_path)
        model.compile_network(network)
        history = checkpoint.restore_state(network)
        if completed_steps := int(history[-1]["step"]) if history else 0:
            log_message(f"{model.name}: resuming at step {completed_steps} of {steps}")

        best_weights = checkpoint.read_best_weights() if history else []

        metrics: dict[str, float] = {}
        progress = track_progress(
            range(completed_steps, steps), f"Training {model.name}", metrics=metrics
        )
        steps_per_epoch, last_save_time = (
            min(_MAX_STEPS_PER_EPOCH, math.ceil(steps / _MIN_EPOCH_COUNT)),
            time.monotonic(),
        )
        budget_seconds = 60 * (model.options.max_minutes or math.inf)
        start_time = time.monotonic() - (history[-1].get("seconds", 0) if history else 0)
        for start_step in range(completed_steps, steps, steps_per_epoch):
            end_step = min(start_step + steps_per_epoch, steps)
            dataset = EpochDataset(training_sampler, range(start_step, end_step))
            deadline = start_time + budget_seconds * end_step / steps
            metrics["loss"], skipped_count = _train_epoch(network, dataset, deadline, progress)
            if not math.isfinite(metrics["loss"]):
                raise GlioflowError(
                    f"{model.name} diverged by step {end_step}. Lower its learning_rate."
                )
            metrics["validation_loss"] = float(
                network.evaluate(*validation_data, batch_size, verbose=0)
            )
            history.append({"step": end_step, **metrics})
            if model.options.max_minutes:
                history[-1] |= {"seconds": time.monotonic() - start_time, "skipped": skipped_count}
            if _find_best_epoch(history) is history[-1]:
                best_weights = network.get_weights()
            report_metrics(metrics, end_step)
            if time.monotonic() - last_save_time >= settings.checkpoint_seconds:
                checkpoint.save_state(network, history, best_weights)
                last_save_time = time.monotonic()
        next(progress, None)
        best_weights = best_weights or network.get_weights()
    if skipped_count := sum(int(epoch.get("skipped", 0)) for epoch in history):
        log_message(
            f"{model.name}: skipped {skipped_count} of {steps} steps to meet "
            f"max_minutes={model.options.max_minutes:g}."
        )
    if (best_step := _find_best_epoch(history)["step"]) < steps:
        log_message(f"{model.name}: keeping step {best_step:.0f}, whose validation loss is lowest.")
    float32_network = model.build_network()
    float32_network.set_weights(best_weights)
    return FitResult(float32_network, history, device)


def _train_epoch(
    network: keras.Model, dataset: EpochDataset, deadline: float, progress: Iterator[int]
) -> tuple[float, int]:
    """Train on `dataset` until `deadline`. Return the mean loss and the count of skipped steps."""
    remaining_count = len(dataset)

    def finish_step(index: int, logs: object) -> None:
        nonlocal remaining_count
        remaining_count -= 1
        network.stop_training = time.monotonic() > deadline

    callback = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda _, logs: next(progress), on_train_batch_end=finish_step
    )
    logs = network.fit(dataset, callbacks=[callback], shuffle=False, verbose=0)
    if remaining_count:
        # The learning-rate schedule is a function of this counter, so it still decays fully.
        network.optimizer.iterations.assign(dataset.steps.stop)
        deque(islice(progress, remaining_count), maxlen=0)
    return float(logs.history["loss"][0]), remaining_count


def _find_best_epoch(history: TrainingHistory) -> dict[str, float]:
    return min(
        reversed(history), key=lambda epoch: np.nan_to_num(epoch["validation_loss"], nan=math.inf)
    )


class EpochDataset(keras.utils.PyDataset):
    """The batches of a range of steps. Unlike a generator, it loses none to prefetching."""

    def __init__(self, sampler: Sampler, steps: range) -> None:
        # With one worker Keras enables tf.data's autotuner, which can sleep for up to a minute
        # after the last batch.
        super().__init__(workers=min(8, max(2, get_cpu_count() // 2)), max_queue_size=8)
        self.sampler, self.steps = sampler, steps

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Batch:
        return self.sampler.create_batch(self.steps[index])
