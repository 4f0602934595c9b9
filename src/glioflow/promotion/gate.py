"""The promotion gate: a one-sided paired t-test on Dice, with a veto by region and by site."""

from collections.abc import Iterator, Sequence
from operator import not_
from statistics import fmean, stdev

from pydantic import BaseModel, Field

from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.promotion.audit_log import Action
from glioflow.promotion.settings import GateSettings
from glioflow.storage.documents import VersionedDocument
from glioflow.terminal import escape_line

# A smaller group exceeds `max_drop` by chance, so its Dice must also halve for a veto.
_MIN_VETO_GROUP_SIZE = 3
# The threshold fails outright on a few real patients. Those gains inflate the variance more than
# the mean, so a first model with this mean gain is tested at this multiple of the error rate.
_LARGE_FIRST_GAIN, _LARGE_GAIN_ERROR_FACTOR = 0.05, 4


class PatientScorePair(BaseModel, frozen=True):
    """One patient's Dice by region for the challenger and for the champion."""

    patient: str
    cases: tuple[str, ...] = ()
    site: str | None = None
    challenger: dict[str, float]
    champion: dict[str, float]

    @property
    def means(self) -> tuple[float, float]:
        """The challenger's and the champion's mean over the regions."""
        return fmean(self.challenger.values()), fmean(self.champion.values())

    @property
    def difference(self) -> float:
        challenger, champion = self.means
        return challenger - champion


