import shutil

import pytest

from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.registry.registration import register_bundle
from glioflow.steps import plan as planning
from glioflow.steps.plan import ModelRunResult, PipelineState, create_run_plan, resolve_preset
from glioflow.storage.keys import PIPELINE_STATE
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle


@pytest.mark.parametrize(
    ("raw_settings", "synthetic", "is_gpu_present", "is_gpu_requested", "preset"),
    [
        ({}, True, True, False, "demo"),
        ({}, False, False, False, "cpu"),
        ({}, False, True, False, "gpu"),
        ({}, False, False, True, "gpu"),
        ({"training.device": "cpu"}, False, True, True, "cpu"),
        ({"preset": "paper"}, True, False, False, "paper"),
    ],
)
def test_resolve_preset_uses_data_and_hardware(
    raw_settings, synthetic, is_gpu_present, is_gpu_requested, preset, monkeypatch
):
    monkeypatch.setattr(planning, "has_gpu", lambda: is_gpu_present)
    assert resolve_preset(raw_settings, synthetic, is_gpu_requested).preset == preset


def test_interrupted_training_keeps_its_preset_on_other_hardware(tmp_path, monkeypatch, capsys):
    raw_settings = {"state_uri": str(tmp_path)}
    monkeypatch.setattr(planning, "has_gpu", lambda: True)
    gpu_settings = resolve_preset(raw_settings, False, data_version="v1")
    planning.record_checkpoint_preset(gpu_settings, "v1", "checkpoints/key")
    gpu_settings.state.write_bytes("checkpoints/key", b"weights")

    monkeypatch.setattr(planning, "has_gpu", lambda: False)
    assert resolve_preset(raw_settings, False, data_version="v1").unet == gpu_settings.unet
    assert "--preset cpu" in capsys.readouterr().err
    assert (
        resolve_preset(raw_settings | {"preset": "cpu"}, False, data_version="v1").preset == "cpu"
    )
    assert resolve_preset(raw_settings, False, data_version="v2").preset == "cpu"
    gpu_settings.state.delete_artifact("checkpoints/key")
    assert resolve_preset(raw_settings, False, data_version="v1").preset == "cpu"


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_auto_preset_grows_with_the_cohort_and_keeps_explicit_settings(device, capsys):
    def resolve_unet(case_count, **overrides):
        raw_settings = {"training.device": device} | overrides
        return resolve_preset(raw_settings, False, case_count=case_count).unet

    small, medium, large = map(resolve_unet, (48, 200, 1251))
    assert (medium.steps, large.steps) == (2 * small.steps, 4 * small.steps)
    assert sum(small.widths) < sum(medium.widths) < sum(large.widths)
    message = f"1251 cases on a {device.upper()}: unet with widths {list(large.widths)}"
    assert message in capsys.readouterr().err
    assert resolve_unet(1251, unet={"steps": 5}) == large.model_copy(update={"steps": 5})
    assert resolve_unet(1251, preset=device) == small
    assert resolve_unet(1251, init="unet").steps == small.steps // 4


def test_resolve_preset_requires_requested_gpu():
    assert resolve_preset({}, False, is_gpu_requested=True).training.device == "gpu"


def test_plan_marks_model_stale_when_inputs_change(phantoms, tracking, tmp_path, monkeypatch):
    workspace, models = Workspace.from_directory(tmp_path / "workspace"), ["unet", "patch-cnn"]
    state = workspace.state

    def create_plan(**overrides):
        raw_settings = {"models": models, "data.source": phantoms} | overrides
        settings = workspace.load_settings("demo", raw_settings)
        return create_run_plan(settings, snapshot_dataset(settings.data, state))

    assert create_plan().stale_models == models
    results = {}
    state.write_bytes("report", b"")
    for model, input_hash in create_plan().input_hashes.items():
        register_bundle(make_bundle(tmp_path / model, model=model), tracking, state)
        fields = {"data_version": None, "decision": "", "evaluations": [], "report": "report"}
        results[model] = ModelRunResult(input_hash=input_hash, version=1, **fields)
    state.write_bytes(
        PIPELINE_STATE, PipelineState(model_results=results).model_dump_json().encode()
    )

    moved = shutil.copytree(phantoms, tmp_path / "moved")
    assert (
        create_plan().stale_models
        == create_plan(shards=4, data={"source": moved}).stale_models
        == []
    )
    assert create_plan(unet={"steps": 1}).stale_models == ["unet"]
    assert (
        create_plan(seed=1).stale_models
        == create_plan(gate={"approval": True}).stale_models
        == models
    )
    shutil.rmtree(min(moved.iterdir()))
    assert create_plan(data={"source": moved}).stale_models == models
    with monkeypatch.context() as patch:
        patch.setattr(planning, "get_code_version", lambda scope: "another")
        assert create_plan().stale_models == models
    with tracking.open_client() as client:
        client.delete_model_version("patch-cnn", "1")
    assert create_plan().stale_models == ["patch-cnn"]
