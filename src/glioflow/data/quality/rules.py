"""The quality rules that validation, `data check`, `segment` and the endpoint apply to a case."""

from dataclasses import dataclass
from itertools import combinations

from glioflow.data.quality.alignment import MAX_MIRROR_MARGIN, MIN_EDGE_AGREEMENT
from glioflow.data.quality.measurements import (
    MAX_CONSTANT_FRACTION,
    SAME_IMAGE_THRESHOLD,
    Measurements,
    compute_measurements,
)
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES, Case
from glioflow.imaging.normalization import MAX_BRAIN_MM


@dataclass(frozen=True)
class Rule:
    """Inclusive bounds on one field of `Measurements`."""

    field: str
    minimum: float | None
    maximum: float | None
    category: str
    """Rules in one category fail together, so only the largest violation is reported."""
    message: str
    """The cause and the fix, as a format string that takes the measured value and `row`."""

    @property
    def column(self) -> str:
        """The serialised name of `field`, which is its column name in `expectations.json`."""
        return Measurements.model_fields[self.field].alias or self.field

    def compute_violation(self, value: float) -> float:
        """Return the distance of `value` outside the bounds, or 0 if it is within them."""
        return max(
            0,
            0 if self.minimum is None else self.minimum - value,
            0 if self.maximum is None else value - self.maximum,
        )


def _build_intensity_rules(modality: str, display_name: str) -> tuple[Rule, Rule]:
    non_finite_message = (
        f"the {display_name} scan has {{:,.0f}} voxels that are NaN or infinite. Only the "
        "background may be NaN. Repeat the processing that made them, or set them to 0."
    )
    constant_message = (
        f"the {display_name} scan is blank or constant. Download or convert it again."
    )
    return (
        Rule(f"{modality}_not_finite", None, 0, f"finite {display_name}", non_finite_message),
        Rule(f"{modality}_varies", 1, None, f"varying {display_name}", constant_message),
    )


def _build_pair_rules(first: str, second: str) -> tuple[Rule, Rule]:
    scans = f"the {MODALITY_NAMES[first]} and {MODALITY_NAMES[second]} scans"
    duplicate_message = f"{scans} are the same image. Provide a separate scan for each modality."
    swapped_message = f"{scans} look swapped. View all four scans and correct their names."
    # Swapping two scans of the same weighting changes the score less, and the margin varies less
    # between real patients.
    min_margin = {("t1", "t1ce"): -0.3, ("t2", "flair"): -0.2}.get((first, second), -0.9)
    return (
        Rule(
            f"{first}_{second}_correlation",
            None,
            SAME_IMAGE_THRESHOLD,
            "distinct scans",
            duplicate_message,
        ),
        Rule(f"{first}_{second}_swap_margin", min_margin, None, "modalities", swapped_message),
    )


def _build_skull_rule(field: str, maximum: float, cause: str) -> Rule:
    fix = "Pass --raw, or strip the skull from every scan and set the background to 0."
    return Rule(field, None, maximum, "skull", f"not skull-stripped: {cause}. {fix}")


# A false positive stops a run, so each bound is far outside the range of real patients.
RULES: tuple[Rule, ...] = (
    Rule(
        "t2_weighted_count",
        1,
        None,
        "T2 or FLAIR",
        "it has neither T2 nor FLAIR, so the oedema cannot be seen. Provide one of them, even with "
        "--allow-missing.",
    ),
    *(rule for names in MODALITY_NAMES.items() for rule in _build_intensity_rules(*names)),
    Rule(
        "constant_fraction",
        None,
        MAX_CONSTANT_FRACTION,
        "background",
        "the {row.constant_scan} scan has a constant non-zero background, in {:.0%} of its "
        "non-zero voxels, as z-scoring before padding gives. Set the background to 0.",
    ),
    _build_skull_rule("nonzero_fraction", 0.85, "{:.0%} of the voxels are not zero"),
    _build_skull_rule("brain_ml", 2600, "{:,.0f} ml are not zero, far more than a brain"),
    _build_skull_rule("surface_brightness", 1.5, "the surface is as bright in T1 as a scalp"),
    Rule(
        "brain_mm",
        None,
        MAX_BRAIN_MM,
        "size",
        f"the brain is {{:.0f}} mm across, over the limit of {MAX_BRAIN_MM}. Check the spacing in "
        "the headers, and that the skull is stripped.",
    ),
    Rule(
        "scan_brain_mm",
        100,
        None,
        "size",
        "the brain is only {:.0f} mm long. Correct the spacing in the headers, to mm.",
    ),
    Rule(
        "brain_aspect_ratio",
        0.45,
        None,
        "size",
        "the brain is {row.brain_mm:.0f} mm long, but only {:.0%} of that along another axis. "
        "Correct the slice spacing in the headers, or provide scans of the whole brain.",
    ),
    Rule(
        "edge_agreement",
        MIN_EDGE_AGREEMENT,
        None,
        "alignment",
        "the anatomy in {row.misaligned_scans} does not match the other scans (edge agreement "
        "{:.2f}): they are of different patients, or one is flipped or not registered. View all "
        "four scans, then replace the one that differs, or pass --raw to register them.",
    ),
    Rule(
        "mirror_margin",
        None,
        MAX_MIRROR_MARGIN,
        "alignment",
        "the anatomy in {row.misaligned_scans} is mirrored from left to right against the other "
        "scans. Convert the scans again from their source, keeping the orientation.",
    ),
    *(rule for pair in combinations(MODALITIES, 2) for rule in _build_pair_rules(*pair)),
    Rule(
        "tumour_outside_fraction",
        None,
        0.01,
        "mask position",
        "{:.0%} of the tumour lies outside the brain. Check that the mask belongs to this case, "
        "and that it was not flipped or shifted.",
    ),
    Rule(
        "mask_mirror_margin",
        None,
        0.15,
        "mask position",
        "the mask is mirrored against the scans: flipped along one axis, it fits the bright region "
        "in T2 and FLAIR better. Export it again with the scans' orientation.",
    ),
    Rule(
        "tumour_contrast",
        0.3,
        None,
        "mask position",
        "the masked region neither enhances nor is bright in T2 or FLAIR. Check "
        "that the mask belongs to this case, and that it was not flipped or shifted.",
    ),
    Rule(
        "tumour_fraction",
        None,
        0.7,
        "tumour size",
        "the mask covers {:.0%} of the brain, as a brain mask does. Provide the tumour mask.",
    ),
)


def find_rule_violations(measurements: Measurements) -> list[str]:
    """Return one message per category of violated rules. Empty if and only if all rules pass."""
    worst_by_category: dict[str, tuple[float, str]] = {}
    for rule in RULES:
        value = getattr(measurements, rule.field)
        violation = rule.compute_violation(value)
        if violation > worst_by_category.get(rule.category, (0, ""))[0]:
            worst_by_category[rule.category] = (
                violation,
                f"{measurements.id}: {rule.message.format(value, row=measurements)}",
            )
    return [message for _, message in worst_by_category.values()]


def validate_scans(case: Case) -> None:
    """Raise `InputError` if the scans of `case` violate a rule. The mask is not checked."""
    if violations := find_rule_violations(compute_measurements(case.without_labels())):
        raise InputError("\n".join(violations))
