import numpy as np

from tests.support.small_models import (
    build_perturbed_network,
    create_small_model,
)


def test_unet_output_is_independent_of_batch_size():
    network = build_perturbed_network(create_small_model("unet"))
    images = np.random.default_rng(1).integers(-40, 40, (2, 8, 16, 24, 5), np.int8)
    np.testing.assert_allclose(network(images[:1]), network(images)[:1], atol=1e-4)


def test_subsample_voxels_covers_every_voxel_once_in_four_steps():
    from glioflow.models.unet.network import _subsample_voxels

    voxels = np.arange(2 * 4 * 4 * 4 * 3, dtype=np.float32).reshape(2, 4, 4, 4, 3)
    subsampled = np.concatenate([_subsample_voxels(voxels, step) for step in range(5, 9)])
    assert np.array_equal(np.sort(subsampled, axis=0), voxels.reshape(-1, 3))
