"""Directory listing, and parsing of the case name and modality from a file name."""

import os
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from glioflow.data.discovery import naming_rules as rules
from glioflow.data.discovery.naming_rules import MASK_ROLE, compile_rule, matches_rule
from glioflow.errors import InputError

_GRADES = {"HGG": "HGG", "HG": "HGG", "LGG": "LGG", "LG": "LGG"}
_COPY_NUMBER = r"(?: ?\(\d+\))?"
# A browser numbers a repeated download as `a (1).nii.gz` or `a.nii (1).gz`.
_IMAGE_PATTERN = re.compile(
    rf"(.{{1,255}}?){_COPY_NUMBER}\.(?:(?:nii|img)(?:{_COPY_NUMBER}\.gz)?|mha|nrrd)", re.I | re.S
)
_SUFFIXES = "|".join(rules.ROLES_BY_SUFFIX_PATTERN)
_SUFFIX_PATTERN = compile_rule(f"(?:(.+)(_))?({_SUFFIXES})")
_SUFFIX_AND_VISIT = f"(.+)_({_SUFFIXES})_({'|'.join(rules.VISITS)})"
_VSD_PATTERN = re.compile(r"(?:(.+)[_.-])?VSD\..*\.(?:MR_(T1c?|T2|Flair)|(OT))(?:\.\d+)?", re.I)
_TAGS = "|".join(rules.RANKS_BY_TAG)


@dataclass(frozen=True)
class DirectoryInfo:
    """A file's attributes, parsed from its directories below the dataset's root."""

    case_directory: Path
    """The path without the components that name a processing step or a kind of file."""
    tags: tuple[str, ...] = ()
    has_masks: bool = False
    has_truth: bool = False
    """True if a file named only for its case is a ground-truth mask."""
    has_predictions: bool = False


@dataclass(frozen=True)
class ParsedFilename:
    """An image file whose name identifies it as a modality or a mask."""

    path: Path
    directory: Path
    """The file's directory or, if the file has one to itself, the parent of that."""
    directory_info: DirectoryInfo
    prefix: str
    """The text before the role: empty for `flair.nii.gz`."""
    case_name: str
    """`prefix` without its tags or, if nothing remains, the name of the case directory."""
    role: str
    suffix: str
    """The role as spelt in the file name, which distinguishes editions."""
    rank: int = 0
    """The preference among several versions of one scan. See `RANKS_BY_TAG`."""

    @classmethod
    def from_path(cls, path: Path, root: Path | None = None) -> ParsedFilename | None:
        """Parse the name of `path`, and the names of the directories below `root`."""
        stem, directory = get_image_stem(path.name), path.parent
        if stem is None:
            return None
        # BraTS 2013 and 2015 put each file in its own directory, as do some `.nii.gz` extractors.
        if (directory_stem := get_image_stem(directory.name)) and _SUFFIX_PATTERN.fullmatch(
            _split_tags(directory_stem, _TAGS)[0]
        ):
            stem, directory = directory_stem, directory.parent
        elif _VSD_PATTERN.fullmatch(directory.name):
            directory = directory.parent
        info = parse_directory(directory, root)
        untagged_stem, tags = _split_tags(stem, _TAGS)
        if match := _VSD_PATTERN.fullmatch(stem):
            prefix, suffix = match[1] or "", "vsd"
            role = rules.ROLES_BY_SUFFIX[(match[2] or match[3]).lower()]
        elif match := _SUFFIX_PATTERN.fullmatch(untagged_stem):
            prefix, suffix = match[1] or "", match[3].lower()
            role = _find_role(suffix)
            suffix = f"{match[2] or '_'}{suffix}" if role == MASK_ROLE else suffix
        elif match := compile_rule(_SUFFIX_AND_VISIT).fullmatch(untagged_stem):
            prefix, role = f"{match[1]}_{match[3]}", _find_role(match[2])
            suffix = f"_{match[2].lower()}" if role == MASK_ROLE else match[2].lower()
        elif info.has_truth:
            prefix, role, suffix = stem, MASK_ROLE, ""
        else:
            return None
        name, prefix_tags = _split_tags(
            prefix, f"{rules.MASK_TAGS}|{_TAGS}" if role == MASK_ROLE else _TAGS
        )
        tags += prefix_tags
        if suffix[1:] == "mask" and not _is_tumour_mask(prefix_tags, info):
            return None
        if role == "t1" and any(matches_rule(rules.CONTRAST_ENTITY, tag) for tag in tags):
            role = "t1ce"
        name = normalize_text(name or info.case_directory.name)
        rank = _compute_rank((*tags, *info.tags))
        return cls(path, directory, info, normalize_text(prefix), name, role, suffix, rank)


