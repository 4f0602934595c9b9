import numpy as np
import pytest
from scipy.stats import binom

from glioflow.evaluation.saliency import SaliencyResult, SaliencySummary
from glioflow.imaging.mask import Mask
from glioflow.imaging.phantoms import make_phantom

CASE = make_phantom(0, shape=(24, 28, 20))
TUMOUR, BRAIN = CASE.truth.get_region_mask("wt"), CASE.reference.voxels != 0
EMPTY_MASK = Mask(CASE.reference.with_voxels(np.zeros_like(CASE.truth.label_map)), CASE.scheme)


def score_heatmaps(trained, randomised):
    heatmaps = [
        CASE.reference.with_voxels(heatmap.astype(np.float32)) for heatmap in (trained, randomised)
    ]
    return SaliencyResult.from_outputs(CASE, (heatmaps[0], CASE.truth), (heatmaps[1], EMPTY_MASK))


def test_tumour_heatmap_scores_one_and_complement_scores_zero():
    result = score_heatmaps(TUMOUR, BRAIN & ~TUMOUR)
    assert dict(result.trained) == {"pointing": 1, "tumour_fraction": 1, "dice": 1}
    assert dict(result.randomised) == {"pointing": 0, "tumour_fraction": 0, "dice": 0}
    assert result.correlation == pytest.approx(-1)


def test_constant_heatmaps_score_chance_level():
    result = score_heatmaps(BRAIN, np.zeros(BRAIN.shape))
    assert result.chance == TUMOUR.sum() / BRAIN.sum()
    for localization in (result.trained, result.randomised):
        assert (localization.pointing, localization.tumour_fraction) == pytest.approx(
            (result.chance, result.chance)
        )
    assert result.correlation == 0


def test_pointing_depends_only_on_heatmap_maximum():
    heatmap = 0.9 * TUMOUR
    heatmap[tuple(np.argwhere(BRAIN & ~TUMOUR)[0])] = 1
    result = score_heatmaps(heatmap, heatmap)
    assert result.trained.pointing == 0
    assert result.trained.tumour_fraction > 0.95


def test_p_value_is_binomial_for_equal_tumour_sizes():
    hit, miss = score_heatmaps(TUMOUR, BRAIN), score_heatmaps(~TUMOUR, BRAIN)
    saliency = SaliencySummary(results=[hit, hit, miss, miss, miss], heatmap_uri="")
    assert saliency.trained.pointing == 0.4
    assert saliency.p_value == pytest.approx(binom.sf(1, 5, hit.chance))
