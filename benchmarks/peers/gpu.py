"""Train glioflow's models and nnU-Net on the same patients and GPU, one at a time, and score them.

    python benchmarks/peers/gpu.py TRAIN TEST [OTHER_TEST ...] --split SPLIT.json --out DIR
        [--systems unet:gpu slice-cnn:paper patch-cnn:paper nnunet:50] [--env DIR]

SPLIT.json is a workspace's `state/current/split.json`. A model is `NAME:PRESET`, and trains without
the pipeline, so neither MLflow nor TensorFlow is needed: `KERAS_BACKEND=jax` works. Every system's
time runs from the scans on disk to a model that can segment. nnU-Net is `nnunet:EPOCHS`, and runs
in the environment DIR, or by default in this one. Models already in `--out` are not retrained.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from accuracy_benchmark import AccuracyBenchmark
from compare import PEERS_DIRECTORY, install_peers

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.splitting.split import Split
from glioflow.imaging.labels import SCHEMES
from glioflow.imaging.normalization import PreprocessedCase, preprocess_case
from glioflow.inference.bundle import (
    KERAS_FILENAME,
    MANIFEST_FILENAME,
    ONNX_FILENAME,
    Bundle,
    BundleManifest,
    Lineage,
)
from glioflow.inference.runtime import load_network
from glioflow.models import MODELS
from glioflow.models.base import Model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.training.calibration import calibrate_postprocessing
from glioflow.training.checkpoints import Checkpoint
from glioflow.training.sampler import Sampler, collect_sample_locations
from glioflow.training.settings import TrainingSettings


def train_bundle(
    model: Model, benchmark: AccuracyBenchmark, split: Split, output_directory: Path
) -> None:
    started = time.monotonic()
    from glioflow.models.backend import keras
    from glioflow.training.loop import train_network

    def load_case(files: CaseFiles) -> PreprocessedCase:
        return preprocess_case(files.load_case())[0]

    def create_sampler(cases: list[PreprocessedCase]) -> tuple[Sampler, list[PreprocessedCase]]:
        preprocessed = list(map_in_threads(model.apply_preprocessing, cases))
        training_cases = list(map_in_threads(model.make_training_labels, preprocessed))
        return Sampler(
            model, training_cases, collect_sample_locations(model, cases, 0), 0
        ), preprocessed

    (training, _), (validation, calibration_cases) = (
        create_sampler(list(map_in_threads(load_case, benchmark.list_cases(split, subset))))
        for subset in ("train", "validation")
    )
    with tempfile.TemporaryDirectory() as directory:
        result = train_network(
            training,
            validation,
            TrainingSettings(),
            Checkpoint(ArtifactStore(directory), "checkpoint"),
            lambda metrics, step: print(f"{time.monotonic() - started:.1f} s", step, metrics),
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / ONNX_FILENAME).write_bytes(graph := model.export_onnx(result.network))
    result.network.save(output_directory / KERAS_FILENAME)
    parameters = calibrate_postprocessing(model, load_network(graph, model.name), calibration_cases)
    lineage = Lineage(
        key=output_directory.name,
        data_version=split.version,
        split=split.content_hash,
        train_patients=split.train,
        validation_patients=split.validation,
        case_keys=[],
        seed=0,
        code_version=get_code_version(CodeScope.MODEL),
        backend=keras.backend.backend(),
        device=result.device,
        seconds=time.monotonic() - started,
    )
    BundleManifest(
        model=model.name,
        regions=model.regions,
        synthetic=False,
        settings=model.options.model_dump(mode="json"),
        postprocessing_parameters=parameters,
        lineage=lineage,
        history=result.history,
    ).write_file(output_directory / MANIFEST_FILENAME)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("tests", type=Path, nargs="*")
    parser.add_argument("--split", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    default_systems = ["unet:gpu", "slice-cnn:paper", "patch-cnn:paper", "nnunet:50"]
    parser.add_argument("--systems", nargs="+", default=default_systems)
    parser.add_argument("--env", type=Path)
    arguments = parser.parse_args()
    benchmark = AccuracyBenchmark(arguments.train, arguments.tests, arguments.out)
    split = Split.from_file(arguments.split)
    for system in arguments.systems:
        name, preset = system.split(":")
        if name == "nnunet":
            python = install_peers(arguments.env) if arguments.env else Path(sys.executable)
            command = [python, PEERS_DIRECTORY / "train_nnunet.py"]
            benchmark.train_peer(f"{name}-{preset}", command, split, epochs=int(preset))
            continue
        bundle = arguments.out / "bundles" / f"{name}-{preset}"
        if not (bundle / MANIFEST_FILENAME).exists():
            model = MODELS[name].from_options(MODELS[name].presets[preset])
            train_bundle(
                model.adapt_to_label_schemes([SCHEMES["brats2021"]]), benchmark, split, bundle
            )
        benchmark.score_bundle(bundle.name, Bundle.from_directory(bundle))


if __name__ == "__main__":
    main()
