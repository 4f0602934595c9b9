import pytest

from glioflow.models import MODELS
from tests.support.small_models import create_paper_model


@pytest.mark.parametrize(
    ("name", "expected_count"), [("slice-cnn", 1_834_562), ("patch-cnn", 2_118_213)]
)
def test_paper_network_has_published_parameter_count(name, expected_count):
    assert create_paper_model(name).build_network().count_params() == expected_count


@pytest.mark.parametrize("name", MODELS)
def test_presets_are_valid_and_ordered_by_step_count(name):
    presets = MODELS[name].presets
    assert set(presets) == {"demo", "cpu", "gpu", "paper"}
    steps = {preset: MODELS[name].from_options(presets[preset]).options.steps for preset in presets}
    assert steps["demo"] < steps["cpu"] < steps["gpu"]
