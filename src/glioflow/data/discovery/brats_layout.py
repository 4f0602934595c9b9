"""Discovery of cases whose file names contain the modality, as in every BraTS edition."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from glioflow.data.discovery import editions
from glioflow.data.discovery.case_files import (
    CaseFiles,
    find_missing_scans,
    format_list,
    format_truncated_list,
)
from glioflow.data.discovery.filenames import (
    ParsedFilename,
    get_image_stem,
    is_derived,
    normalize_text,
    parse_grade,
)
from glioflow.data.discovery.naming_rules import (
    MASK_ROLE,
    MASK_WITH_2021_LABELS,
    MIN_STRIPPED_RANK,
    compile_rule,
    matches_rule,
)
from glioflow.imaging.case import MODALITIES, MODALITY_NAMES

type _CaseKey = tuple[Path, str]

_MODALITY_SUFFIXES_2023 = dict(zip(MODALITIES, ("t1n", "t1c", "t2w", "t2f"), strict=True))


def find_brats_cases(
    paths: Iterable[Path], edition: str | None, root: Path | None = None
) -> list[CaseFiles]:
    """Group `paths`, which are under `root`, into cases, including cases with missing files."""
    files = [file for path in paths if (file := ParsedFilename.from_path(path, root))]
    groups = _group_scans([file for file in files if file.role != MASK_ROLE])
    scan_directories = {group[0].directory for group in groups.values()}
    masks = [
        file
        for file in files
        if file.role == MASK_ROLE
        and (
            not file.directory_info.has_predictions
            or (_has_seg_suffix(file) and file.directory in scan_directories)
        )
    ]
    unmatched_masks = _assign_masks(groups, masks)
    case_counts = Counter(group[0].directory for group in groups.values())
    cases = [
        _build_case(
            group,
            unmatched_masks[group[0].directory] if case_counts[group[0].directory] == 1 else [],
            edition,
        )
        for group in groups.values()
    ]
    # A case directory with a mask but no scans is an incomplete case, unless the dataset contains
    # only masks.
    case_ids = {case.id for case in cases}
    mask_only_groups = (
        [file for file in group if file.prefix.casefold() == directory.name.casefold()]
        for directory, group in unmatched_masks.items()
        if case_ids and directory not in case_counts
    )
    return cases + [
        _build_case(group, [], edition)
        for group in mask_only_groups
        if group and group[0].case_name not in case_ids
    ]


def _get_case_key(file: ParsedFilename) -> _CaseKey:
    return file.directory_info.case_directory, file.case_name.casefold()


def _group_scans(scans: list[ParsedFilename]) -> dict[_CaseKey, list[ParsedFilename]]:
    """Return the scans to use for each case."""
    groups = defaultdict(list)
    for file in scans:
        groups[_get_case_key(file)].append(file)
    # In `P1_t2_flair`, `t2` is part of the modality, unless `P1_t2_t1` shows it to be a time point.
    for (directory, name), files in list(groups.items()):
        match = compile_rule("(?:(.+)_)?t2w?").fullmatch(name)
        key = directory, (match and match[1]) or normalize_text(directory.name).casefold()
        if match and _get_modalities(files) == {"flair"} and key in groups:
            groups[key] += groups.pop((directory, name))
    complete_keys = {key for key, files in groups.items() if _is_complete(files)}
    directories = {directory for directory, _ in complete_keys}
    names = {name for _, name in complete_keys}
    return {
        (directory, name): _select_scans(files)
        for (directory, name), files in groups.items()
        # Omit a tool's output for some of the scans of a complete case.
        if (directory, name) in complete_keys
        or not (
            (directory in directories and is_derived(files[0].prefix))
            or (name in names and all(file.rank for file in files))
        )
    }


def _select_scans(files: list[ParsedFilename]) -> list[ParsedFilename]:
    """Return the best version of each modality: skull-stripped, and all of one rank if possible."""
    if _is_complete(stripped := [file for file in files if file.rank >= MIN_STRIPPED_RANK]):
        files = stripped
    for rank in sorted({file.rank for file in files}, reverse=True):
        if _is_complete(version := [file for file in files if file.rank == rank]):
            return _remove_copies(version)
    best_ranks = {file.role: file.rank for file in sorted(files, key=lambda file: file.rank)}
    return _remove_copies([file for file in files if file.rank == best_ranks[file.role]])


def _remove_copies(files: list[ParsedFilename]) -> list[ParsedFilename]:
    """Return `files` without each `a (1).nii.gz` that has the same bytes as `a.nii.gz`."""
    paths = {file.path for file in files}

    def is_copy(path: Path) -> bool:
        original = path.with_name(re.sub(r" ?\(\d+\)(?=\.)", "", path.name))
        # The placeholders of an S3 listing are empty, whatever their objects contain.
        with suppress(OSError):
            if original in paths - {path} and path.stat().st_size:
                return filecmp.cmp(path, original, shallow=False)
        return False

    return [file for file in files if not is_copy(file.path)]


def _assign_masks(
    groups: dict[_CaseKey, list[ParsedFilename]], masks: list[ParsedFilename]
) -> dict[Path, list[ParsedFilename]]:
    """Append each mask to the group of its case. Return the other masks by directory."""
    keys_by_name, keys_by_prefix = defaultdict(list), {}
    for key, (scan, *_) in groups.items():
        keys_by_name[key[1]].append(key)
        keys_by_prefix[scan.directory, scan.prefix.casefold()] = key
    unmatched_masks: dict[Path, list[ParsedFilename]] = defaultdict(list)
    for mask in masks:
        directory, name = key = _get_case_key(mask)
        if (mask.directory, mask.prefix.casefold()) in keys_by_prefix:
            keys = [keys_by_prefix[mask.directory, mask.prefix.casefold()]]
        elif is_derived(mask.prefix):
            keys = []
        elif key in groups:
            keys = [key]
        else:
            # `labels/X_seg` and `labels/X/X_seg` both belong to `images/X/X_t1` or `data/X_t1`.
            parent = directory.parent if directory.name.casefold() == name else directory
            keys = [
                other_key
                for other_key in keys_by_name[name]
                if mask.directory_info.has_masks and other_key[0].is_relative_to(parent)
            ]
        (groups[keys[0]] if len(keys) == 1 else unmatched_masks[mask.directory]).append(mask)
    return unmatched_masks


def _is_complete(files: list[ParsedFilename]) -> bool:
    return len(_get_modalities(files)) == len(MODALITIES)


def _get_modalities(files: list[ParsedFilename]) -> set[str]:
    return {file.role for file in files} - {MASK_ROLE}


def _build_case(
    files: list[ParsedFilename], unmatched_masks: list[ParsedFilename], explicit_edition: str | None
) -> CaseFiles:
    name, directory = files[0].case_name, files[0].directory_info.case_directory
    scans = {role: [file for file in files if file.role == role] for role in MODALITIES}
    mask, mask_problem = _select_mask(files, unmatched_masks)
    # The scans' suffixes imply the label scheme only if the mask has the BraTS `seg` suffix.
    suffixes = {
        file.suffix
        for file in files
        if file.role != MASK_ROLE or (file.path == mask and not _has_seg_suffix(file))
    }
    inferred_edition = editions.infer_edition(
        name, suffixes, is_unprefixed=not any(file.prefix for file in files)
    )
    if mask and matches_rule(MASK_WITH_2021_LABELS, get_image_stem(mask.name) or ""):
        inferred_edition = "2021"
    edition = editions.resolve_edition(name, inferred_edition, explicit_edition)
    grade = parse_grade(directory)
    return CaseFiles(
        id=name,
        patient=editions.parse_patient_id(name, grade, inferred_edition),
        edition=edition,
        scheme=editions.get_label_scheme(edition).name
        if edition
        else editions.get_default_scheme(suffixes),
        scans={role: matches[0].path for role, matches in scans.items() if matches},
        mask=mask,
        grade=grade,
        site=editions.parse_site(name),
        problems=(
            *_find_missing_modalities(files),
            *(
                _format_duplicate_files(name, f"{MODALITY_NAMES[role]} scans", matches)
                for role, matches in scans.items()
                if len(matches) > 1
            ),
        ),
        mask_problem=mask_problem,
    )


def _select_mask(
    files: list[ParsedFilename], unmatched_masks: list[ParsedFilename]
) -> tuple[Path | None, str | None]:
    """Return the path of the case's mask and, if the choice is ambiguous, an error message."""
    name, is_unprefixed = (
        files[0].case_name,
        not any(file.prefix for file in files if file.role != MASK_ROLE),
    )
    masks = _remove_copies([file for file in files if file.role == MASK_ROLE])
    matching_masks = [
        file for file in masks if file.prefix or is_unprefixed or file.directory_info.has_masks
    ]
    other_masks = masks + [file for file in unmatched_masks if not is_derived(file.prefix)]

    def get_priority(mask: ParsedFilename) -> tuple[bool, ...]:
        scan = files[0]
        is_beside_scans = mask.directory == scan.directory
        return (
            mask.rank == scan.rank,
            is_beside_scans,
            mask.prefix == scan.prefix,
            _has_seg_suffix(mask),
        )

    priority = max(map(get_priority, matching_masks), default=None)
    candidates = [file for file in matching_masks if get_priority(file) == priority] or other_masks
    if not candidates:
        return None, None
    first_file = candidates[0]
    if len(candidates) > 1:
        return first_file.path, _format_duplicate_files(name, "masks", candidates)
    # BraTS 2020 has one `W39_1998.09.19_Segm.nii`. Any other unmatched mask may be a prediction.
    if matching_masks or (first_file.prefix and first_file.suffix == "_segm"):
        return first_file.path, None
    # Do not reword: this text is hashed into data versions and case keys.
    return first_file.path, (
        f"{name}: {first_file.path} may be its mask or a prediction. If it is the mask, rename it "
        f"to {name}_seg{_get_extension(first_file)}; if not, move it away."
    )


