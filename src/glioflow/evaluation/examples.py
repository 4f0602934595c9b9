"""Selection and rendering of the best, median and worst patient, in three planes."""

import io
from statistics import fmean

from PIL import Image
from pydantic import BaseModel

from glioflow.evaluation.aggregation import Scores
from glioflow.evaluation.metrics.case_metrics import CaseScore
from glioflow.imaging.case import Case
from glioflow.imaging.mask import Mask
from glioflow.imaging.rendering import PLANES, SliceRenderer
from glioflow.imaging.volume import Volume

TILE_PIXELS = 224


class ExampleCase(BaseModel, frozen=True):
    rank: str
    score: CaseScore

    @property
    def image_filename(self) -> str:
        return f"{self.rank}.jpg"


def select_examples(scores: Scores) -> list[ExampleCase]:
    """Rank patients by mean Dice, and return each selected one's most typical time point."""
    ranked = sorted(scores.patients, key=_compute_mean_dice)
    ranks = {0: "worst", len(ranked) - 1: "best"} if len(ranked) > 1 else {0: "only"}
    ranks.setdefault((len(ranked) - 1) // 2, "median")

    def find_typical_case(patient: CaseScore) -> CaseScore:
        time_points = (case for case in scores.cases if case.patient == patient.id)
        return min(
            time_points,
            key=lambda case: abs(_compute_mean_dice(case) - _compute_mean_dice(patient)),
        )

    return [
        ExampleCase(rank=ranks[i], score=find_typical_case(ranked[i]))
        for i in sorted(ranks, reverse=True)
    ]


def render_example(case: Case, predicted: Mask, heatmap: Volume | None) -> bytes:
    """Return a JPEG with a row per plane: FLAIR, T1ce, truth, prediction and optional heatmap.

    A missing T1ce is a black column.
    """
    assert case.truth is not None
    flair = SliceRenderer.from_scan(case.scans["flair"])
    t1ce = SliceRenderer.from_scan(case.scans["t1ce"]) if "t1ce" in case.scans else None
    montage = Image.new("RGB", (TILE_PIXELS * (5 if heatmap else 4), TILE_PIXELS * len(PLANES)))
    for row, plane in enumerate(PLANES):
        extent = flair.box[plane.axis]
        candidates = (
            plane.find_largest_tumour_slice(case.truth),
            plane.find_largest_tumour_slice(predicted),
        )
        index = next((i for i in candidates if i is not None), (extent.start + extent.stop) // 2)
        tiles = [
            flair.render_slice(plane, index, TILE_PIXELS),
            t1ce.render_slice(plane, index, TILE_PIXELS) if t1ce else Image.new("RGB", (1, 1)),
            flair.render_slice(plane, index, TILE_PIXELS, mask=case.truth),
            flair.render_slice(plane, index, TILE_PIXELS, mask=predicted, outline=case.truth),
        ]
        if heatmap:
            tiles.append(
                flair.render_slice(plane, index, TILE_PIXELS, heatmap=heatmap, outline=case.truth)
            )
        for column, tile in enumerate(tiles):
            montage.paste(tile, (column * TILE_PIXELS, row * TILE_PIXELS))
    montage.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def _compute_mean_dice(score: CaseScore) -> float:
    return fmean(score.dice.values())
