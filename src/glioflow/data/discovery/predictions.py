"""Discovery of a tool's predictions, in a directory that can also contain the ground truth."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.discovery.case_ids import make_unique_ids
from glioflow.data.discovery.editions import parse_edition
from glioflow.data.discovery.filenames import get_image_stem, list_files, make_absolute
from glioflow.data.discovery.masks import (
    MaskFile,
    create_file_claim,
    find_masks,
    is_named_as_truth,
    list_mask_candidates,
    parse_case_name,
)
from glioflow.errors import InputError


def find_predictions(
    path: Path, labels: str | None, option: str, truth_masks: Mapping[str, MaskFile]
) -> dict[str, MaskFile]:
    """Return the predictions at `path` by case ID, spelt as in `truth_masks` where it has the case.

    Files that are named as ground truth count only if no other file is named for a known case.
    """
    path, edition = make_absolute(path), parse_edition(labels) if labels else None
    if not (path.is_dir() or get_image_stem(path.name)):
        return find_masks(path, labels, option, is_binding=True)
    candidates = list_mask_candidates(path) if path.is_dir() else [path]
    truth_ids = {case_id.casefold(): case_id for case_id in truth_masks}
    names = {file: _get_case_name(file, truth_ids) for file in candidates}
    dataset_names = {names[file] for file in candidates if is_named_as_truth(file)}
    files = [file for file in candidates if not is_named_as_truth(file)]
    is_matched = any(names[file] in truth_masks or names[file] in dataset_names for file in files)
    if path.is_dir() and (not candidates or (dataset_names and not is_matched)):
        masks = find_masks(path, option=option)
        paths_by_id = {truth_ids.get(key.casefold(), key): mask.path for key, mask in masks.items()}
        problems = {mask.path: mask.problem for mask in masks.values()}
    else:
        paths_by_id, problems = _assign_case_ids(files or candidates, names, truth_masks), {}
    return {
        case_id: MaskFile(
            file,
            case_id,
            create_file_claim(file, edition, option, is_binding=True, is_truth=False),
            problems.get(file),
        )
        for case_id, file in paths_by_id.items()
    }


def find_possible_copies(
    root: Path, predictions: Mapping[str, MaskFile], truth_masks: Mapping[str, MaskFile]
) -> set[Path]:
    """Return the paths of the `predictions` that are copies if they equal the ground truth.

    These are the masks of a dataset, and any mask beside another candidate for its case.
    """
    if not (root := make_absolute(root)).is_dir():
        return set()
    paired = {key: mask for key, mask in predictions.items() if key in truth_masks} or predictions
    candidates = set(list_mask_candidates(root)) - {mask.path for mask in paired.values()}
    images = {file for file in list_files(root) if get_image_stem(file.name)}
    other_images = images - {mask.path for mask in predictions.values()}
    is_dataset = not all(file in candidates and is_named_as_truth(file) for file in other_images)
    names = {file: str(file.relative_to(root.parent)).casefold() for file in candidates}

    def has_alternative(case_id: str) -> bool:
        truth = truth_masks.get(case_id)
        return any(
            case_id.casefold() in name and not (truth and filecmp.cmp(file, truth.path, False))
            for file, name in names.items()
        )

    return {
        mask.path
        for case_id, mask in paired.items()
        if (is_dataset and is_named_as_truth(mask.path)) or has_alternative(case_id)
    }


def _get_case_name(path: Path, truth_ids: Mapping[str, str]) -> str:
    """Return the case name of `path`. A ground-truth ID can itself end in a word such as `out`."""
    name = parse_case_name(path)
    for text in (get_image_stem(path.name) or name, name):
        if truth_id := truth_ids.get(make_unique_ids([(text, path)])[0].casefold()):
            return truth_id
    return name


def _assign_case_ids(
    paths: list[Path], names: Mapping[Path, str], truth_masks: Mapping[str, MaskFile]
) -> dict[str, Path]:
    groups = defaultdict(list)
    for path in paths:
        groups[names[path]].append(path)
    paths_by_id = {}
    for name in sorted(groups.keys() & truth_masks.keys()):
        group = groups.pop(name)
        group = [path for path in group if not path.samefile(truth_masks[name].path)] or group[:1]
        if len(group) > 1:
            raise InputError(
                f"{name} has {len(group)} predictions: {format_truncated_list([*map(str, group)])}."
                " Pass a directory that has one for each case."
            )
        paths_by_id[name] = group[0]
    named_paths = [(name, path) for name, group in groups.items() for path in group]
    other_paths = zip(make_unique_ids(named_paths), (path for _, path in named_paths), strict=True)
    return dict(other_paths) | paths_by_id