def _has_seg_suffix(file: ParsedFilename) -> bool:
    return file.suffix[1:] == MASK_ROLE


def _format_duplicate_files(name: str, description: str, files: list[ParsedFilename]) -> str:
    filenames = format_truncated_list([file.path.name for file in files])
    # Do not reword: this text and `description` are hashed into data versions and case keys.
    return (
        f"{name}: {len(files)} {description}, {filenames}, in {files[0].directory}. "
        "Keep only the right one, and give each case a folder of its own."
    )


def _find_missing_modalities(files: list[ParsedFilename]) -> list[str]:
    first_file, files_by_role = files[0], {file.role: file for file in files}
    present_files = [
        files_by_role[role] for role in (*MODALITIES, MASK_ROLE) if role in files_by_role
    ]
    is_2023_naming = editions.get_default_scheme({file.suffix for file in files}) == "brats2023"
    prefix = first_file.prefix and first_file.prefix + ("-" if is_2023_naming else "_")
    expected_names = (
        f"{prefix}{suffix if is_2023_naming else role}{_get_extension(first_file)}"
        for role, suffix in _MODALITY_SUFFIXES_2023.items()
        if role not in files_by_role
    )
    suffixes = (
        file.role if file.suffix == "vsd" else file.suffix.lstrip("_-. ") for file in present_files
    )
    # Do not reword: these arguments are hashed into data versions and case keys.
    return find_missing_scans(
        first_file.case_name,
        files_by_role,
        f"{format_list(suffixes)} in {first_file.directory}",
        f"Add {format_list(expected_names)}",
    )


def _get_extension(file: ParsedFilename) -> str:
    return ".nii.gz" if file.path.suffix.lower() == ".gz" else file.path.suffix
