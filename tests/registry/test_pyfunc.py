import numpy as np
import pytest

from glioflow.errors import InputError
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.segmenter import Segmenter
from glioflow.registry.resolution import resolve_model


def test_pyfunc_model_matches_segmenter(any_registry, tmp_path, monkeypatch):
    any_registry.force_version(any_registry.add_version(0.8))
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", any_registry.tracking.uri)
    monkeypatch.chdir(tmp_path)
    model = mlflow.pyfunc.load_model("models:/unet@champion")
    case = make_phantom(3)
    arrays = {name: scan.voxels.astype(np.float32) for name, scan in case.scans.items()}
    arrays["affine"] = case.grid.affine
    expected = Segmenter.from_directory(
        resolve_model("unet", any_registry.tracking, any_registry.store).bundle_path
    ).segment(case)
    assert expected.label_map.any()
    for labels in ("brats2021", "brats2023"):
        mask = model.predict(arrays, params={"synthetic": True, "labels": labels})
        np.testing.assert_array_equal(mask, expected.to_volume(labels).voxels)
    with pytest.raises(InputError, match="phantoms"):
        model.predict(arrays)
    assert not (tmp_path / "mlruns").exists()
