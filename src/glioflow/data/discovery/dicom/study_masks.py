"""Matching of mask files, such as `case_seg.nii.gz`, to the DICOM studies of a source."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from glioflow.data.discovery.filenames import ParsedFilename, is_derived, normalize_text
from glioflow.data.discovery.naming_rules import MASK_ROLE
from glioflow.imaging.dicom.index import Study
from glioflow.imaging.io.reader import SUFFIXES


def match_masks(
    case_ids: Mapping[Study, str], paths: Iterable[Path], root: Path
) -> dict[Study, list[ParsedFilename]]:
    """Return the ground-truth masks among `paths` by study, without those that fit several.

    A mask is named for its study's case ID, UID, patient ID or directory. Otherwise it is beside
    or below the directory that has only that study.
    """
    studies_by_name: dict[str, set[Study]] = defaultdict(set)
    studies_by_directory: dict[Path, set[Study]] = defaultdict(set)
    for study, case_id in case_ids.items():
        leaves = {path.parent for series in study.series for path in series.paths}
        directories = {parent for leaf in leaves for parent in _list_directories(leaf, root)}
        for directory in directories:
            studies_by_directory[directory].add(study)
        names = (case_id, study.uid, study.patient_id.partition("@")[0])
        for name in (*names, *(directory.name for directory in directories - {root})):
            studies_by_name[normalize_text(name).casefold()].add(study)
    masks = defaultdict(list)
    for path in paths:
        mask = ParsedFilename.from_path(path, root)
        if not (mask and _is_ground_truth(mask)):
            continue
        nearest = next(
            filter(None, map(studies_by_directory.get, _list_directories(path.parent, root))), set()
        )
        named = studies_by_name.get(mask.case_name.casefold())
        # Of a patient's several studies, the mask's directory can select one.
        studies = (named & nearest if len(named) > 1 else named) if named else nearest
        if len(studies) == 1:
            masks[next(iter(studies))].append(mask)
    return masks


def _is_ground_truth(file: ParsedFilename) -> bool:
    return (
        file.role == MASK_ROLE
        and file.path.name.lower().endswith(SUFFIXES)
        and not (is_derived(file.prefix) or file.directory_info.has_predictions)
    )


def _list_directories(directory: Path, root: Path) -> list[Path]:
    """Return `directory` and its parents up to `root`, nearest first."""
    return [path for path in (directory, *directory.parents) if path.is_relative_to(root)]
