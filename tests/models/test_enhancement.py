"""The mask follows the probabilities of enhancement and core, and uncertainty is reported."""

import numpy as np
import pytest

from glioflow.imaging.labels import Tissue
from glioflow.imaging.normalization import QUANTIZED_MEAN, PreprocessedCase
from glioflow.models import MODELS

SHAPE = (24, 24, 24)
TUMOUR, FOCUS = (slice(2, 22),) * 3, (slice(7, 17),) * 3
CASE = PreprocessedCase(np.full((*SHAPE, 4), QUANTIZED_MEAN, np.uint8))
# What a bundle of glioflow 0.1.0 stores for the two rules that no longer exist.
RELEASED_PARAMETERS = {"least_sure_mm3": 100, "least_core_share": 0.4}
OPTIONS = {
    "unet": ("unet", {"coarse_fraction": 0.25}),
    "released unet": ("unet", {}),
    "patch-cnn": ("patch-cnn", {"classes": 4}),
}


def postprocess_focus(key, probability):
    """Segment 8 ml of oedema in which 1 ml enhances with `probability`."""
    name, options = OPTIONS[key]
    model = MODELS[name].from_stored_options(options)
    tumour, enhancing = np.full((2, *SHAPE), 1e-4, np.float32)
    tumour[TUMOUR], enhancing[FOCUS] = 0.999, probability
    if name == "unet":
        probabilities = np.stack([tumour, enhancing, enhancing])
        scores = np.log(probabilities / (1 - probabilities))
    else:
        by_class = {Tissue.NORMAL: 1 - tumour, Tissue.OEDEMA: tumour - enhancing}
        by_class[Tissue.ENHANCING] = enhancing
        scores = np.stack([by_class.get(tissue, 0 * tumour) for tissue in model.classes])
    parameters = {name: values[0] for name, values in model.search_space.items()}
    label_map = model.postprocess_scores(scores, CASE, parameters | RELEASED_PARAMETERS)
    counts = np.bincount(label_map.ravel(), minlength=len(Tissue))
    return counts, " ".join(model.describe_uncertainty(scores, label_map))


@pytest.mark.parametrize("key", OPTIONS)
@pytest.mark.parametrize(
    ("probability", "enhancing_count", "expected_warning"),
    [(0.99, 1000, ""), (0.6, 1000, "may be vessels"), (0.26, 0, "1.0 ml may"), (0.01, 0, "")],
)
def test_mask_follows_the_probability_of_enhancement(
    key, probability, enhancing_count, expected_warning
):
    counts, warning = postprocess_focus(key, probability)
    assert counts[Tissue.ENHANCING] == enhancing_count
    assert counts[Tissue.OEDEMA] == 8000 - enhancing_count
    assert expected_warning in warning
    assert bool(warning) == bool(expected_warning)
