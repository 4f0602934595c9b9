import numpy as np

from glioflow.imaging.normalization import PreprocessedCase
from glioflow.models.transforms.sampling import find_hard_negatives


def test_hard_negatives_are_bright_and_distant_from_tumour():
    quantized = np.random.default_rng(0).integers(70, 90, (40, 40, 40, 4), np.uint8)
    tumour = np.zeros((40, 40, 40), bool)
    tumour[4:14, 4:14, 4:14] = True
    quantized[2:16, 2:16, 2:16] = quantized[24:38, 24:38, 24:38] = 140
    hard_negatives = find_hard_negatives(PreprocessedCase(quantized), tumour)
    assert hard_negatives[24:38, 24:38, 24:38].sum() == hard_negatives.sum() > 0
    assert not find_hard_negatives(PreprocessedCase(quantized), np.ones_like(tumour)).any()
