import numpy as np
from hypothesis import given

from glioflow.imaging.labels import Tissue
from glioflow.models.postprocessing import (
    regions_to_label_map,
    remove_small_components,
    remove_specks,
)
from tests.support.small_models import random_generators


def test_remove_small_components_weights_voxels_by_margin():
    margin = np.zeros((12, 12, 12), np.float32)
    margin[:6, :6, :6], margin[9:, 9:, 9:] = 0.5, 8
    assert remove_small_components(margin > 0, 0.3).sum() == 216
    assert remove_small_components(margin > 0, 0.3, margin).sum() == 27


def test_remove_specks_keeps_small_lesion_beside_large_one():
    region = np.zeros((40, 40, 40), bool)
    region[:30, :30, :30] = region[34:39, 34:39, 34:39] = True
    expected = region.copy()
    region[0, 36:39, 36:39] = region[38, 0, 0] = True
    assert np.array_equal(remove_specks(region, 100), expected)
    assert np.array_equal(remove_specks(region, 0), region)


@given(random_generators)
def test_remove_specks_empties_only_a_region_under_the_minimum_volume(rng):
    region = rng.random((16, 16, 16)) < rng.uniform(0, 0.06)
    retained = remove_specks(region, 100)
    assert retained.any() == (region.sum() >= 100)
    assert not (retained & ~region).any()


def test_remove_small_components_applies_min_fraction():
    tumour = np.zeros((12, 12, 12), bool)
    tumour[:5, :5, :5] = tumour[8:, 8:, 8:] = tumour[0, 11, 11] = True
    assert remove_small_components(tumour, 0.1).sum() == 125 + 64
    assert remove_small_components(tumour, 1).sum() == 125
    assert not remove_small_components(np.zeros_like(tumour), 0.1).any()


def test_regions_to_label_map_nests_regions():
    tumour = np.zeros((12, 12, 12), bool)
    tumour[:5, :5, :5] = True
    full_mask = np.ones_like(tumour)
    assert np.array_equal(
        regions_to_label_map(tumour, full_mask, full_mask), tumour * Tissue.ENHANCING
    )
    assert np.array_equal(
        regions_to_label_map(tumour, full_mask, ~full_mask), tumour * Tissue.NECROSIS
    )
    assert np.array_equal(
        regions_to_label_map(tumour, ~full_mask, full_mask), tumour * Tissue.OEDEMA
    )
