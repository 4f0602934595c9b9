"""Augment and train, for each model, and what the bundles that they write can do."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.errors import InputError
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.inference.bundle import KERAS_FILENAME, ONNX_FILENAME
from glioflow.inference.segmenter import Segmenter
from glioflow.models import MODELS
from glioflow.steps.augment import create_sample_set
from glioflow.steps.train import train_model
from glioflow.workspace import Workspace
from tests.support.cohorts import make_cohort
from tests.support.programs import wait_until
from tests.support.small_models import PHANTOM_SHAPE, SMALL_OPTIONS

UNSEEN = [make_phantom(number, seed=5, shape=PHANTOM_SHAPE) for number in range(4)]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_registry):
    new_workspace = Workspace.from_directory(tmp_path_factory.mktemp("workspace"))
    shutil.copy(empty_registry, new_workspace.directory / "mlflow.db")
    return new_workspace


@pytest.fixture(scope="module")
def inputs(workspace, phantoms):
    return make_cohort(workspace.load_settings("demo", {"data.source": phantoms}))


def augment_and_train(settings, name, inputs, directory):
    create_sample_set(settings, name, *inputs, directory / "samples")
    return train_model(settings, directory / "samples", *inputs, directory / "bundle")


@pytest.fixture(scope="module", params=SMALL_OPTIONS)
def segmenter(request, workspace, inputs, tmp_path_factory):
    settings, directory = (
        workspace.load_settings("demo", SMALL_OPTIONS),
        tmp_path_factory.mktemp("model"),
    )
    return Segmenter(augment_and_train(settings, request.param, inputs, directory))


def compute_mean_dice(segmenter):
    return np.mean(
        [
            compute_dice(
                segmenter.segment(case).get_region_mask("wt"), case.truth.get_region_mask("wt")
            )
            for case in UNSEEN
        ]
    )


def test_trained_model_outperforms_random_weights(segmenter):
    assert compute_mean_dice(segmenter) > 0.75
    assert compute_mean_dice(segmenter.with_random_weights(0)) < 0.4


def test_segment_ignores_ground_truth(segmenter):
    case = UNSEEN[0]
    expected = segmenter.segment(case.without_labels()).label_map
    assert np.array_equal(segmenter.segment(case).label_map, expected)
    assert np.array_equal(
        segmenter.segment(replace(case, truth=UNSEEN[1].truth)).label_map, expected
    )


def test_accurate_mode_preserves_dice(segmenter):
    accurate = Segmenter(segmenter.bundle, accurate=True)
    assert compute_mean_dice(accurate) > compute_mean_dice(segmenter) - 0.02
    assert any(
        (accurate.segment(case).label_map != segmenter.segment(case).label_map).any()
        for case in UNSEEN
    )


def test_grad_cam_is_concentrated_on_tumour(segmenter):
    for case in UNSEEN[:2]:
        heatmap, tumour = segmenter.explain(case), case.truth.get_region_mask("wt")
        assert heatmap.grid is case.grid
        assert (heatmap.voxels.min(), heatmap.voxels.max()) == (0, 1)
        assert heatmap.voxels[tumour].mean() > 3 * heatmap.voxels[case.reference.voxels > 0].mean()


def test_classification_outputs_are_probabilities(segmenter):
    mask, output = segmenter.segment_and_classify(UNSEEN[0], *preprocess_case(UNSEEN[0]))
    assert np.array_equal(mask.label_map, segmenter.segment(UNSEEN[0]).label_map)
    assert output.scores.shape == (len(output.truth), len(output.classes))
    np.testing.assert_allclose(output.scores.sum(1), 1, atol=1e-5)
    assert (output.scores.argmax(1) == output.truth).mean() > 0.7


def test_bundle_reloads_in_keras_and_run_logs_loss(segmenter, workspace):
    from glioflow.models.backend import keras

    manifest = segmenter.bundle.manifest
    reloaded = keras.saving.load_model(segmenter.bundle.path / KERAS_FILENAME)
    exported = MODELS[manifest.model].from_options(manifest.settings).export_onnx(reloaded)
    reloaded_weights, bundle_weights = (
        [
            onnx.numpy_helper.to_array(tensor)
            for tensor in onnx.load_from_string(content).graph.initializer
        ]
        for content in (exported, segmenter.bundle.get_file_path(ONNX_FILENAME).read_bytes())
    )
    np.testing.assert_equal(reloaded_weights, bundle_weights)
    with workspace.tracking.open_client() as client:
        curve = client.get_metric_history(manifest.lineage.run_id, "loss")
    assert [point.step for point in curve] == [point["step"] for point in manifest.history]
    assert curve[-1].step == manifest.settings["steps"]
    assert curve[-1].value < curve[0].value


def test_train_reuses_stored_bundle(segmenter, workspace, inputs, tmp_path):
    before = segmenter.bundle.manifest
    assert (
        augment_and_train(
            workspace.load_settings("demo", SMALL_OPTIONS), before.model, inputs, tmp_path
        ).manifest
        == before
    )


def test_train_augments_only_training_cases_and_reads_no_test_case(
    workspace, inputs, tmp_path, monkeypatch
):
    from glioflow.models.unet.model import UNet

    settings = workspace.load_settings("demo", {"unet": SMALL_OPTIONS["unet"] | {"steps": 12}})
    cohort, split = (
        Cohort.from_directory(inputs[0], settings.state),
        Split.from_file(inputs[1] / SPLIT_FILENAME),
    )
    ids_by_content = {
        cohort.load_preprocessed(entry).quantized.tobytes(): entry.id for entry in cohort.cases
    }
    loaded_ids, augmented, load_preprocessed, sample = (
        set(),
        set(),
        Cohort.load_preprocessed,
        UNet.extract_sample,
    )

    def record_load(self, entry):
        loaded_ids.add(entry.id)
        return load_preprocessed(self, entry)

    def record_sample(self, case, location, rng):
        augmented.update([ids_by_content[case.quantized.tobytes()]] if rng else [])
        return sample(self, case, location, rng)

    monkeypatch.setattr(Cohort, "load_preprocessed", record_load)
    monkeypatch.setattr(UNet, "extract_sample", record_sample)
    augment_and_train(settings, "unet", inputs, tmp_path)
    assert augmented == set(split.train)
    assert loaded_ids == {*split.train, *split.validation}


def test_slice_cnn_uses_only_slice_labels(tmp_path, empty_registry):
    def train_weights(name, transform):
        for number in range(8):
            case = make_phantom(number, shape=PHANTOM_SHAPE)
            truth = case.truth.volume.with_voxels(transform(case.truth.label_map))
            write_case(replace(case, truth=replace(case.truth, volume=truth)), tmp_path / name)
        new_workspace = Workspace.from_directory(tmp_path / f"{name}-workspace")
        shutil.copy(empty_registry, new_workspace.directory / "mlflow.db")
        overrides = {
            "data.source": tmp_path / name,
            "slice-cnn": SMALL_OPTIONS["slice-cnn"] | {"steps": 3},
        }
        settings = new_workspace.load_settings("demo", overrides)
        bundle = augment_and_train(
            settings, "slice-cnn", make_cohort(settings), new_workspace.directory
        )
        return (bundle.path / ONNX_FILENAME).read_bytes()

    original = train_weights("original", lambda label_map: label_map)
    assert train_weights("mirrored", lambda label_map: label_map[::-1]) == original
    assert train_weights("lifted", lambda label_map: np.roll(label_map, 2, axis=2)) != original


def test_train_rejects_samples_of_another_split(workspace, inputs, tmp_path):
    settings = workspace.load_settings("demo", SMALL_OPTIONS)
    samples = create_sample_set(settings, "unet", *inputs, tmp_path)
    leaking = [*samples.cases, *Split.from_file(inputs[1] / SPLIT_FILENAME).test]
    samples.model_copy(update={"cases": leaking}).write_file(tmp_path / "samples.json")
    with pytest.raises(InputError, match="another split"):
        train_model(settings, tmp_path, *inputs, tmp_path / "bundle")


@pytest.mark.parametrize("name", ["slice-cnn", "patch-cnn"])
def test_paper_preset_trains_and_segments(name, workspace, inputs, tmp_path):
    narrow = {"slice-cnn": (4, 4, 4, 4, 4), "patch-cnn": (4, 4, 8)}[name]
    settings = workspace.load_settings("paper", {name: {"steps": 3, "widths": narrow}})
    segmenter, case = Segmenter(augment_and_train(settings, name, inputs, tmp_path)), UNSEEN[0]
    assert segmenter.bundle.manifest.settings["printed"]
    assert segmenter.segment(case).label_map.shape == case.grid.shape
    assert segmenter.explain(case).voxels.shape == case.grid.shape
    assert len(segmenter.segment_and_classify(case, *preprocess_case(case))[1].truth)


def test_train_bundles_fold_networks_and_trains_each_once(workspace, inputs, tmp_path):
    overrides = {"unet": SMALL_OPTIONS["unet"] | {"steps": 4}}
    single = augment_and_train(
        workspace.load_settings("demo", overrides), "unet", inputs, tmp_path / "alone"
    )
    settings = workspace.load_settings("demo", overrides | {"folds": 2})
    create_sample_set(settings, "unet", *inputs, tmp_path / "samples", fold=1)
    fold = train_model(settings, tmp_path / "samples", *inputs, tmp_path / "fold")
    stored_count = len(settings.state.list_names("trained"))

    ensemble = augment_and_train(settings, "unet", inputs, tmp_path / "joined")
    assert len(settings.state.list_names("trained")) == stored_count + 1
    assert (ensemble.manifest.folds, fold.manifest.folds) == ((0, 1), ())
    assert (
        ensemble.get_file_path(ONNX_FILENAME).read_bytes()
        == single.get_file_path(ONNX_FILENAME).read_bytes()
    )
    assert (
        ensemble.get_file_path("fold-1.onnx").read_bytes()
        == fold.get_file_path(ONNX_FILENAME).read_bytes()
    )
    assert ensemble.manifest.lineage.key != single.manifest.lineage.key


TRAIN = """
import sys
from pathlib import Path
from glioflow.config.schema import Settings
from glioflow.steps.train import train_model
train_model(Settings.model_validate_json(sys.argv[1]), *map(Path, sys.argv[2:]))
"""


def test_killed_training_resumes_to_identical_weights(workspace, inputs, bucket, tmp_path, capfd):
    """Dropout is on, so that its random state has to survive too."""
    overrides = {"patch-cnn": SMALL_OPTIONS["patch-cnn"] | {"steps": 200, "dropout": 0.1}}
    local = workspace.load_settings("demo", overrides | {"training.checkpoint_seconds": 0})
    remote = Settings.from_dict(local.model_dump() | {"state_uri": f"{bucket}/state"})
    remote.state.upload_artifact("prepared", local.state.directory / "prepared")
    uninterrupted = augment_and_train(local, "patch-cnn", inputs, tmp_path)

    arguments = [remote.model_dump_json(), tmp_path / "samples", *inputs, tmp_path / "killed"]
    (tmp_path / "pod").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", TRAIN, *arguments],
        env=os.environ | {"TMPDIR": str(tmp_path / "pod")},
    ) as process:
        wait_until(lambda: process.poll() is not None or remote.state.list_names("checkpoints"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    shutil.rmtree(tmp_path / "pod")

    resumed = train_model(remote, tmp_path / "samples", *inputs, tmp_path / "resumed")
    assert "resuming at step" in capfd.readouterr().err
    assert (resumed.path / ONNX_FILENAME).read_bytes() == (
        uninterrupted.path / ONNX_FILENAME
    ).read_bytes()
    assert resumed.manifest.history == uninterrupted.manifest.history
    assert not remote.state.list_names("checkpoints")


HOLD_TRAINING_LOCK = """
import sys
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.steps.train import _hold_training_lock
with _hold_training_lock(ArtifactStore(sys.argv[1]), "unet"):
    print("acquired", file=sys.stderr, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("is_remote", "second_machine", "expected"),
    [(False, "a", "is waiting"), (True, "a", "is waiting"), (True, "b", "acquired")],
)
def test_training_lock_is_per_machine(is_remote, second_machine, expected, tmp_path):
    state_uri = "s3://scans/state" if is_remote else tmp_path / "state"  # S3 gets no request.

    def start_process(machine):
        (tmp_path / machine).mkdir(exist_ok=True)
        return subprocess.Popen(
            [sys.executable, "-c", HOLD_TRAINING_LOCK, state_uri],
            env=os.environ | {"TMPDIR": str(tmp_path / machine)},
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    with start_process("a") as first:
        assert first.stderr.readline() == "acquired\n"
        with start_process(second_machine) as second:
            first_line = second.stderr.readline()
            first.stdin.close()
            output = first_line + second.communicate("")[1]
    assert expected in first_line
    assert output.endswith("acquired\n")


def test_training_checks_disk_space_before_it_starts(workspace, inputs, tmp_path, monkeypatch):
    settings = workspace.load_settings("demo", SMALL_OPTIONS | {"seed": 77})
    # The reserve is free, but there is no space for the memory-mapped cases.
    usage = shutil.disk_usage(tmp_path)._replace(free=(200 << 20) + 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"training unet on \d+ cases needs"):
        augment_and_train(settings, "unet", inputs, tmp_path)
