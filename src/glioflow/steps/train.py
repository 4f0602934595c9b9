"""The train step: train a model on its sample set, calibrate it and write its bundle."""

import math
import os
import shutil
import socket
import tempfile
import time
from contextlib import AbstractContextManager
from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.config.schema import Settings
from glioflow.data.quality.drift import DriftReference
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.errors import InputError
from glioflow.imaging.normalization import PreprocessedCase
from glioflow.inference.bundle import (
    FOLD_ONNX_FILENAME,
    KERAS_FILENAME,
    MANIFEST_FILENAME,
    ONNX_FILENAME,
    Bundle,
    BundleManifest,
    Lineage,
)
from glioflow.progress import log_message, track_progress
from glioflow.registry.resolution import resolve_model
from glioflow.steps.augment import (
    LOCATIONS_FILENAME,
    SAMPLE_SET_FILENAME,
    SampleSet,
    create_sample_set,
    read_split,
    select_usable_cases,
)
from glioflow.steps.plan import record_checkpoint_preset
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.atomic import copy_path
from glioflow.storage.code_version import (
    CodeScope,
    get_code_version,
    get_library_versions,
)
from glioflow.storage.disk_space import require_free_space
from glioflow.storage.documents import compute_content_hash
from glioflow.storage.keys import CHECKPOINTS, TRAINED
from glioflow.storage.locks import hold_file_lock
from glioflow.tracking.runs import start_run
from glioflow.training.calibration import calibrate_postprocessing
from glioflow.training.checkpoints import Checkpoint
from glioflow.training.sampler import Sampler, collect_sample_locations, memory_map_cases

# These stay in memory. Calibration uses every validation case.
_MAX_VALIDATION_LOSS_CASES = 32


def train_model(settings: Settings, samples: Path, cohort: Path, split: Path, out: Path) -> Bundle:
    """Write the model's bundle to `out`, reusing a stored one with the same training key.

    With cross-validation, the bundle also includes the folds' networks.
    """
    copy_path(_load_or_train_bundle(settings, samples, cohort, split), out)
    manifest = Bundle.from_directory(out).manifest
    if manifest.lineage.fold is not None or not settings.folds:
        return Bundle(out, manifest)
    keys = {}
    for fold in range(settings.folds):
        with tempfile.TemporaryDirectory() as directory:
            sample_set = create_sample_set(
                settings, manifest.model, cohort, split, Path(directory), fold
            )
            if sample_set.settings != manifest.settings:
                log_message(
                    f"Fold {fold} has other settings than {manifest.model}, so it is not bundled."
                )
                continue
            member = Bundle.from_directory(
                _load_or_train_bundle(settings, Path(directory), cohort, split)
            )
        shutil.copyfile(member.get_file_path(ONNX_FILENAME), out / FOLD_ONNX_FILENAME.format(fold))
        keys[fold] = member.manifest.lineage.key
    member_keys = [manifest.lineage.key, *keys.values()]
    lineage = manifest.lineage.model_copy(
        update={"key": compute_content_hash(member_keys), "member_keys": member_keys}
    )
    manifest.model_copy(update={"lineage": lineage, "folds": tuple(keys)}).write_file(
        out / MANIFEST_FILENAME
    )
    return Bundle.from_directory(out)


def _load_or_train_bundle(settings: Settings, samples: Path, cohort: Path, split: Path) -> Path:
    """Return the path of the stored bundle for `samples`, training it first if it is missing."""
    state, sample_set = settings.state, SampleSet.from_file(samples / SAMPLE_SET_FILENAME)
    cases = Cohort.from_directory(cohort, state)
    subsets = read_split(settings, split, sample_set.fold)
    model = sample_set.build_model()
    training = select_usable_cases(model, cases, subsets.train, "training")
    if sorted(sample_set.cases) != sorted(entry.id for entry in training):
        raise InputError(f"{samples} was made from another split than {split}. Run augment again.")
    training = cases.select_cases(sample_set.cases)
    validation = select_usable_cases(model, cases, subsets.validation, "validation")
    keys = [[entry.key for entry in subset] for subset in (training, validation)]
    parent = (
        Bundle.from_directory(
            resolve_model(sample_set.parent, settings.tracking, state).bundle_path
        )
        if sample_set.parent
        else None
    )

    code_version = get_code_version(CodeScope.MODEL)
    key = compute_content_hash(
        sample_set.model, sample_set.settings, sample_set.seed, sample_set.fold, keys, code_version
    )
    lineage = Lineage(
        key=compute_content_hash(key, parent.manifest.lineage.key) if parent else key,
        data_version=cases.version,
        split=subsets.content_hash,
        train_patients=sorted({entry.patient for entry in training}),
        validation_patients=sorted({entry.patient for entry in validation}),
        case_keys=keys[0] + keys[1],
        seed=sample_set.seed,
        code_version=code_version,
        fold=sample_set.fold,
        libraries=get_library_versions(),
    )
    if parent:
        lineage = _merge_parent_lineage(lineage, parent.manifest.lineage, sample_set.parent)
    bundle_key = f"{TRAINED}/{lineage.key}"
    if not state.has_key(bundle_key):
        checkpoint = Checkpoint(state, f"{CHECKPOINTS}/{lineage.key}")
        record_checkpoint_preset(settings, cases.version, checkpoint.key)
        # The import takes seconds, which other models need not wait for.
        import_module("glioflow.training.loop")
        with (
            _hold_training_lock(state, sample_set.model),
            tempfile.TemporaryDirectory() as directory,
        ):
            initial_weights = parent.get_file_path(KERAS_FILENAME) if parent else None
            _train_bundle(
                settings,
                sample_set,
                np.load(samples / LOCATIONS_FILENAME),
                cases,
                validation,
                lineage,
                initial_weights,
                checkpoint,
                Path(directory),
            )
            state.upload_artifact(bundle_key, Path(directory))
        state.delete_artifact(checkpoint.key)
    return state.download_artifact(bundle_key)


