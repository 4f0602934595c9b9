import numpy as np

from glioflow.imaging.labels import Tissue
from glioflow.imaging.normalization import QUANTIZED_MEAN, PreprocessedCase
from glioflow.training.calibration import calibrate_postprocessing
from tests.support.small_models import create_small_model


def create_case(is_rim_tumour):
    """A tumour with a WT logit of 5, in a rim whose logit is -0.5."""
    quantized = np.full((12, 12, 12, 4), QUANTIZED_MEAN - 50, np.uint8)
    label_map = np.zeros((12, 12, 12), np.uint8)
    quantized[2:10, 2:10, 2:10, 0], quantized[3:9, 3:9, 3:9, 0] = QUANTIZED_MEAN - 5, 130
    label_map[(slice(2, 10) if is_rim_tumour else slice(3, 9),) * 3] = Tissue.OEDEMA
    return PreprocessedCase(quantized, label_map)


def test_calibration_uses_every_case():
    model = create_small_model("unet", coarse_fraction=0)

    def calibrate_threshold(cases):
        parameters = calibrate_postprocessing(model, lambda x: [x[..., 1:4] / 10], iter(cases))
        return parameters["wt_logit"]

    first_cases = [create_case(is_rim_tumour=True)] * 16
    assert calibrate_threshold(first_cases) < -0.5
    assert calibrate_threshold(first_cases + [create_case(is_rim_tumour=False)] * 20) > -0.5
