"""`--allow-missing`: which incomplete cases lack a scan, and which may only have misnamed it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from glioflow.data.discovery import naming_rules as rules
from glioflow.data.discovery.case_files import CaseFiles, format_list, format_truncated_list
from glioflow.data.discovery.filenames import (
    ParsedFilename,
    get_image_stem,
    is_derived,
    parse_directory,
)
from glioflow.data.discovery.unused_files import is_image_or_archive, list_unused_paths
from glioflow.imaging.case import MODALITY_NAMES


def allow_missing_modalities(
    cases: Sequence[CaseFiles], paths: Iterable[Path], root: Path
) -> list[CaseFiles]:
    """Accept each incomplete case, unless one of `paths`, the files under `root`, may complete it.

    `cases` have the IDs that their file names give, which need not be unique.
    """
    incomplete_cases = [case for case in cases if case.scans and case.missing_modalities]
    if not incomplete_cases:
        return list(cases)
    case_paths = [path for case in cases for path in case.list_paths()]
    stray_paths = [
        path for path in list_unused_paths(paths, case_paths) if _may_be_scan(path, root)
    ]
    case_directories = {id(case): _get_case_directory(case, root) for case in cases}
    ids_by_directory = defaultdict(list)
    for case in cases:
        ids_by_directory[case_directories[id(case)]].append(case.id.casefold())

    def find_candidates(case: CaseFiles) -> list[Path]:
        directory, name = case_directories[id(case)], case.id.casefold()
        other_ids = set(ids_by_directory[directory]) - {name}
        candidates = [
            path
            for path in stray_paths
            if _has_name(path, name)
            or (
                parse_directory(path.parent, root).case_directory.is_relative_to(directory)
                and not any(_has_name(path, other_id) for other_id in other_ids)
            )
        ]
        # A misspelt prefix, or a scan in another directory, makes a second incomplete case.
        for other in incomplete_cases:
            other_directory = case_directories[id(other)]
            if case.scans.keys().isdisjoint(other.scans) and (
                other.id.casefold() == name
                or other_directory.is_relative_to(directory)
                or directory.is_relative_to(other_directory)
            ):
                candidates += other.scans.values()
        return candidates

    def accept_case(case: CaseFiles) -> CaseFiles:
        accepted = case.with_missing_allowed()
        if not accepted.allow_missing or not (candidates := find_candidates(case)):
            return accepted
        names = format_list((MODALITY_NAMES[name] for name in case.missing_modalities), "or")
        problem = (
            f"{case.id}: no {names} scan, but {format_truncated_list(list(map(str, candidates)))} "
            "may be one, so --allow-missing does not apply. If so, rename it to "
            f"{case.id}_{case.missing_modalities[0]}.nii.gz or the like, beside the other scans. "
            "If not, move it, or list the case in a CSV."
        )
        return case.model_copy(update={"problems": (problem, *accepted.problems)})

    return list(map(accept_case, cases))


def _get_case_directory(case: CaseFiles, root: Path) -> Path:
    path = case.list_paths()[0]
    parsed = ParsedFilename.from_path(path, root)
    return (parsed.directory_info if parsed else parse_directory(path.parent, root)).case_directory


def _may_be_scan(path: Path, root: Path) -> bool:
    """Return False if the name shows `path` to be a mask, another sequence or a sidecar file."""
    if not is_image_or_archive(path.name):
        has_modality = rules.compile_rule(rules.MODALITY_WORD).search(path.name) is not None
        return has_modality and not rules.matches_rule(rules.SIDECAR_FILE, path.name)
    stem = get_image_stem(path.name) or path.name
    if rules.compile_rule(rules.OTHER_SEQUENCE).search(stem):
        return False
    # The name of such a file gives its role, so it is a mask or another version of a scan.
    if ParsedFilename.from_path(path, root):
        return False
    has_modality = rules.compile_rule(rules.MODALITY_WORD).search(stem) is not None
    return has_modality or not (is_derived(stem) or parse_directory(path.parent, root).has_masks)


def _has_name(path: Path, case_name: str) -> bool:
    """Return True if the file name of `path` starts with `case_name`, as a whole word."""
    filename = path.name.casefold()
    return filename.startswith(case_name) and not filename[len(case_name) :][:1].isalnum()
