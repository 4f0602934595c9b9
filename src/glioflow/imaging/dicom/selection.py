"""Selection of a study's T1, T1ce, T2 and FLAIR series, and of its ground-truth SEG."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES
from glioflow.imaging.dicom.classification import (
    UNKNOWN_WEIGHTING,
    Classification,
    classify_acquisition,
)
from glioflow.imaging.dicom.index import Series, Study

type SeriesChoices = Mapping[str, Sequence[str]]
"""The selectors of each role, in order of precedence."""

_ROLE_NAMES = {**MODALITY_NAMES, "seg": "SEG"}
_UID_PATTERN = re.compile(r"\d+(\.\d+){3,}")
_MIN_SLICE_COUNT = 8
_SPARSE_SLICE_RATIO = 1.9


@dataclass(frozen=True, eq=False)
class SeriesSelection:
    study: Study
    scans: dict[str, Series]
    """By modality. One that is absent, ambiguous or unusable has no key."""
    problems: tuple[str, ...]
    """Why a modality that the study has cannot be used. An absent modality is not a problem."""
    segmentation: Series | None
    segmentation_problem: str | None
    reasons: dict[Series, str] = field(repr=False)
    """Why each series of the study was selected or skipped."""

    @property
    def segmentation_modality(self) -> str | None:
        """The modality whose series `segmentation` references, if any."""
        uids = self.segmentation.referenced_series_uids if self.segmentation else ()
        return next((name for name, series in self.scans.items() if series.uid in uids), None)

    @property
    def unclassified_labels(self) -> list[str]:
        """The labels of the MR series that could be any modality, including a missing one."""
        reasons = self.reasons.items()
        return [series.label for series, reason in reasons if reason == UNKNOWN_WEIGHTING]

    def format_lines(self) -> list[str]:
        """Return a line for each selected series, then one for each skipped series."""
        selected = {series: MODALITY_NAMES[name] for name, series in self.scans.items()}
        if self.segmentation:
            selected[self.segmentation] = "SEG"
        skipped = {series: "skipped" for series in self.study.series if series not in selected}
        return [
            f"{role:<7} {series.label}: {self.reasons[series]}"
            for series, role in (selected | skipped).items()
        ]


def parse_series_choices(options: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Parse the values of `--series`, such as `t1ce=7` or `flair=*SPACE*`."""
    choices: dict[str, tuple[str, ...]] = {}
    for option in options:
        role, _, selector = (part.strip() for part in option.partition("="))
        if (role := role.lower()) not in _ROLE_NAMES or not selector:
            raise InputError(
                f"--series {option!r} is invalid. Expected one of {', '.join(_ROLE_NAMES)}, then "
                "=, then a series number, a series UID, a description pattern, auto or none, as "
                "in t1ce=7 or 'flair=*SPACE*'."
            )
        choices[role] = (*choices.get(role, ()), selector)
    return choices


def select_series(study: Study, choices: SeriesChoices | None = None) -> SeriesSelection:
    """Select one series for each modality: by `choices` if they name it, else by the headers."""
    classes = {series: _classify_series(series) for series in study.series}
    reasons = {series: classification.reason for series, classification in classes.items()}
    candidates, problems = {}, {}
    for role, selectors in (choices or {}).items():
        try:
            if (matches := _match_selectors(role, selectors, classes)) is not None:
                candidates[role] = matches
                reasons |= dict.fromkeys(matches, "chosen with --series")
        except InputError as error:
            candidates[role], problems[role] = [], str(error)
    selected_series = [series for matches in candidates.values() for series in matches]
    for series, classification in classes.items():
        if classification.modality in candidates and series not in selected_series:
            role_name = _ROLE_NAMES[classification.modality]
            reasons[series] = f"a {role_name}, but --series does not choose it"
    selected: dict[str, Series] = {}
    for role in _ROLE_NAMES:
        automatic = [
            s for s in study.series if classes[s].modality == role and s not in selected_series
        ]
        matches = candidates.get(role, automatic)
        usable = [series for series in matches if not series.geometry_problem]
        if problem := _find_problem(role, matches, usable, selected):
            problems[role] = problem
        for series in matches:
            reasons[series] = _format_reason(series, reasons[series], role, len(usable))
        if usable and not problem:
            selected[role] = usable[0]
    segmentation, segmentation_problem = selected.pop("seg", None), problems.pop("seg", None)
    return SeriesSelection(
        study,
        selected,
        tuple(problems.values()),
        segmentation,
        segmentation_problem or _find_reference_problem(segmentation, selected, study),
        reasons,
    )


