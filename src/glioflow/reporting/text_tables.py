"""Scores as plain-text tables."""

from collections.abc import Sequence

from glioflow.data.discovery.case_files import format_list
from glioflow.evaluation.aggregation import Scores, format_exclusions
from glioflow.evaluation.metrics.case_metrics import RegionMetrics
from glioflow.imaging.labels import REGIONS
from glioflow.text_table import format_table


def format_dice_table(title: str, rows: Sequence[Scores]) -> str:
    """Format the mean Dice and its interval for each of `rows`, which cover the same patients."""

    def format_cell(scores: Scores, region: str) -> str:
        if region not in scores.regions:
            return "-"
        low, high = scores.overall.low, scores.overall.high
        if not (low and high and region in low.dice):
            return f"{scores.mean.dice[region]:.3f}"
        return f"{scores.mean.dice[region]:.3f} ({low.dice[region]:.2f}-{high.dice[region]:.2f})"

    heading = f"{title}: mean Dice (95% interval) on {format_patient_count(rows[0])}"
    lines = [
        [scores.model, *(format_cell(scores, region) for region in REGIONS)] for scores in rows
    ]
    table = format_table([["", *map(str.upper, REGIONS)], *lines], column_gap=3)
    return "\n".join([heading, table, *format_omissions(rows)])


def format_omissions(rows: Sequence[Scores]) -> list[str]:
    """Return a sentence on the excluded cases of `rows`, and one on each unassessed region."""
    lines = [f"Not scored: {format_exclusions(rows[0].excluded)}."] if rows[0].excluded else []
    for region in REGIONS:
        if case_ids := {
            case.id
            for scores in rows
            for case in scores.cases
            if region in scores.regions and region not in case.dice
        }:
            lines.append(f"{region.upper()} is not assessed in {format_list(sorted(case_ids))}.")
    return lines


def format_case_table(scores: Scores) -> str:
    """Format Dice and HD95 for each case, followed by the mean over patients."""

    def format_row(label: str, metrics: RegionMetrics) -> list[str]:
        return [
            label,
            *(
                f"{values[region]:.{decimals}f}" if region in values else "-"
                for values, decimals in ((metrics.dice, 3), (metrics.hd95, 1))
                for region in scores.regions
            ),
        ]

    overall = scores.overall
    titles = [f"{name} {region.upper()}" for name in ("Dice", "HD95") for region in scores.regions]
    lines = [
        ["case", *titles],
        *(format_row(case.id, case) for case in scores.cases),
        format_row(f"mean of {format_patient_count(scores)}", overall.mean),
    ]
    if overall.low and overall.high:
        lines += [format_row("  95% interval from", overall.low), format_row("  to", overall.high)]
    return format_table(lines, right_aligned=range(1, len(lines[0])), column_gap=3)


def format_patient_count(scores: Scores) -> str:
    """Return text such as `12 patients` or `1 synthetic patient`."""
    count = len(scores.patients)
    return f"{count} {'synthetic ' * scores.synthetic}patient{'s' * (count != 1)}"
