import numpy as np


def test_muon_orthogonalizes_hidden_kernels_and_uses_adam_for_output():
    from glioflow.models.backend import keras
    from glioflow.models.optimizers import OUTPUT_LAYER_NAME, create_muon_optimizer

    layers = [keras.layers.Conv2D(8, 3, name=name) for name in ("hidden", OUTPUT_LAYER_NAME)]
    keras.Sequential([keras.Input((9, 9, 8)), *layers])
    kernels = [layer.kernel for layer in layers]
    ill_conditioned_gradient = np.random.default_rng(0).normal(size=(3, 3, 8, 8)) * np.geomspace(
        1, 20, 8
    )
    for kernel in kernels:
        kernel.assign(np.zeros(kernel.shape))
    create_muon_optimizer(0.01, 100).apply(
        [keras.ops.array(ill_conditioned_gradient, "float32")] * 2, kernels
    )
    hidden, output = (kernel.numpy() for kernel in kernels)
    assert np.linalg.cond(hidden.reshape(-1, 8)) < 2
    assert (hidden * ill_conditioned_gradient).sum() < 0
    np.testing.assert_allclose(output, -0.001 * np.sign(ill_conditioned_gradient), rtol=0.01)
