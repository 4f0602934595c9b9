import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from glioflow.promotion.comparison_plot import plot_comparison
from glioflow.promotion.gate import PairedScores, PatientScorePair, apply_gate
from glioflow.promotion.settings import GateSettings

REGIONS = ("wt", "tc", "et")


def run_gate(gains, sites=None, champion=1, **settings):
    """Apply the gate. `gains` has a Dice difference per patient, or per patient and region."""
    pairs = [
        PatientScorePair(
            patient=f"p{index}",
            site=sites and sites[index],
            champion=dict.fromkeys(REGIONS, 0.6),
            challenger=dict(zip(REGIONS, 0.6 + np.broadcast_to(gain, 3), strict=True)),
        )
        for index, gain in enumerate(gains)
    ]
    paired_scores = PairedScores(name="unet", challenger=2, champion=champion, pairs=pairs)
    return apply_gate(paired_scores, GateSettings(**settings))


@given(st.integers(5, 60), st.floats(-0.04, 0.06), st.integers(0, 999))
def test_gate_bound_matches_one_sided_paired_t_test(patient_count, gain, seed):
    gains = np.random.default_rng(seed).normal(gain, 0.05, patient_count)
    t_test = stats.ttest_rel(0.6 + gains, np.full(patient_count, 0.6), alternative="greater")
    comparison = run_gate(gains)
    assert comparison.low == pytest.approx(t_test.confidence_interval(0.95).low)
    assert (comparison.verdict == "promoted") == (t_test.pvalue < 0.05)


@pytest.mark.parametrize(
    ("gains", "expected", "fragment"),
    [
        ([0.02, 0.03] * 6, "promoted", "it is better"),
        ([-0.02, -0.03] * 6, "refused", "it is worse"),
        ([0.12, -0.1] * 6, "not enough evidence", "not above zero"),
        ([0] * 12, "not enough evidence", "not above zero"),
        ([0.2] * 4, "not enough evidence", "needs 5 patients"),
        ([], "not enough evidence", "No patient is new to both"),
        ([(0.2, 0.2, -0.15)] * 12, "refused", "collapses in ET (from 0.600 to 0.450)"),
        ([(0.2, 0.2, -0.05)] * 12, "promoted", "it is better"),
    ],
)
def test_gate_verdict_and_message(gains, expected, fragment):
    comparison = run_gate(gains)
    assert comparison.verdict == expected
    assert fragment in comparison.message


@pytest.mark.parametrize(
    ("losses", "vetoed"), [([-0.15] * 3, True), ([-0.15], False), ([-0.4], True)]
)
def test_gate_vetoes_site_drop_unless_small_group_drops_by_under_half(losses, vetoed):
    comparison = run_gate([0.1] * 40 + losses, ["large"] * 40 + ["small"] * len(losses))
    assert comparison.low > 0
    assert comparison.verdict == ("refused" if vetoed else "promoted")
    assert ("at site small" in comparison.message) == vetoed


@pytest.mark.parametrize(
    ("gains", "expected", "confidence"),
    [
        ([0.006, 0.008], "not enough evidence", 0.95),
        ([0.3] * 4, "not enough evidence", 0.95),
        ([0.047, -0.033] * 6, "not enough evidence", 0.95),
        ([0.4, -0.28] * 3, "not enough evidence", 0.8),
        ([0, 0], "refused", 0.95),
        ([0.006, 0.008] * 3, "promoted", 0.95),
        # The threshold fails on two patients, and the model is about as good on the others.
        ([0.75, 0.5, *[0.05, -0.04] * 5], "promoted", 0.8),
    ],
)
def test_first_model_needs_paired_evidence_against_threshold(gains, expected, confidence):
    comparison = run_gate(gains, champion=None)
    assert (comparison.verdict, comparison.confidence) == (expected, confidence)


def test_only_first_model_gets_lower_confidence():
    assert run_gate([0.75, 0.5, *[0.05, -0.04] * 5]).verdict == "not enough evidence"


@pytest.mark.parametrize(
    ("earlier_gain", "expected", "fragment"),
    [
        (-0.01, "promoted", "on 3 earlier test patients mean Dice goes from 0.600 to 0.590"),
        (-0.03, "refused", "on 3 earlier test patients mean Dice goes from 0.600 to 0.570"),
        ((0.1, 0.1, -0.15), "refused", "on earlier test patients Dice collapses in ET"),
    ],
)
def test_gate_vetoes_regression_on_earlier_patients(earlier_gain, expected, fragment):
    earlier_pairs = run_gate([earlier_gain] * 3).paired_scores.pairs
    paired_scores = run_gate([0.1] * 6).paired_scores
    assert "earlier_pairs" not in paired_scores.model_dump()  # Stored hashes are unchanged.
    comparison = apply_gate(
        paired_scores.model_copy(update={"earlier_pairs": earlier_pairs}), GateSettings()
    )
    assert comparison.verdict == expected
    assert fragment in comparison.message


@pytest.mark.parametrize("gains", [[], [0.1], [0.1, -0.2, 0.05]])
def test_plot_comparison_returns_png_for_any_patient_count(gains):
    assert plot_comparison(run_gate(gains)).startswith(b"\x89PNG")
