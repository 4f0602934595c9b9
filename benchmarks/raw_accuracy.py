"""Registration error and Dice on labelled patients, each written as a simulated DICOM study.

python benchmarks/raw_accuracy.py COHORT_DIRECTORY [--model unet]

The study's SEG is scored on its series' grid. The baseline is the same slices, resampled to the
patient's original grid by the true motion and stripped with the original brain mask.
"""

import argparse
import sys
import tempfile
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

import glioflow
from glioflow.imaging.case import Case
from glioflow.imaging.dicom.segmentation import read_segmentation
from glioflow.imaging.mask import Mask, compute_dice
from glioflow.preprocessing.pose import compute_rotation_degrees
from glioflow.preprocessing.resampling import resample_mask, transform_grid

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.dicom import write_study
from tests.support.raw_scans import simulate_raw_study


@dataclass(frozen=True)
class StudyResult:
    registration_mm: float
    """The mean error over the brain, in the scan where it is largest."""
    worst_voxel_mm: float
    pose_degrees: float
    """The rotation against the patient's original pose."""
    brain_dice: float
    baseline_dice: float
    raw_dice: float


def compute_mean_dice(predicted: Mask, truth: Mask, regions: tuple[str, ...]) -> float:
    return fmean(
        compute_dice(predicted.get_region_mask(name), truth.get_region_mask(name))
        for name in regions
    )


def measure_study(source: Case, seed: int, segmenter: glioflow.Segmenter) -> StudyResult:
    study = simulate_raw_study(source, seed)
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        write_study(directory / "study", study.scans)
        case = glioflow.load_case(directory / "study", workspace=directory / "workspace")
        alignment, reference = case.alignment, case.native_modality
        native_mask = case.to_native_mask(segmenter.segment(case))
        path = directory / "seg.dcm"
        path.write_bytes(case.encode_segmentation(native_mask, "benchmark", segmenter.regions))
        _, predicted = read_segmentation(path, path.name, {reference: study.scans[reference]})
    errors = study.compute_registration_errors_mm(alignment.transforms, reference).values()
    to_case = alignment.transforms[reference] @ study.motions[reference]
    brain_mask = resample_mask(alignment.brain.mask, transform_grid(source.grid, to_case))
    baseline = segmenter.segment(study.get_aligned_case())
    return StudyResult(
        registration_mm=max(distances.mean() for distances in errors),
        worst_voxel_mm=max(distances.max() for distances in errors),
        pose_degrees=compute_rotation_degrees(to_case),
        brain_dice=compute_dice(brain_mask.voxels, source.scans[reference].voxels != 0),
        baseline_dice=compute_mean_dice(baseline, source.truth, segmenter.regions),
        raw_dice=compute_mean_dice(predicted, study.get_truth(reference), segmenter.regions),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--model", default="unet")
    arguments = parser.parse_args()
    segmenter = glioflow.Segmenter.load(arguments.model)
    rows = {}
    for seed, directory in enumerate(sorted(arguments.cohort.iterdir())):
        try:
            result = measure_study(glioflow.load_case(directory), seed, segmenter)
        except glioflow.GlioflowError as error:
            print(f"{directory.name} FAILED, and is not in the table: {error}", flush=True)
        else:
            rows[directory.name] = asdict(result)
            print(directory.name, *(f"{value:.3f}" for value in astuple(result)), flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["difference"] = table["raw_dice"] - table["baseline_dice"]
    print(pd.concat([table, table.agg(["mean", "min", "max"])]).round(3).to_string())


if __name__ == "__main__":
    main()
