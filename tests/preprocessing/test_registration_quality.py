import numpy as np
from scipy import ndimage

from glioflow.imaging.grid import Grid
from glioflow.imaging.volume import Volume
from glioflow.preprocessing.brain import Brain
from glioflow.preprocessing.registration_quality import find_registration_problems


def test_a_scan_is_confirmed_only_through_a_confirmed_scan():
    grid = Grid((48, 48, 48), np.eye(4))
    brain = Brain.from_mask(Volume(np.ones(grid.shape, bool), grid))
    first, second = 1 + ndimage.gaussian_filter(
        np.random.default_rng(0).random((2, *grid.shape)), (0, 1, 1, 1)
    )

    def find_failed_modalities(**textures):
        scans = {name: Volume(voxels, grid) for name, voxels in textures.items()}
        return list(find_registration_problems(scans, "t1ce", brain))

    assert find_failed_modalities(t1ce=first, flair=second) == ["flair"]
    assert find_failed_modalities(t1ce=first, flair=second, t2=first + second) == []
    assert find_failed_modalities(t1ce=first, flair=second, t2=second) == ["flair", "t2"]
