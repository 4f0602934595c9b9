import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import glioflow
from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.case import Case
from glioflow.imaging.mask import compute_dice
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference import runtime
from glioflow.inference.bundle import MANIFEST_FILENAME, ONNX_FILENAME, Bundle
from glioflow.inference.segmenter import Segmenter
from glioflow.registry.pyfunc import save_model
from tests.support.bundles import make_bundle

CASE = make_phantom(0)


def predict_label_map(bundle, **options):
    return Segmenter.from_directory(bundle, **options).segment(CASE).label_map


def test_accurate_mode_flips_do_not_change_voxelwise_network_output(tmp_path):
    bundle = make_bundle(tmp_path)
    assert predict_label_map(bundle).any()
    assert np.array_equal(predict_label_map(bundle, accurate=True), predict_label_map(bundle))


def test_only_accurate_mode_uses_fold_networks(tmp_path):
    empty_bundle, fold_bundle = make_bundle(tmp_path / "empty", 0), make_bundle(tmp_path / "fold")
    manifest, folds = json.loads((empty_bundle / MANIFEST_FILENAME).read_text()), list(range(9))
    (empty_bundle / MANIFEST_FILENAME).write_text(json.dumps(manifest | {"folds": folds}))
    with pytest.raises(GlioflowError, match=r"fold-0\.onnx is missing"):
        predict_label_map(empty_bundle, accurate=True)
    for fold in folds:
        shutil.copy(fold_bundle / ONNX_FILENAME, empty_bundle / f"fold-{fold}.onnx")
    assert not predict_label_map(empty_bundle).any()
    assert (
        compute_dice(
            predict_label_map(empty_bundle, accurate=True) > 0, CASE.truth.get_region_mask("wt")
        )
        > 0.85
    )


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="needs the CPU build"
)
def test_unusable_gpu_logs_warning_and_falls_back_to_cpu(tmp_path, monkeypatch, capfd):
    expected = predict_label_map(bundle := make_bundle(tmp_path))
    assert "GPU" not in capfd.readouterr().err
    monkeypatch.setattr(runtime, "_is_cuda_available", lambda: True)
    assert np.array_equal(predict_label_map(bundle), expected)
    assert "cannot use the GPU" in capfd.readouterr().err


def test_case_without_t1ce_has_unassessed_enhancement(tmp_path):
    scans = {name: scan for name, scan in CASE.scans.items() if name != "t1ce"}
    case = Case.from_scans(CASE.id, scans, CASE.scheme, allow_missing=True)
    mask = Segmenter.from_directory(bundle := make_bundle(tmp_path)).segment(case)
    assert mask.unassessed_regions == ("et",)
    assert mask.volumes_ml()["wt"] > 0
    assert np.isnan(mask.volumes_ml()["et"])
    assert not mask.get_region_mask("et").any()

    manifest = json.loads((bundle / MANIFEST_FILENAME).read_text())
    manifest["settings"]["modality_dropout"] = 0
    (bundle / MANIFEST_FILENAME).write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="no T1ce scan, which this unet requires"):
        Segmenter.from_directory(bundle).segment(case)


def test_package_exports_the_segmenter_class(tmp_path):
    assert glioflow.Segmenter is Segmenter
    assert type(glioflow.Segmenter.load(make_bundle(tmp_path))) is Segmenter


def test_pyfunc_rejects_swapped_modalities_with_the_python_api_message(tmp_path):
    import mlflow.pyfunc

    bundle = make_bundle(tmp_path / "bundle")
    scans = {**CASE.scans, "t1": CASE.scans["t2"], "t2": CASE.scans["t1"]}
    with pytest.raises(InputError, match="T1 and T2 scans look swapped") as api_error:
        glioflow.Segmenter.load(bundle).segment(replace(CASE, id="input", scans=scans))

    save_model(Bundle.from_directory(bundle), tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    arrays = {name: scan.voxels.astype(np.float32) for name, scan in scans.items()}
    with pytest.raises(InputError) as pyfunc_error:
        model.predict(arrays | {"affine": CASE.grid.affine}, params={"synthetic": True})
    assert str(pyfunc_error.value) == str(api_error.value)
