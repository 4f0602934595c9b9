"""Loadable bundles with hard-coded weights, created in milliseconds and without TensorFlow."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from glioflow.imaging.normalization import QUANTIZED_STEPS_PER_SD
from glioflow.inference.bundle import MANIFEST_FILENAME, ONNX_FILENAME, BundleManifest, Lineage
from glioflow.models import MODELS


def make_bundle(directory, quality=1.0, *, model="unet", synthetic=True, **lineage):
    """Write a `unet` bundle that thresholds a phantom's intensities, and return `directory`.

    `quality` is the fraction of each axial slice's rows that the network segments. At 1 the model
    exceeds the FLAIR threshold baseline, and at 0 it predicts an empty mask.
    """
    directory.mkdir(parents=True, exist_ok=True)
    (directory / ONNX_FILENAME).write_bytes(_build_threshold_network(quality))
    # One pass over the whole brain, so that `quality` selects the same rows in every case.
    unet = MODELS["unet"].from_options({"coarse_fraction": 0})
    parameters = dict.fromkeys(unet.search_space, 0) | {"lesion_share": 0.1}
    defaults = {
        "key": f"{directory.name}-{quality}",
        "data_version": "none",
        "split": "none",
        "train_patients": [],
        "validation_patients": [],
        "case_keys": [],
        "seed": 0,
        "code_version": "test",
    }
    BundleManifest(
        model=model,
        regions=unet.regions,
        synthetic=synthetic,
        settings=unet.options.model_dump(mode="json"),
        postprocessing_parameters=parameters,
        lineage=Lineage(**defaults | lineage),
        history=[{"step": 1, "loss": 1.0}, {"step": 2, "loss": 0.5}],
    ).write_file(directory / MANIFEST_FILENAME)
    return directory


def _build_threshold_network(quality):
    # Rows are the scale marker, T1, T1ce, T2 and FLAIR; columns are WT, TC and ET.
    weights = np.array(
        [[0, 0, 0], [-0.2, -1, -0.5], [0, 0.3, 1], [0.6, 0.2, 0], [1, 0.6, 0]], np.float32
    )
    rows = (np.arange(512) * 0.618 % 1 < quality).astype(np.float32)[:, None, None]
    constants = {
        "weights": weights / QUANTIZED_STEPS_PER_SD,
        "thresholds": np.array([1.9, 2.7, 2.0], np.float32),
        "rows": rows,
        "zero": np.array([0]),
    }
    nodes = [
        helper.make_node("Cast", ["image"], ["scans"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["scans", "weights"], ["mixed"]),
        helper.make_node("Shape", ["image"], ["height"], start=2, end=3),
        helper.make_node("Slice", ["rows", "zero", "height"], ["row_mask"]),
        helper.make_node("Mul", ["mixed", "row_mask"], ["gated"]),
        helper.make_node("Sub", ["gated", "thresholds"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "thresholds",
        [helper.make_tensor_value_info("image", TensorProto.INT8, [None] * 4 + [5])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None] * 4 + [3])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()
