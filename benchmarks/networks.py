"""Compare each champion's Dice through ONNX and Keras, and time its training input pipeline.

    python benchmarks/networks.py [--workspace DIR] [--steps 250]

Dice is on the workspace's test patients. The input wait runs from the start of a step until its
batch is ready. The total input cost is the fraction of time saved when every batch is cached, which
includes the sampler's CPU use.
"""

import argparse
import time
from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np

import glioflow
from glioflow.imaging.labels import compute_region_mask
from glioflow.imaging.mask import compute_dice
from glioflow.inference.bundle import KERAS_FILENAME, ONNX_FILENAME, Bundle
from glioflow.inference.runtime import load_network
from glioflow.models import MODELS
from glioflow.models.backend import keras
from glioflow.models.base import InferenceFunction, Model
from glioflow.models.patch_cnn.settings import PATCH_SIZE
from glioflow.promotion.comparison import EvaluationCohort
from glioflow.training.devices import enter_device_scope
from glioflow.training.loop import EpochDataset
from glioflow.training.sampler import Batch, Sampler, collect_sample_locations
from glioflow.training.settings import TrainingSettings
from glioflow.workspace import Workspace


def load_keras_inference(model: Model, bundle: Bundle) -> InferenceFunction:
    network = model.build_network()
    network.load_weights(bundle.get_file_path(KERAS_FILENAME))
    if model.name != "patch-cnn":
        return lambda images: [np.asarray(network(images))]

    def predict_every_patch(image: np.ndarray) -> list[np.ndarray]:
        """Run the network, whose stride is 4, at each of the 16 offsets, and interleave."""
        height, width = (length - PATCH_SIZE + 1 for length in image.shape[1:3])
        padded = np.pad(image, ((0, 0), (0, 3 + -height % 4), (0, 3 + -width % 4), (0, 0)))
        rows, columns = (length - 3 for length in padded.shape[1:3])
        views = [padded[0, y : y + rows, x : x + columns] for y, x in product(range(4), repeat=2)]
        logits = np.asarray(network(np.stack(views)))
        interleaved = logits.reshape(4, 4, *logits.shape[1:]).transpose(2, 0, 3, 1, 4)
        return [
            interleaved.reshape(1, 4 * len(interleaved), -1, interleaved.shape[-1])[
                :, :height, :width
            ]
        ]

    return predict_every_patch


def compute_mean_dice(model: Model, infer: InferenceFunction, bundle: Bundle, cases: list) -> float:
    scores = []
    for case in map(model.apply_preprocessing, cases):
        scans = case.without_labels()
        label_map = model.postprocess_scores(
            model.predict_scores(infer, scans), scans, bundle.manifest.postprocessing_parameters
        )
        scores += [
            compute_dice(
                compute_region_mask(label_map, region), compute_region_mask(case.label_map, region)
            )
            for region in model.regions
        ]
    return float(np.mean(scores))


def time_training_step(sampler: Sampler, steps: int) -> tuple[float, float]:
    """Return the mean seconds per step and per input wait, after warm-up steps."""
    start_times, ready_times = {}, {}

    def create_batch(step: int) -> Batch:
        arrays = sampler.create_batch(step)
        ready_times[step] = time.perf_counter()
        return arrays

    timing_callback = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: start_times.update({step: time.perf_counter()})
    )
    with enter_device_scope(TrainingSettings(), sampler.model.options.batch_size):
        network = sampler.model.build_network()
        sampler.model.compile_network(network)
        network.fit(EpochDataset(sampler, range(8)), shuffle=False, verbose=0)
        started = time.perf_counter()
        batches = EpochDataset(SimpleNamespace(create_batch=create_batch), range(steps))
        network.fit(batches, callbacks=[timing_callback], shuffle=False, verbose=0)
        seconds = time.perf_counter() - started
    waits = (
        max(0, ready_times[step] - (start_times[step] if step else started))
        for step in range(steps)
    )
    return seconds / steps, sum(waits) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace")
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--cases", type=int, help="Number of test patients. Default: all.")
    arguments = parser.parse_args()
    patients = EvaluationCohort.load_current(Workspace.from_directory(arguments.workspace).state)
    cohort, split = patients.cohort, patients.split
    test, training = (
        list(map(cohort.load_preprocessed, cohort.select_cases(ids)))
        for ids in (split.test[: arguments.cases], split.train[:8])
    )
    for name, model_class in MODELS.items():
        bundle = glioflow.Segmenter.load(name, arguments.workspace).bundle
        model = model_class.from_stored_options(bundle.manifest.settings)
        inference_functions = (
            load_network(bundle.get_file_path(ONNX_FILENAME).read_bytes(), name),
            load_keras_inference(model, bundle),
        )
        onnx_dice, keras_dice = (
            compute_mean_dice(model, infer, bundle, test) for infer in inference_functions
        )

        training_cases = [
            model.make_training_labels(model.apply_preprocessing(case)) for case in training
        ]
        sampler = Sampler(model, training_cases, collect_sample_locations(model, training, 0), 0)
        cached_batch = cache(sampler.create_batch)
        cached_sampler = SimpleNamespace(
            model=model, create_batch=lambda step, cached_batch=cached_batch: cached_batch(step % 8)
        )
        (step_seconds, wait), (cached_seconds, _) = (
            time_training_step(batch_source, arguments.steps)
            for batch_source in (sampler, cached_sampler)
        )
        print(
            f"{name}: mean Dice {onnx_dice:.5f} by ONNX and {keras_dice:.5f} by Keras; "
            f"a step takes {step_seconds:.3f} s, waits {wait / step_seconds:.1%} of that, "
            f"and takes {cached_seconds:.3f} s with its "
            f"batch ready ({1 - cached_seconds / step_seconds:.0%} less)",
            flush=True,
        )


if __name__ == "__main__":
    main()
