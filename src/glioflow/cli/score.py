"""`glioflow score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from glioflow.cli.options import JsonOption

app = typer.Typer()

_SCHEME_HELP = "such as brats2021, brats2023 or 1=necrosis,2=oedema,4=enhancing"


@app.command("score")
def print_scores(
    predicted: Annotated[Path, typer.Argument(help="A mask, or a directory of <case>.nii.gz.")],
    truth: Annotated[Path, typer.Argument(help="A mask, a directory of masks, or a dataset.")],
    predicted_labels: Annotated[
        str | None, typer.Option(metavar="L", help=f"What PREDICTED's values mean, {_SCHEME_HELP}.")
    ] = None,
    truth_labels: Annotated[
        str | None, typer.Option(metavar="L", help="What TRUTH's values mean.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score any tool's masks against the true ones, as the BraTS challenges do."""

    from glioflow.evaluation.mask_scoring import score_masks
    from glioflow.reporting.text_tables import format_case_table

    scores = score_masks(predicted, truth, predicted_labels, truth_labels)
    if as_json:
        cases = scores.model_dump(include={"synthetic", "cases"}, exclude_none=True)
        remaining_fields = scores.model_dump(include={"with_et"})
        print(json.dumps(cases | scores.overall.model_dump() | remaining_fields, indent=1))
    else:
        print(format_case_table(scores))
