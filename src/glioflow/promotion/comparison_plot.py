"""The plot of a gate comparison."""

import io

from glioflow.promotion.gate import Comparison

# From the colour-blind-safe Okabe-Ito palette.
_GAIN_COLOUR, _LOSS_COLOUR = "#0072B2", "#D55E00"


def plot_comparison(comparison: Comparison) -> bytes:
    """Return a PNG of the per-patient Dice differences, their mean and its confidence bounds."""
    from matplotlib.figure import Figure

    paired_scores = comparison.paired_scores
    differences = [pair.difference for pair in comparison.sorted_pairs]
    figure = Figure(figsize=(7.5, 3.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    colours = [_GAIN_COLOUR if difference > 0 else _LOSS_COLOUR for difference in differences]
    indices = range(len(differences))
    axes.vlines(indices, 0, differences, colors=colours, linewidth=1)
    axes.scatter(indices, differences, c=colours, s=max(4, 30 - len(differences) // 4), zorder=3)
    axes.axhline(0, color="black", linewidth=0.8)
    if (mean := comparison.difference) is not None:
        axes.axhline(mean, color="0.25", linestyle="--", label=f"mean, {mean:+.3f}")
        if comparison.low is not None and comparison.high is not None:
            label = f"one-sided {comparison.confidence * 100:g}% bounds"
            axes.axhspan(comparison.low, comparison.high, color="0.88", zorder=0, label=label)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    patient_label = "synthetic patients" if paired_scores.synthetic else "patients"
    axes.set(
        title=f"{paired_scores.name}/{paired_scores.challenger} "
        f"against {paired_scores.reference_name}",
        xlabel=f"{len(differences)} {patient_label}, from greatest loss to greatest gain",
        ylabel=f"difference in {paired_scores.metric_name}",
        xticks=[],
    )
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
