"""The `mlflow.pyfunc` loader module. Registered models store its import path: do not move it."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from glioflow import __version__
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.volume import Volume
from glioflow.inference.bundle import Bundle


class ArrayModel:
    """Maps four scan arrays and their affine to a label array on the same grid."""

    def __init__(self, bundle_path: Path) -> None:
        from glioflow.inference.segmenter import Segmenter

        self.segmenter = Segmenter.from_directory(bundle_path)

    def predict(self, arrays: Mapping[str, np.ndarray], params: dict[str, Any]) -> np.ndarray:
        scans = {
            name: Volume(
                arrays[name],
                Grid(arrays[name].shape, arrays["affine"]),
                name,
                synthetic=bool(params["synthetic"]),
            )
            for name in MODALITIES
        }
        case = Case.from_scans("input", scans, LabelScheme.from_text(params["labels"]))
        return self.segmenter.segment(case).to_volume().voxels


def save_model(bundle: Bundle, output_directory: Path) -> None:
    """Write an MLflow model to `output_directory`, with `bundle` in its `data/bundle`."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    volume_shape = (-1, -1, -1)
    scans = [TensorSpec(np.dtype(np.float32), volume_shape, name) for name in MODALITIES]
    signature = ModelSignature(
        inputs=Schema([*scans, TensorSpec(np.dtype(np.float64), (4, 4), "affine")]),
        outputs=Schema([TensorSpec(np.dtype(np.uint8), volume_shape)]),
        params=ParamSchema(
            [ParamSpec("labels", "string", "brats2021"), ParamSpec("synthetic", "boolean", False)]
        ),
    )
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        # MLflow stores `data_path` under its base name.
        data_path = shutil.copytree(bundle.path, Path(temporary_directory) / "bundle")
        mlflow.pyfunc.save_model(
            str(output_directory),
            loader_module=__name__,
            data_path=str(data_path),
            signature=signature,
            pip_requirements=[f"glioflow=={__version__}"],
        )


def _load_pyfunc(path: str) -> ArrayModel:
    """Load the bundle at `path`. MLflow looks this function up by name."""
    return ArrayModel(Path(path))
