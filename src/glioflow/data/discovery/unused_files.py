"""The image files of a source that belong to no case, and the reason for each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from glioflow.data.discovery.archives import SUFFIXES as ARCHIVE_SUFFIXES
from glioflow.data.discovery.filenames import (
    ParsedFilename,
    get_image_stem,
    is_derived,
    parse_directory,
)
from glioflow.data.discovery.naming_rules import MASK_ROLE
from glioflow.imaging.io.nifti_pair import get_pair_paths

MAX_LISTED_FILES = 20
"""The number of files that a message names for each reason."""

_OTHER_FORMAT_PATTERN = re.compile(
    r".+\.(?:(?:hdr|nhdr|mhd|mgz|mgh|mnc|dcm|ima|par|brik|gipl|mif|npy|npz)(?:\.gz)?"
    r"|(?:nii|mha|nrrd)\..+)",
    re.I | re.S,
)


@dataclass(frozen=True)
class UnusedFile:
    path: str
    reason: str


def is_image_or_archive(name: str) -> bool:
    """Return True if a file called `name` can contain an image, in a readable format or not."""
    return bool(get_image_stem(name) or _OTHER_FORMAT_PATTERN.fullmatch(name)) or (
        name.lower().endswith(ARCHIVE_SUFFIXES)
    )


def find_unused_files(
    paths: Iterable[Path], used_paths: Collection[Path], root: Path, source: str
) -> list[UnusedFile]:
    """Return the images in `paths` but not in `used_paths`, with `root` replaced by `source`."""
    return [
        UnusedFile(f"{source.rstrip('/')}/{path.relative_to(root)}", find_unused_reason(path, root))
        for path in list_unused_images(paths, used_paths)
    ]


def list_unused_paths(paths: Iterable[Path], used_paths: Collection[Path]) -> list[Path]:
    """Return `paths` without `used_paths`, and without the other file of a used pair."""
    used = {*used_paths, *(part for path in used_paths for part in get_pair_paths(path) or ())}
    return [path for path in paths if path not in used]


def list_unused_images(paths: Iterable[Path], used_paths: Collection[Path]) -> list[Path]:
    return [path for path in list_unused_paths(paths, used_paths) if is_image_or_archive(path.name)]


def format_unused_files(files: Sequence[UnusedFile]) -> str:
    """Return a message that names up to `MAX_LISTED_FILES` of `files` for each reason."""
    paths_by_reason = defaultdict(list)
    for file in files:
        paths_by_reason[file.reason].append(file.path)
    lines = []
    for reason, paths in paths_by_reason.items():
        lines.append(f"Not used ({len(paths):,}): {reason}")
        lines += [
            f"  {path if path.isprintable() else repr(path)}" for path in paths[:MAX_LISTED_FILES]
        ]
        if (remaining_count := len(paths) - MAX_LISTED_FILES) > 0:
            lines.append(
                f"  and {remaining_count:,} more, which `glioflow data check --json` lists"
            )
    return "\n".join(lines)


def find_unused_reason(path: Path, root: Path) -> str:
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        return "an archive inside the source. Extract it, or pass it as a source."
    pair_paths = get_pair_paths(path)
    path = pair_paths[1] if pair_paths and pair_paths[1].exists() else path
    if (stem := get_image_stem(path.name)) is None:
        return "an unsupported format, or a header without its image. Convert it to NIfTI."
    parsed, directory = ParsedFilename.from_path(path, root), parse_directory(path.parent, root)
    if parsed and parsed.role != MASK_ROLE:
        return "another version of a scan. To use it instead, list the case in a CSV."
    if is_derived(parsed.prefix if parsed else stem) or directory.has_predictions:
        return (
            "named as a prediction, a brain mask or another output of a tool. If it is a "
            "ground-truth mask, rename it to <case>_seg beside the scans."
        )
    if parsed or directory.has_masks:
        return (
            "a mask that matches no case, or whose case has another. If it is the ground truth, "
            "rename it to <case>_seg beside the scans."
        )
    return (
        "the name gives none of the four modalities. If it is one, rename it to <case>_t1, _t1ce, "
        "_t2 or _flair, and a mask to <case>_seg, or list the case in a CSV."
    )