def _classify_series(series: Series) -> Classification:
    if series.dicom_modality == "SEG":
        if series.is_automatic:
            return Classification(None, "a model's segmentation, not a ground truth")
        return Classification("seg", "a manual or corrected segmentation")
    if series.dicom_modality != "MR":
        return Classification(None, f"its modality is {series.dicom_modality or 'empty'}, not MR")
    classification = classify_acquisition(series.acquisition)
    if classification.modality and series.grid and series.grid.shape[2] < _MIN_SLICE_COUNT:
        return Classification(None, f"only {series.grid.shape[2]} slices")
    if not classification.modality and "4D" in (series.geometry_problem or ""):
        return Classification(None, f"{classification.reason}, and {series.geometry_problem}")
    return classification


def _match_selectors(
    role: str, selectors: Sequence[str], classes: Mapping[Series, Classification]
) -> list[Series] | None:
    """Return the series of the first selector that matches, or None to select by the headers."""
    dicom_modality = "SEG" if role == "seg" else "MR"
    eligible = [series for series in classes if series.dicom_modality == dicom_modality]
    for selector in selectors:
        if selector.lower() in ("auto", "none"):
            return None if selector.lower() == "auto" else []
        if matches := [series for series in eligible if _is_match(series, selector)]:
            return [series for series in matches if classes[series].modality == role] or matches
    # A UID addresses one study, and leaves the others to the headers.
    if all(map(_UID_PATTERN.fullmatch, selectors)):
        return None
    raise InputError(
        f"--series {role}={selectors[-1]} matches no {dicom_modality} series of the study, which "
        f"has {'; '.join(series.label for series in eligible) or 'none'}. Correct it, or add "
        f"--series {role}=auto to select by the headers where it does not match."
    )


def _is_match(series: Series, selector: str) -> bool:
    if selector in (str(series.number), series.uid):
        return True
    texts = (series.acquisition.description, series.label)
    return any(fnmatchcase(text.lower(), selector.lower()) for text in texts)


def _find_problem(
    role: str, matches: list[Series], usable: list[Series], selected: Mapping[str, Series]
) -> str | None:
    name = _ROLE_NAMES[role]
    if matches and not usable:
        return (
            f"The {name}, {matches[0].label}, is unusable: {matches[0].geometry_problem}. Export "
            f"it again as one complete volume, choose another with --series {role}=NUMBER, or "
            f"omit it with --series {role}=none."
        )
    if len(usable) > 1:
        listing = "; ".join(f"{series.label}{_format_size(series, ' ({})')}" for series in usable)
        has_unique_numbers = len({series.number for series in usable} - {None}) == len(usable)
        example = usable[0].number if has_unique_numbers else "UID or PATTERN"
        hint = " If one has contrast, choose it with --series t1ce=NUMBER." * (role == "t1")
        return (
            f"{len(usable)} series could be the {name}: {listing}. Choose one, as in "
            f"--series {role}={example}.{hint}"
        )
    for other_role, series in selected.items():
        if series in usable:
            return f"--series chooses {series.label} as both {other_role} and {role}. Correct one."
    return None


def _find_reference_problem(
    segmentation: Series | None, scans: Mapping[str, Series], study: Study
) -> str | None:
    if not segmentation or not (uids := segmentation.referenced_series_uids):
        return None
    if any(series.uid in uids for series in scans.values()):
        return None
    labels = [series.label for series in study.series if series.uid in uids]
    return (
        f"The SEG, {segmentation.label}, was drawn on "
        f"{labels[0] if labels else 'a series that was not exported'}, which is not a selected "
        f"scan. Choose that series with --series, as one of {', '.join(MODALITIES)}."
    )


def _format_reason(series: Series, classification_reason: str, role: str, usable_count: int) -> str:
    if series.geometry_problem:
        return series.geometry_problem
    if usable_count > 1:
        return f"one of {usable_count} candidates for {_ROLE_NAMES[role]}"
    reason = classification_reason + _format_size(series, "; {}")
    thickness = series.slice_thickness
    if series.grid and thickness and series.grid.spacing[2] > _SPARSE_SLICE_RATIO * thickness:
        reason += f"; its slices are only {thickness:.3g} mm thick, so the export may be partial"
    return reason


def _format_size(series: Series, template: str) -> str:
    if not series.grid:
        return ""
    shape = "×".join(map(str, series.grid.shape))
    spacing = "×".join(f"{mm:.3g}" for mm in series.grid.spacing)
    return template.format(f"{shape} voxels of {spacing} mm")
