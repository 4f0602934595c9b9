"""The cases of a source's DICOM studies, with pseudonyms as their IDs and patients."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from glioflow.data.discovery import editions
from glioflow.data.discovery.case_files import CaseFiles, find_missing_scans, format_list
from glioflow.data.discovery.dicom.study_masks import match_masks
from glioflow.data.discovery.filenames import ParsedFilename
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.unused_files import UnusedFile, find_unused_reason, list_unused_images
from glioflow.imaging.case import MODALITY_NAMES
from glioflow.imaging.dicom.index import Study, index_files
from glioflow.imaging.dicom.selection import SeriesSelection, select_series
from glioflow.storage.pseudonyms import PseudonymEntry, PseudonymTable

_STUDY_PSEUDONYM_LENGTH = 6
"""It only distinguishes the studies of one patient on one day."""
_UNLABELLED_REASON = (
    "a DICOM study without a ground truth. Add a manual SEG, or <name>_seg.nii.gz in its directory."
)
_UNMATCHED_MASK_REASON = (
    "a mask that matches no single DICOM study. If it is the ground truth, move it to a directory "
    "that has only its study, or rename it to <case>_seg.nii.gz."
)


def find_dicom_cases(
    dicom_paths: Sequence[Path],
    other_paths: Sequence[Path],
    root: Path,
    source: str,
    edition: str | None,
    options: DiscoveryOptions,
) -> tuple[list[CaseFiles], list[UnusedFile]]:
    """Return a case for each study in `dicom_paths`, and what is not used, without any path.

    `other_paths` are the remaining files under `root`, which is `source` or a copy of it.
    """
    index, pseudonyms = index_files(dicom_paths), options.pseudonyms
    case_ids = {study: _compute_case_id(study, pseudonyms) for study in index.studies}
    selections = [select_series(study, options.series) for study in index.studies]
    masks = match_masks(
        {item.study: case_ids[item.study] for item in selections if item.scans or item.problems},
        other_paths,
        root,
    )
    cases, unused_files, entries = [], [], {}
    for selection in selections:
        study, case_id = selection.study, case_ids[selection.study]
        case = _build_case(case_id, selection, masks.get(study, []), edition, options)
        if not (selection.scans or selection.problems):
            unused_files += [
                UnusedFile(f"{case_id}, {series.label}", f"{selection.reasons[series]}.")
                for series in study.series
            ]
        elif options.labelled_only and not (case.mask or case.mask_problem):
            unused_files.append(UnusedFile(case_id, _UNLABELLED_REASON))
        else:
            cases.append(case)
        entries[case_id] = PseudonymEntry(
            patient_id=study.patient_id, study_uid=study.uid, study_date=study.date
        )
    used_paths = {mask.path for study_masks in masks.values() for mask in study_masks}
    reasons = index.skipped_files | {
        path: _find_image_reason(path, root) for path in list_unused_images(other_paths, used_paths)
    }
    for path, reason in reasons.items():
        source_path = f"{source.rstrip('/')}/{path.relative_to(root)}"
        name = f"file-{pseudonyms.compute_pseudonym('path', source_path)}"
        entries[name] = PseudonymEntry(path=source_path.encode(errors="replace").decode())
        unused_files.append(
            UnusedFile(name, f"{reason} `glioflow data pseudonyms NAME` prints its path.")
        )
    pseudonyms.record_entries(entries)
    return cases, unused_files


def _compute_patient(study: Study, pseudonyms: PseudonymTable) -> str:
    return f"sub-{pseudonyms.compute_pseudonym('patient', study.patient_id)}"


def _compute_case_id(study: Study, pseudonyms: PseudonymTable) -> str:
    study_pseudonym = pseudonyms.compute_pseudonym("study", study.uid)[:_STUDY_PSEUDONYM_LENGTH]
    return f"{_compute_patient(study, pseudonyms)}_{study.date or 'undated'}-{study_pseudonym}"


def _build_case(
    case_id: str,
    selection: SeriesSelection,
    masks: list[ParsedFilename],
    explicit_edition: str | None,
    options: DiscoveryOptions,
) -> CaseFiles:
    patient = _compute_patient(selection.study, options.pseudonyms)
    mask_paths = [mask.path for mask in masks]
    if selection.segmentation:
        mask_paths.insert(0, selection.segmentation.paths[0])
    mask_problem = selection.segmentation_problem
    if len(mask_paths) > 1:
        mask_problem = f"{len(mask_paths)} SEG or mask files could be the ground truth. Keep one."
    edition = None
    if masks and not selection.segmentation:
        inferred_edition = editions.infer_edition(case_id, [masks[0].suffix], not masks[0].prefix)
        edition = editions.resolve_edition(case_id, inferred_edition, explicit_edition)
    case = CaseFiles(
        id=case_id,
        patient=patient,
        aliases=(patient,),  # See `CaseFiles.patient_names`.
        edition=edition,
        scheme=editions.get_label_scheme(edition).name
        if edition
        else editions.get_default_scheme(()),
        scans={name: series.paths[0] for name, series in selection.scans.items()},
        mask=next(iter(mask_paths), None),
        problems=tuple(f"{case_id}: {problem}" for problem in selection.problems),
        mask_problem=mask_problem and f"{case_id}: {mask_problem}",
        raw=True,
        mask_modality=selection.segmentation_modality
        if selection.segmentation
        else options.mask_modality,
        pseudonym_key_id=options.pseudonyms.key_id,
        study=selection,
    )
    return case if case.problems else _check_missing_modalities(case, selection, options)


def _check_missing_modalities(
    case: CaseFiles, selection: SeriesSelection, options: DiscoveryOptions
) -> CaseFiles:
    """Return `case` with a problem if it lacks a modality that it may not, or that it may have."""
    if not (missing := case.missing_modalities):
        return case
    undeclared = [name for name in missing if name not in options.series]
    unknown_labels = selection.unclassified_labels
    if not options.allow_missing:
        problems = find_missing_scans(
            case.id,
            case.scans,
            format_list(series.label for series in selection.study.series),
            f"Export it, or choose it with --series {missing[0]}=NUMBER",
        )
    elif undeclared and unknown_labels:
        problems = [
            f"{case.id}: no {_format_modalities(undeclared)} scan, but "
            f"{format_list(unknown_labels, 'or')} may be one, so --allow-missing does not apply. "
            f"Pass --series {undeclared[0]}=NUMBER, or --series {undeclared[0]}=none."
        ]
    else:
        return case.with_missing_allowed()
    return case.model_copy(update={"problems": tuple(problems)})


def _format_modalities(modalities: Iterable[str]) -> str:
    return format_list((MODALITY_NAMES[name] for name in modalities), "or")


def _find_image_reason(path: Path, root: Path) -> str:
    if (parsed := ParsedFilename.from_path(path, root)) is None:
        return find_unused_reason(path, root)
    if parsed.role in MODALITY_NAMES:
        return "a scan of no complete case, beside DICOM studies. Pass its directory separately."
    return _UNMATCHED_MASK_REASON
