"""Grad-CAM heatmaps, saliency checks and report images for selected test cases."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from glioflow.evaluation.examples import render_example
from glioflow.evaluation.model_scoring import CaseResult
from glioflow.evaluation.saliency import SaliencyResult
from glioflow.imaging.io.nifti import encode_nifti
from glioflow.inference.segmenter import Segmenter

# Stored heatmaps are rounded to this many levels, which makes the files several times smaller.
HEATMAP_LEVELS = 256


@dataclass(frozen=True, eq=False)
class CaseInspector:
    segmenter: Segmenter
    explain: bool
    seed: int
    heatmap_prefix: str
    """The artifact store prefix that receives `<case>.nii.gz` for each Grad-CAM heatmap."""
    images: dict[str, bytes] = field(default_factory=dict)
    """The JPEG of each inspected case, by case ID."""
    saliency_results: list[SaliencyResult] = field(default_factory=list)

    def inspect_case(self, result: CaseResult, check_saliency: bool) -> None:
        source, mask, heatmap = result.source, result.get_mask(), None
        case, scans = source.case, source.case.without_labels()
        if self.explain:
            heatmap = self.segmenter.explain(scans)
            rounded = heatmap.with_voxels(
                np.round(heatmap.voxels * HEATMAP_LEVELS) / HEATMAP_LEVELS
            )
            source.cohort.state.write_bytes(
                f"{self.heatmap_prefix}/{case.id}.nii.gz", encode_nifti(rounded)
            )
            if check_saliency:
                control = self._randomised_segmenter
                outputs = (
                    control.explain(scans),
                    control.segment_preprocessed(scans, *source.preprocessed),
                )
                self.saliency_results.append(
                    SaliencyResult.from_outputs(case, (heatmap, mask), outputs)
                )
        self.images[case.id] = render_example(case, mask, heatmap)

    @cached_property
    def _randomised_segmenter(self) -> Segmenter:
        return self.segmenter.with_random_weights(self.seed)