class PairedScores(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The per-patient scores of two versions of model `name`."""

    name: str
    challenger: int
    champion: int | None
    """None if the reference is the FLAIR threshold."""
    pairs: list[PatientScorePair]
    synthetic: bool = False
    excluded_count: int = Field(0, alias="left_out")
    """The number of patients excluded because either model was trained or calibrated on them."""
    unusable_cases: dict[str, str] = Field({}, exclude_if=not_)
    """The test cases that one side cannot take, and so neither is scored on, with the reasons."""
    earlier_pairs: list[PatientScorePair] = Field([], exclude_if=not_)
    """The champion's earlier test patients who are not in `pairs`."""
    missing_data_version: str | None = Field(None, exclude_if=not_)
    """For a fine-tuned challenger, the champion's data version if the state does not have it."""

    @property
    def reference_name(self) -> str:
        return f"{self.name}/{self.champion}" if self.champion else "the FLAIR threshold"

    @property
    def metric_name(self) -> str:
        regions = list(self.pairs[0].challenger) if self.pairs else []
        return f"mean {regions[0].upper()} Dice" if len(regions) == 1 else "mean Dice"


class Comparison(VersionedDocument):
    """The paired scores and the gate's verdict on them."""

    paired_scores: PairedScores = Field(alias="evidence")
    verdict: Action
    """`PROMOTED`, `REFUSED` or `INCONCLUSIVE`."""
    message: str = Field(alias="sentence")
    difference: float | None
    low: float | None
    high: float | None
    """`low` and `high` are one-sided Student's t bounds on `difference`, at `confidence`."""
    confidence: float

    @property
    def sorted_pairs(self) -> list[PatientScorePair]:
        """The pairs in ascending order of `difference`."""
        return sorted(self.paired_scores.pairs, key=lambda pair: pair.difference)


def apply_gate(paired_scores: PairedScores, settings: GateSettings) -> Comparison:
    """Decide whether the challenger replaces the champion.

    The message is part of the comparison's content hash, by which the audit log detects a repeated
    decision. If it is reworded, every stored comparison is recorded once more.
    """
    differences = [pair.difference for pair in paired_scores.pairs]
    difference = fmean(differences) if differences else None
    confidence = _select_confidence(paired_scores, settings)
    low, high = _compute_bounds(differences, confidence)
    vetoes = list(_find_vetoes(paired_scores.pairs, settings.max_drop))
    level = f"one-sided {confidence * 100:g}%"

    if difference is None:
        verdict, reason = Action.INCONCLUSIVE, "not enough evidence"
    elif paired_scores.champion is None and difference <= 0:
        verdict, reason = Action.REFUSED, "a first model must beat the threshold"
    elif vetoes:
        suffix = f", and in {len(vetoes) - 1} more" if len(vetoes) > 1 else ""
        verdict, reason = Action.REFUSED, f"vetoed, since Dice collapses {vetoes[0]}{suffix}"
    elif regression := _find_regression(paired_scores.earlier_pairs, settings):
        verdict, reason = Action.REFUSED, f"vetoed, since {regression}"
    elif low is None or high is None or len(differences) < settings.min_patients:
        verdict = Action.INCONCLUSIVE
        reason = f"not enough evidence, since the gate needs {settings.min_patients} patients"
    elif low > 0 and paired_scores.missing_data_version:
        verdict = Action.INCONCLUSIVE
        reason = (
            "not enough evidence, since a fine-tuned model must also be scored on the champion's "
            f"test patients. Fetch data version {paired_scores.missing_data_version[:12]} with "
            "`glioflow data pull`, or use `glioflow models promote --force`"
        )
    elif low > 0:
        verdict, reason = Action.PROMOTED, f"it is better, by at least {low:.3f} ({level} bound)"
    elif high < 0:
        verdict, reason = Action.REFUSED, f"it is worse, by at least {-high:.3f} ({level} bound)"
    else:
        verdict = Action.INCONCLUSIVE
        reason = f"not enough evidence, since the {level} bound is {low:+.3f}, not above zero"
    if verdict == Action.PROMOTED and (earlier_pairs := paired_scores.earlier_pairs):
        reason += f", and {_format_earlier_scores(earlier_pairs)}"
    return Comparison(
        paired_scores=paired_scores,
        verdict=verdict,
        message=f"{_format_scores(paired_scores)}: {reason}.{_format_exclusions(paired_scores)}",
        difference=difference,
        low=low,
        high=high,
        confidence=confidence,
    )


def _select_confidence(paired_scores: PairedScores, settings: GateSettings) -> float:
    """Return the level of the bounds, which is lower only if a large first gain needs that."""
    differences = [pair.difference for pair in paired_scores.pairs]
    if paired_scores.champion is None and len(differences) >= settings.min_patients:
        low, _ = _compute_bounds(differences, settings.confidence)
        relaxed = round(1 - _LARGE_GAIN_ERROR_FACTOR * (1 - settings.confidence), 6)
        if low is not None and low <= 0 and fmean(differences) >= _LARGE_FIRST_GAIN:
            return max(relaxed, min(settings.confidence, 0.75))
    return settings.confidence


def _find_regression(pairs: Sequence[PatientScorePair], settings: GateSettings) -> str | None:
    """Return a description of the challenger's loss on the earlier test patients, if too large."""
    if pairs and fmean(pair.difference for pair in pairs) < -settings.max_regression:
        return _format_earlier_scores(pairs)
    veto = next(_find_vetoes(pairs, settings.max_drop), None)
    return veto and f"on earlier test patients Dice collapses {veto}"


def _format_earlier_scores(pairs: Sequence[PatientScorePair]) -> str:
    challenger_dice, champion_dice = map(fmean, zip(*(pair.means for pair in pairs), strict=True))
    return (
        f"on {len(pairs)} earlier test patient{'s' * (len(pairs) > 1)} mean Dice goes from "
        f"{champion_dice:.3f} to {challenger_dice:.3f}"
    )


def _compute_bounds(
    differences: Sequence[float], confidence: float
) -> tuple[float | None, float | None]:
    from scipy.special import stdtrit

    if (count := len(differences)) < 2:
        return None, None
    margin = float(stdtrit(count - 1, confidence)) * stdev(differences) / count**0.5
    return fmean(differences) - margin, fmean(differences) + margin


def _find_vetoes(pairs: Sequence[PatientScorePair], max_drop: float) -> Iterator[str]:
    """Yield a description of each region and site whose mean Dice falls by over `max_drop`."""
    groups: dict[str, list[tuple[float, float]]] = {}
    for pair in pairs:
        for region, dice in pair.challenger.items():
            groups.setdefault(f"in {region.upper()}", []).append((dice, pair.champion[region]))
        if pair.site:
            groups.setdefault(f"at site {escape_line(pair.site[:60])}", []).append(pair.means)
    for group, scores in groups.items():
        challenger_dice, champion_dice = map(fmean, zip(*scores, strict=True))
        if champion_dice - challenger_dice > max_drop and (
            len(scores) >= _MIN_VETO_GROUP_SIZE or challenger_dice < champion_dice / 2
        ):
            yield f"{group} (from {champion_dice:.3f} to {challenger_dice:.3f})"


def _format_exclusions(paired_scores: PairedScores) -> str:
    if not paired_scores.unusable_cases:
        return ""
    case_ids = format_truncated_list(list(paired_scores.unusable_cases))
    return f" Neither is scored on {case_ids}, for lack of a modality."


def _format_scores(paired_scores: PairedScores) -> str:
    challenger, count = f"{paired_scores.name}/{paired_scores.challenger}", len(paired_scores.pairs)
    if not count:
        return f"No patient is new to both {challenger} and {paired_scores.reference_name}"
    challenger_dice, champion_dice = map(
        fmean, zip(*(pair.means for pair in paired_scores.pairs), strict=True)
    )
    patients = f"{count} {'synthetic ' * paired_scores.synthetic}patient{'s' * (count > 1)}"
    exclusions = (
        f" (leaving out {paired_scores.excluded_count} seen in training)"
        if paired_scores.excluded_count
        else ""
    )
    return (
        f"On {patients}{exclusions}, {challenger} has {paired_scores.metric_name} "
        f"{challenger_dice:.3f} against {champion_dice:.3f} for {paired_scores.reference_name} "
        f"({challenger_dice - champion_dice:+.3f})"
    )
