import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from glioflow.errors import InputError
from glioflow.orchestration.pipeline.parameters import (
    adapt_to_cluster,
    parse_arguments,
    to_arguments,
)

SPECIAL_STRINGS = [
    "python3",
    "{{$}}",
    "{{$.pipeline_root}}",
    "/kfp-workspace",
    '"',
    "\\",
    "ü",
    "🧠",
    " ",
]


@given(st.lists(st.sampled_from(SPECIAL_STRINGS) | st.text(max_size=4)).map("".join))
@example("\x7f\x85\u2028 \ufeff")
def test_arguments_round_trip_any_path(name):
    raw_settings = {
        "data.source": f"/{name}",
        "data.remote": name,
        "seed": 3,
        "unet.widths": [8, 16],
    }
    parameters = to_arguments(raw_settings)
    assert not any(
        substring in text for text in parameters.values() for substring in SPECIAL_STRINGS[:4]
    )
    assert parse_arguments(parameters.pop("settings"), parameters) == raw_settings


def test_parse_arguments_ignores_blanks_and_prefers_settings():
    parameters = {"data": " ", "preset": "auto", "models": "unet"}
    assert parse_arguments("preset: cpu\nunet: {steps: 5}", parameters) == {
        "preset": "cpu",
        "models": "unet",
        "unet.steps": 5,
    }


def test_adapt_to_cluster_rejects_credentials_in_tracking_uri():
    with pytest.raises(InputError, match="MLFLOW_TRACKING_PASSWORD") as raised:
        adapt_to_cluster({"tracking_uri": "https://me:hunter2@mlflow.example.org"})
    assert "hunter2" not in str(raised.value)
