"""The model card, which is stored as the description of a model version in MLflow."""

import html
import json
import re

from glioflow.evaluation.aggregation import Scores
from glioflow.imaging.case import MODALITY_NAMES
from glioflow.inference.bundle import BundleManifest
from glioflow.terminal import escape_line

MODEL_CARD_FILENAME = "card.md"
MAX_CARD_BODY_LENGTH = 3500
"""MLflow's description column holds 5,000 characters; the remainder is for the gate's decision."""


def render_model_card(manifest: BundleManifest, scores: Scores | None) -> str:
    """Return the card as Markdown, truncated to the length limit."""
    lineage = manifest.lineage
    modalities = ", ".join(MODALITY_NAMES[name] for name in manifest.modalities)
    lines = [
        f"# {escape_markdown(manifest.model)}",
        "",
        f"Segments {', '.join(manifest.regions).upper()} in skull-stripped, co-registered "
        f"{modalities} scans. For research, not for diagnosis.",
    ]
    if manifest.synthetic:
        lines += ["", "**Trained on phantoms.** Its scores are synthetic; it rejects real scans."]
    if scores:
        dice, hd95 = scores.mean.dice, scores.mean.hd95
        lines += [
            "",
            f"## Scores on {len(scores.patients)} test patients",
            "",
            "| region | Dice | HD95, mm |",
            "|---|---|---|",
            *(
                f"| {region.upper()} | {dice[region]:.3f} | {hd95[region]:.1f} |"
                for region in scores.regions
            ),
            "",
        ]
        if scores.baseline:
            lines += [f"The FLAIR threshold has WT Dice {scores.baseline.mean.dice['wt']:.3f}."]
        lines += ["Other scanners, ages and tumour types may give lower scores."]
    parent, device = escape_markdown(lineage.parent or ""), escape_markdown(lineage.device)
    libraries = ", ".join(f"{name} {version}" for name, version in lineage.libraries.items())
    lines += [
        "",
        "## Lineage",
        "",
        f"- Data version {_format_code(lineage.data_version)}, split {_format_code(lineage.split)}",
        f"- {len(lineage.train_patients)} training and {len(lineage.validation_patients)} "
        "validation patients",
        *([f"- Fine-tuned from {parent}, patients included"] if parent else []),
        *([f"- Ensemble of {len(manifest.folds)} folds"] if manifest.folds else []),
        f"- Seed {lineage.seed}, code {_format_code(lineage.code_version)}",
        f"- Trained for {lineage.seconds:.0f} s on {device or 'an unknown device'}",
        f"- Libraries: {escape_markdown(libraries) or 'not recorded'}",
        f"- Settings: {_format_code(json.dumps(manifest.settings))}",
    ]
    return "\n".join(lines)[:MAX_CARD_BODY_LENGTH] + "\n"


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with no character that starts inline Markdown or HTML."""
    return html.escape(re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", escape_line(text)), quote=False)


def _format_code(text: str) -> str:
    # `<` is replaced too, because truncation can remove the closing backtick.
    return "`" + re.sub("[`<]", "?", escape_line(text)) + "`"
