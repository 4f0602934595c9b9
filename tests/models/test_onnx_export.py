import numpy as np
import pytest

from glioflow.inference.runtime import load_network
from tests.support.small_models import (
    build_perturbed_network,
    create_paper_model,
    create_small_model,
)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (create_small_model("unet", widths=(4, 8, 8)), (1, 8, 16, 24, 5)),
        (create_small_model("slice-cnn"), (2, 32, 48, 3)),
        (create_small_model("patch-cnn"), (3, 31, 31, 4)),
        (create_paper_model("slice-cnn", widths=(4,) * 5), (2, 128, 128, 1)),
        (create_paper_model("patch-cnn", widths=(4, 4, 8)), (3, 31, 31, 4)),
    ],
)
def test_onnx_export_matches_keras(model, shape):
    network = build_perturbed_network(model)
    images = np.random.default_rng(1).normal(0, 2, shape).astype(network.input.dtype)
    exported = load_network(model.export_onnx(network), "the export")(images)[0]
    assert exported.std() > 0.01
    np.testing.assert_allclose(exported, network(images), atol=1e-4)