def _merge_parent_lineage(lineage: Lineage, parent: Lineage, parent_name: str | None) -> Lineage:
    """Add the parent's patients to `lineage`, so that the model is never scored on them."""
    field_names = ("train_patients", "validation_patients", "case_keys", "scan_hashes")
    merged = {
        field: sorted({*getattr(lineage, field), *getattr(parent, field)}) for field in field_names
    }
    return lineage.model_copy(update=merged | {"parent": parent_name})


def _train_bundle(
    settings: Settings,
    sample_set: SampleSet,
    locations: np.ndarray,
    cases: Cohort,
    validation: list[CohortCase],
    lineage: Lineage,
    initial_weights: Path | None,
    checkpoint: Checkpoint,
    output_directory: Path,
) -> None:
    from glioflow.inference.runtime import load_network
    from glioflow.models.backend import keras
    from glioflow.training.loop import train_network

    start_time, model = time.monotonic(), sample_set.build_model()
    training = cases.select_cases(sample_set.cases)

    def load_case(entry: CohortCase) -> PreprocessedCase:
        return model.apply_preprocessing(cases.load_preprocessed(entry))

    held_out = list(map_in_threads(load_case, validation[:_MAX_VALIDATION_LOSS_CASES]))
    # `memory_map_cases` writes each training case uncompressed: about 16 MB for a real one.
    case_bytes = np.mean([case.quantized.nbytes + math.prod(case.shape) for case in held_out])
    require_free_space(
        cases.state.directory,
        int(case_bytes * len(training)),
        f"training {sample_set.model} on {len(training)} cases",
    )
    training_cases = map_in_threads(
        lambda entry: model.make_training_labels(load_case(entry)), training
    )
    tags = {"model": sample_set.model, "synthetic": cases.synthetic, "data_version": cases.version}
    name = (
        sample_set.model
        if sample_set.fold is None
        else f"{sample_set.model} fold {sample_set.fold}"
    )
    # The lease admits one training of `name` per state. A local path names a state on one host.
    host = None if cases.state.is_remote else socket.gethostname()
    exclusive_key = compute_content_hash(host, cases.state.uri, name)
    with (
        start_run(
            settings.tracking,
            name,
            sample_set.settings | {"seed": sample_set.seed},
            tags,
            exclusive_key,
        ) as run,
        memory_map_cases(
            track_progress(training_cases, f"Loading for {name}", len(training)),
            cases.state.directory,
        ) as mapped_cases,
    ):
        validation_cases = [model.make_training_labels(case) for case in held_out]
        result = train_network(
            Sampler(model, mapped_cases, locations, sample_set.seed),
            Sampler(
                model,
                validation_cases,
                collect_sample_locations(model, held_out, sample_set.seed),
                sample_set.seed,
            ),
            settings.training,
            checkpoint,
            run.log_metrics,
            initial_weights,
        )
    graph = model.export_onnx(result.network)
    (output_directory / ONNX_FILENAME).write_bytes(graph)
    result.network.save(output_directory / KERAS_FILENAME)
    run_network = load_network(graph, name)
    calibration_cases = chain(held_out, map_in_threads(load_case, validation[len(held_out) :]))
    postprocessing = calibrate_postprocessing(
        model,
        run_network,
        track_progress(calibration_cases, f"Calibrating {name}", len(validation)),
    )
    run_fields = {"run_id": run.id, "backend": keras.backend.backend(), "device": result.device}
    BundleManifest(
        model=sample_set.model,
        regions=model.regions,
        synthetic=cases.synthetic,
        settings=sample_set.settings,
        postprocessing_parameters=postprocessing,
        lineage=lineage.model_copy(update=run_fields | {"seconds": time.monotonic() - start_time}),
        history=result.history,
        drift=DriftReference.from_cases(map_in_threads(cases.load_preprocessed, training)),
    ).write_file(output_directory / MANIFEST_FILENAME)


def _hold_training_lock(state: ArtifactStore, model: str) -> AbstractContextManager[None]:
    """Serialize training on this machine, where concurrent models would compete for CPU and GPU."""
    path = state.directory / "training"
    if state.is_remote:
        # An S3 state's local directory is private to the process. The temporary directory is
        # shared by a machine's tasks but not by a cluster's pods, which train concurrently.
        name = f"glioflow-training-{os.getuid()}-{compute_content_hash(state.uri)}"
        path = Path(tempfile.gettempdir(), name)
    message = f"{model} is waiting for the training lock; its duration will include the wait."
    return hold_file_lock(path, on_wait=lambda: log_message(message))
