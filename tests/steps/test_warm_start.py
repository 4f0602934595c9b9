import shutil

import numpy as np
import pytest

import glioflow
from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.errors import GlioflowError, InputError
from glioflow.registry.registration import read_model_card, register_bundle
from glioflow.steps.augment import create_sample_set
from glioflow.steps.train import train_model
from glioflow.workspace import Workspace
from tests.support.cohorts import make_cohort, write_patient, write_patients, write_real_patient
from tests.support.programs import run_glioflow as run_command
from tests.support.small_models import SMALL_OPTIONS


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, empty_registry):
    """A workspace whose `unet/1` was trained on the patients 0 to 7."""
    directory = tmp_path_factory.mktemp("tuning")
    workspace = Workspace.from_directory(directory / "workspace")
    shutil.copy(empty_registry, workspace.directory / "mlflow.db")
    source = write_patients(directory / "first", range(8))
    settings = workspace.load_settings(
        "demo", {"data.source": source, "unet": SMALL_OPTIONS["unet"]}
    )
    inputs = make_cohort(settings)
    create_sample_set(settings, "unet", *inputs, directory / "samples")
    train_model(settings, directory / "samples", *inputs, directory / "bundle")
    register_bundle(directory / "bundle", workspace.tracking, workspace.state)
    return workspace


def create_site_settings(workspace, directory, **overrides):
    """Return settings for `unet/1` of a shared registry, with a state that lacks its patients."""
    raw_settings = {"init": "unet/1", "tracking_uri": workspace.tracking.uri, **overrides}
    return Workspace.from_directory(directory / "workspace").load_settings("demo", raw_settings)


def test_run_with_init_fine_tunes_and_inherits_lineage(workspace, tmp_path):
    site = write_patients(tmp_path / "site", range(20, 28))
    options = ("--set", "unet.steps=2", "--set", "unet.box=16", "--set", "evaluation.explain=false")
    result = run_command(
        "run", site, "--init", "unet/1", *options, "--workspace", workspace.directory
    )
    assert result.returncode == 0, result.stderr
    assert "Models to train: unet." in result.stderr

    parent, child = (glioflow.Segmenter.load(f"unet/{n}", workspace.directory) for n in (1, 2))
    before, after = parent.bundle.manifest, child.bundle.manifest
    assert after.lineage.parent == "unet/1"
    assert "Fine-tuned from unet/1" in read_model_card(workspace.tracking, "unet", 2)
    assert after.settings["widths"] == before.settings["widths"]
    assert set(before.lineage.train_patients) < set(after.lineage.train_patients)
    assert set(before.lineage.case_keys) < set(after.lineage.case_keys)
    # Two steps from fresh weights would find nothing.
    case = glioflow.load_case(write_patient(tmp_path, 40))
    assert glioflow.score(child.segment(case), case.truth).mean.dice["wt"] > 0.7


def test_warm_start_rejects_parent_patients_in_test_subset(workspace, tmp_path):
    lineage = glioflow.Segmenter.load("unet/1", workspace.directory).bundle.manifest.lineage
    write_patient(tmp_path / "test", int(lineage.train_patients[0][1:]), "renamed")
    data = {"source": write_patients(tmp_path / "site", range(20, 28)), "test": tmp_path / "test"}
    settings = create_site_settings(workspace, tmp_path, data=data)
    with pytest.raises(InputError, match=r"unet/1 was trained or calibrated on 1 .* renamed"):
        create_sample_set(settings, "unet", *make_cohort(settings), tmp_path / "samples")


def test_warm_start_rejects_synthetic_parent_for_real_data(workspace, tmp_path):
    for number in range(20, 28):
        write_real_patient(tmp_path / "site", number)
    settings = create_site_settings(workspace, tmp_path, data={"source": tmp_path / "site"})
    inputs = make_cohort(settings)
    assert not Cohort.from_directory(inputs[0], settings.state).synthetic
    with pytest.raises(InputError, match="cannot be mixed"):
        create_sample_set(settings, "unet", *inputs, tmp_path / "samples")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "unet/9"}, "9"),
        ({"init": "../bundle"}, "such as unet or unet/3"),
        ({"init": "unet/1", "models": ["slice-cnn"]}, "excludes unet"),
    ],
)
def test_run_rejects_invalid_init_before_training(workspace, options, message):
    trained = workspace.state.list_names("trained")
    with pytest.raises(GlioflowError, match=message):
        glioflow.run(workspace=workspace.directory, **options)
    assert workspace.state.list_names("trained") == trained


def test_init_reduces_default_steps_and_learning_rate():
    defaults, fine_tuning = (
        Settings.from_dict({"preset": "gpu", "init": init}) for init in (None, "unet/3")
    )
    assert fine_tuning.unet.steps == defaults.unet.steps // 4
    assert np.isclose(fine_tuning.unet.learning_rate, defaults.unet.learning_rate / 3)
    assert fine_tuning.patch_cnn == defaults.patch_cnn
    assert Settings.from_dict({"init": "unet", "unet.steps": 7}).unet.steps == 7
    assert Settings.from_dict(fine_tuning.model_dump()) == fine_tuning
