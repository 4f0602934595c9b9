"""Scoring of mask files from any tool against ground-truth masks."""

from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.archives import is_archive, open_source
from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.discovery.filenames import make_absolute
from glioflow.data.discovery.masks import MaskFile, find_masks, list_mask_candidates
from glioflow.data.discovery.predictions import find_possible_copies, find_predictions
from glioflow.errors import InputError
from glioflow.evaluation.aggregation import Scores
from glioflow.evaluation.metrics.case_metrics import CaseScore, compute_case_metrics
from glioflow.imaging.label_evidence import Provenance, format_contradiction
from glioflow.imaging.labels import Tissue
from glioflow.imaging.mask import Mask
from glioflow.progress import log_message, track_progress

MaskSource = Mask | str | PathLike[str]
_MasksById = dict[str, Mask | MaskFile]


@dataclass(frozen=True)
class _PairResult:
    score: CaseScore
    is_synthetic: bool
    has_predicted_enhancement: bool
    scheme_problem: str | None
    """The error to raise if no prediction shows that the tool has the enhancing label."""


def score_masks(
    predicted: MaskSource,
    truth: MaskSource,
    predicted_labels: str | None = None,
    truth_labels: str | None = None,
) -> Scores:
    """Score `predicted` against `truth`, each a `Mask`, a file, a directory or an archive.

    Masks are paired by case ID, and every ground-truth mask needs a prediction. `predicted_labels`
    and `truth_labels` give the label scheme of files, whose headers must not record another.
    """
    truth_masks: _MasksById
    predicted_masks: _MasksById
    truth_files: dict[str, MaskFile] = {}
    possible_copies: set[Path] = set()
    with ExitStack() as archives:
        if isinstance(truth, Mask):
            truth_masks = {"case": truth}
        else:
            root = archives.enter_context(open_source(Path(truth)))
            truth_files = find_masks(root, truth_labels, "--truth-labels", is_binding=True)
            _log_unused_masks(root, truth_files, f"the ground truth in {truth}")
            truth_masks = dict(truth_files)
        if isinstance(predicted, Mask):
            predicted_masks = {"case": predicted}
        else:
            # Extract a shared archive once, to detect a file that is both prediction and truth.
            if isinstance(truth, Mask) or not _is_same_archive(Path(predicted), Path(truth)):
                root = archives.enter_context(open_source(Path(predicted)))
            files = find_predictions(root, predicted_labels, "--predicted-labels", truth_files)
            _log_unused_masks(root, files, f"a prediction in {predicted}")
            possible_copies = find_possible_copies(root, files, truth_files)
            predicted_masks = dict(files)
        predicted_masks = _pair_masks(predicted_masks, truth_masks, predicted, truth)

        def score_case(case_id: str) -> _PairResult:
            pair = predicted_masks[case_id], truth_masks[case_id]
            return _score_pair(case_id, *pair, possible_copies)

        results = list(
            track_progress(map_in_threads(score_case, truth_masks), "Scoring", len(truth_masks))
        )
    problem = next(filter(None, (result.scheme_problem for result in results)), None)
    if problem and not any(result.has_predicted_enhancement for result in results):
        raise InputError(problem)
    return Scores.from_cases(
        [result.score for result in results],
        _format_source(predicted),
        any(result.is_synthetic for result in results),
    )


def _pair_masks(
    predicted_masks: _MasksById, truth_masks: _MasksById, predicted: MaskSource, truth: MaskSource
) -> _MasksById:
    """Return `predicted_masks` with an entry for each ID of `truth_masks`."""
    if len(predicted_masks) == len(truth_masks) == 1 and not (
        _is_directory_or_archive(predicted) and _is_directory_or_archive(truth)
    ):
        return dict(zip(truth_masks, predicted_masks.values(), strict=True))
    predicted_name, truth_name = _format_source(predicted), _format_source(truth)
    if missing_ids := [case_id for case_id in truth_masks if case_id not in predicted_masks]:
        raise InputError(
            f"{predicted_name} has no prediction for {len(missing_ids)} of the {len(truth_masks)} "
            f"cases in {truth_name}: {format_truncated_list(missing_ids)}. "
            f"It has {format_truncated_list(list(predicted_masks))}. "
            "Add each as <case>.nii.gz, or pass only the ground-truth masks to score."
        )
    if unmatched_ids := [case_id for case_id in predicted_masks if case_id not in truth_masks]:
        log_message(
            f"Skipped, with no mask in {truth_name}: {format_truncated_list(unmatched_ids)}."
        )
    return predicted_masks


def _score_pair(
    case_id: str, predicted: Mask | MaskFile, truth: Mask | MaskFile, possible_copies: set[Path]
) -> _PairResult:
    predicted_mask, truth_mask = (
        mask if isinstance(mask, Mask) else mask.load_mask() for mask in (predicted, truth)
    )
    patient = case_id if isinstance(truth, Mask) else truth.patient
    score = compute_case_metrics(predicted_mask, truth_mask, case_id)
    has_enhancement, scheme_problem = bool(score.predicted_ml.get("et")), None
    if isinstance(predicted, MaskFile):
        is_identical = score.true_ml["wt"] > 0 and min(score.dice.values()) == 1
        if (is_identical and predicted.path in possible_copies) or (
            isinstance(truth, MaskFile) and predicted.path.samefile(truth.path)
        ):
            raise InputError(
                f"{predicted.path} is the ground truth of {case_id}, or a link to it or a copy of "
                f"it, not a prediction. Pass a directory that has the prediction as "
                f"{case_id}.nii.gz or {case_id}_pred.nii.gz, or pass the prediction's file."
            )
        if (
            predicted.claim.provenance is Provenance.NAME
            and not (predicted_mask.is_scheme_recorded or has_enhancement)
            and score.true_ml.get("et")
            and np.isin(predicted_mask.label_map, (Tissue.NECROSIS, Tissue.NON_ENHANCING)).any()
        ):
            cause = "no prediction has the enhancing label, as with a tool that writes two labels"
            scheme_problem = format_contradiction(predicted_mask, cause, predicted.claim)
    return _PairResult(
        score.model_copy(update={"patient": patient}),
        predicted_mask.volume.synthetic or truth_mask.volume.synthetic,
        has_enhancement,
        scheme_problem,
    )


def _log_unused_masks(root: Path, masks: dict[str, MaskFile], role: str) -> None:
    root = make_absolute(root)
    used_paths = {mask.path for mask in masks.values()}
    paths = [path for path in list_mask_candidates(root) if path not in used_paths]
    if names := [str(path.relative_to(root)) for path in paths]:
        log_message(f"Not used as {role}: {format_truncated_list(names)}.")


def _is_same_archive(path: Path, other_path: Path) -> bool:
    return is_archive(path) and path.samefile(other_path)


def _is_directory_or_archive(masks: MaskSource) -> bool:
    return not isinstance(masks, Mask) and (Path(masks).is_dir() or is_archive(Path(masks)))


def _format_source(masks: MaskSource) -> str:
    return "the in-memory mask" if isinstance(masks, Mask) else str(masks)
