import pytest

from glioflow.config.schema import Settings, get_schema
from glioflow.errors import InputError
from glioflow.models import MODELS


def test_every_setting_has_description():
    assert [key for key, field in get_schema().items() if not field.description] == []


@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu", "paper"])
def test_preset_configures_models_and_round_trips_json(preset):
    settings = Settings.from_dict({"preset": preset})
    for name, model in MODELS.items():
        assert settings.get_model_settings(name) == model.settings(**model.presets[preset])
    assert Settings.from_dict(settings.model_dump(mode="json")) == settings


def test_override_replaces_one_preset_value():
    demo = Settings.from_dict({"preset": "demo"}).slice_cnn
    for override in ({"slice-cnn.steps": "7"}, {"slice_cnn": {"steps": 7}}):
        assert Settings.from_dict({"preset": "demo"} | override).slice_cnn == demo.model_copy(
            update={"steps": 7}
        )


@pytest.mark.parametrize(
    ("raw_settings", "message"),
    [
        ({"sede": 1}, "no setting sede. Did you mean seed?"),
        ({"unet": {"stepz": 1}}, "no setting unet.stepz. Did you mean unet.steps?"),
        ({"skip-invalid": True}, "Did you mean data.skip_invalid?"),
        ({"zzz": 1}, "`glioflow settings` lists them all"),
        ({"gate": 1}, "gate is a section, not a setting. It holds gate.confidence"),
        ({"preset": "GPUs"}, "Did you mean gpu?"),
        ({"models": "unet,slicecnn"}, "Did you mean slice-cnn?"),
        ({"seed": "one"}, "seed cannot be 'one': it should be a valid integer"),
        ({"folds": 1}, "at least 2 folds"),
        ({"unet.box": 17}, "unet are inconsistent: box must be a multiple"),
    ],
)
def test_invalid_setting_error_names_key_and_fix(raw_settings, message):
    with pytest.raises(InputError) as raised:
        Settings.from_dict(raw_settings)
    assert message in str(raised.value)