@lru_cache(maxsize=64)
def parse_directory(directory: Path, root: Path | None) -> DirectoryInfo:
    """Apply the naming rules to the components of `directory` below `root`."""
    if root is None or not directory.is_relative_to(root):
        return DirectoryInfo(directory)
    case_directory, tags = root, []
    has_masks = has_truth = has_predictions = False
    parts = directory.relative_to(root).parts
    for previous, part in zip((root.name, *parts), parts, strict=False):
        untagged_part, part_tags = _split_tags(part, _TAGS)
        if previous.lower() == "derivatives" and not matches_rule(rules.PATIENT, part):
            tags.append("preprocessed")
            has_masks = matches_rule(rules.MANUAL_DERIVATIVE, part) and not is_derived(part)
            has_predictions |= not has_masks
        elif matches_rule(rules.TOOL_DIRECTORY, part):
            has_predictions = True
        elif matches_rule(rules.MASK_DIRECTORY, part):
            has_masks = True
            has_truth |= matches_rule(rules.TRUTH_DIRECTORY, part)
        elif not untagged_part or matches_rule(f"derivatives|{rules.SCAN_DIRECTORY}", part):
            tags += part_tags
        else:
            case_directory /= part
    return DirectoryInfo(case_directory, tuple(tags), has_masks, has_truth, has_predictions)


def get_image_stem(name: str) -> str | None:
    """Return `name` without its extension and copy number, or None if it is not an image."""
    return match[1] if (match := _IMAGE_PATTERN.fullmatch(name)) else None


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFKC, without invisible format characters."""
    if text.isascii():
        return text
    characters = (character for character in text if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFKC", "".join(characters))


def is_derived(name: str) -> bool:
    """Return True if `name` indicates a tool's output, such as a prediction or a brain mask."""
    return compile_rule(rules.TOOL_OUTPUT).search(name) is not None


def parse_grade(directory: Path) -> str | None:
    """Return the tumour grade in the name of `directory` or its parent, if any."""
    return _GRADES.get(directory.name.upper()) or _GRADES.get(directory.parent.name.upper())


def list_files(root: Path) -> list[Path]:
    """List non-hidden files under `root`. Follow symlinks, visiting each directory once."""

    def raise_listing_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    files, visited = [], set()
    for directory, subdirectories, names in os.walk(
        root, onerror=raise_listing_error, followlinks=True
    ):
        resolved = Path(directory).resolve()
        if resolved in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden(name))
        files += [Path(directory, name) for name in sorted(names) if not is_hidden(name)]
    return files


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def make_absolute(path: Path) -> Path:
    """Return the existing `path` as an absolute path. Keep symlinks: they can name the cases."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path.resolve() if ".." in path.parts else path.absolute()


def _find_role(suffix: str) -> str:
    roles = rules.ROLES_BY_SUFFIX_PATTERN
    return roles.get(suffix.lower()) or next(
        role for pattern, role in roles.items() if matches_rule(pattern, suffix)
    )


def _split_tags(text: str, tag_pattern: str) -> tuple[str, list[str]]:
    """Return `text` without its trailing tags, and those tags."""
    tags = []
    while match := compile_rule(f"(?:^|_)({tag_pattern})$").search(text):
        text = text[: match.start()]
        tags.append(match[1])
    return text, tags


def _compute_rank(tags: tuple[str, ...]) -> int:
    ranks = rules.RANKS_BY_TAG
    patterns = {next((key for key in ranks if matches_rule(key, tag)), "") for tag in tags}
    return sum(ranks.get(pattern, 0) for pattern in patterns)


def _is_tumour_mask(tags: list[str], info: DirectoryInfo) -> bool:
    """Return True if a file with `tags` and the suffix `mask` is not a brain mask."""
    if any(matches_rule(rules.MASK_TAGS, tag) for tag in tags):
        return True
    return info.has_masks and _compute_rank(tuple(tags)) < rules.MIN_STRIPPED_RANK
