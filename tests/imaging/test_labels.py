import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glioflow.errors import InputError
from glioflow.imaging.labels import REGIONS, SCHEMES, LabelScheme, Tissue, compute_region_mask


@pytest.mark.parametrize(
    ("name", "wt", "tc", "et"),
    [
        ("brats2015", {1, 2, 3, 4}, {1, 3, 4}, {4}),
        ("brats2021", {1, 2, 4}, {1, 4}, {4}),
        ("brats2023", {1, 2, 3}, {1, 3}, {3}),
        ("brats2024", {1, 2, 3}, {1, 3}, {3}),
        ("paediatric2024", {1, 2, 3, 4}, {1, 2, 3}, {1}),
        ("decathlon", {1, 2, 3}, {2, 3}, {3}),
    ],
)
def test_scheme_regions_match_published_definitions(name, wt, tc, et):
    values = np.array([0, *dict(SCHEMES[name].label_pairs)])
    label_map = SCHEMES[name].decode_labels(values, "mask")
    assert [set(values[compute_region_mask(label_map, region)]) for region in REGIONS] == [
        wt,
        tc,
        et,
    ]
    assert np.array_equal(SCHEMES[name].encode_labels(label_map), values)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_encode_decode_preserves_regions(scheme):
    label_map = np.array(list(Tissue), np.uint8)
    decoded = scheme.decode_labels(scheme.encode_labels(label_map), "mask")
    for region in REGIONS:
        assert np.array_equal(
            compute_region_mask(decoded, region), compute_region_mask(label_map, region)
        )


@pytest.mark.parametrize("undefined_value", [3, -1, 260, np.nan, np.inf])
def test_decode_rejects_undefined_value(undefined_value):
    with pytest.raises(
        InputError, match=f"mask contains the label {undefined_value}, which the brats2021"
    ):
        SCHEMES["brats2021"].decode_labels(np.array([0, 1, undefined_value], np.float32), "mask")


def test_decode_rounds_scale_factor_error():
    values = np.array([0, 64, 128, 255], np.float32) * np.float32(4 / 255)
    assert SCHEMES["brats2021"].decode_labels(values, "mask").tolist() == [0, 1, 2, 4]


def test_decode_rounds_near_integer_values():
    values = np.array([0, 0.9882, 2.0235, 3.96], np.float32)
    assert SCHEMES["brats2021"].decode_labels(values, "mask").tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize("values", [[0, 1, 0.5], [0, 1.1, 2], [0, 2, 2, 3, 4]])
def test_decode_error_names_interpolation(values):
    with pytest.raises(InputError, match=r"interpolation.* nearest-neighbour"):
        SCHEMES["brats2021"].decode_labels(np.array(values, np.float32), "mask")


@given(st.dictionaries(st.integers(1, 255), st.sampled_from(list(Tissue)[1:]), min_size=1))
def test_scheme_round_trips_through_name(mapping):
    assert (
        dict(LabelScheme.from_text(LabelScheme.from_mapping(mapping).name).label_pairs) == mapping
    )


def test_explicit_mapping_resolves_to_named_scheme():
    assert LabelScheme.from_text("4=Enhancing, 1=necrosis, 2=edema") is SCHEMES["brats2021"]


@pytest.mark.parametrize("text", ["", "brats", "1=fat", "0=oedema", "1=oedema,1=necrosis", "1=2=3"])
def test_from_text_rejects_invalid_text(text):
    with pytest.raises(InputError, match="is not a label scheme"):
        LabelScheme.from_text(text)


def test_encode_rejects_unrepresentable_tissue():
    with pytest.raises(InputError, match="no value for enhancing"):
        LabelScheme.from_text("1=oedema").encode_labels(np.array([Tissue.ENHANCING], np.uint8))
