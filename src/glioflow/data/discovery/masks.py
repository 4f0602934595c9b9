"""Discovery of masks to score or check, with or without their scans."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from glioflow.data.discovery import editions
from glioflow.data.discovery import naming_rules as rules
from glioflow.data.discovery.case_ids import make_unique_ids
from glioflow.data.discovery.filenames import (
    ParsedFilename,
    get_image_stem,
    list_files,
    make_absolute,
)
from glioflow.data.discovery.naming_rules import MASK_ROLE, compile_rule, matches_rule
from glioflow.data.discovery.nnunet_layout import (
    NnUNetDatasetInfo,
    is_channel_file,
    resolve_dataset_edition,
)
from glioflow.data.discovery.patients import parse_patient
from glioflow.data.discovery.search import find_cases
from glioflow.errors import InputError
from glioflow.imaging.io.reader import read_channels
from glioflow.imaging.label_evidence import Provenance, SchemeClaim, decode_mask
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.mask import Mask

# nnU-Net writes `dataset.json` up to two levels above its predictions, as for `fold_0/validation`.
_DESCRIPTION_SEARCH_DEPTH = 4


@dataclass(frozen=True)
class MaskFile:
    path: Path
    patient: str
    claim: SchemeClaim
    problem: str | None = None

    def load_mask(self) -> Mask:
        if self.problem:
            raise InputError(self.problem)
        return decode_mask(read_channels(self.path), self.claim)


def find_masks(
    path: Path, labels: str | None = None, option: str = "--edition", is_binding: bool = False
) -> dict[str, MaskFile]:
    """Return the masks by case ID in a single file, a dataset or a directory of `<case>.nii.gz`.

    `option` set `labels`. If `is_binding`, a header or `dataset.json` must not contradict them.
    """
    path, edition = make_absolute(path), editions.parse_edition(labels) if labels else None
    masks, paths = {}, [path]
    if path.is_dir() or not get_image_stem(path.name):
        for case in find_cases(path, labels):
            if case.mask:
                claim = _create_claim(case.id, case.edition, edition, option, is_binding)
                if case.edition is None or is_in_labels_directory(case.mask):
                    claim = _apply_description(claim, case.mask, is_truth=True)
                masks[case.id] = MaskFile(case.mask, case.patient, claim, case.mask_problem)
        paths = [] if masks else _exclude_predictions(list_mask_candidates(path))
    case_ids = make_unique_ids([(parse_case_name(path), path) for path in paths])
    for case_id, mask_path in sorted(zip(case_ids, paths, strict=True)):
        claim = create_file_claim(mask_path, edition, option, is_binding, is_truth=True)
        masks[case_id] = MaskFile(mask_path, parse_patient(case_id) or case_id, claim)
    if not masks:
        raise InputError(
            f"{path} contains no masks. Pass a mask, or a directory of <case>.nii.gz files."
        )
    return masks


def list_mask_candidates(root: Path) -> list[Path]:
    """Return the images under `root` that are not named as a scan, a brain mask or a heatmap."""

    def is_candidate(path: Path) -> bool:
        stem, parsed = get_image_stem(path.name), ParsedFilename.from_path(path)
        if (
            stem is None
            or compile_rule(rules.NON_TUMOUR_OUTPUT).search(stem)
            or is_channel_file(path)
        ):
            return False
        return parsed is None or parsed.role == MASK_ROLE

    return list(filter(is_candidate, list_files(root))) if root.is_dir() else []


def parse_case_name(path: Path) -> str:
    """Return the case name of a mask file, without words such as `seg` and `pred`."""
    parsed = ParsedFilename.from_path(path)
    name = parsed.case_name if parsed else get_image_stem(path.name) or path.name
    name = compile_rule(f"^((?:{rules.PREDICTION_WORDS}|seg)_)+").sub("", name)
    # Any word can follow an official name: it cannot be part of another case's name.
    for separator in compile_rule("_").finditer(name):
        prefix, remainder = name[: separator.start()], name[separator.end() :]
        if editions.is_brats_case_name(prefix) and _has_word(remainder, rules.PREDICTION_WORDS):
            return prefix
    name = compile_rule(f"((^|_)({rules.MASK_WORDS}))+$").sub("", name)
    return name or path.parent.name


def is_named_as_truth(path: Path) -> bool:
    """Return True if `path` is named as a dataset names its ground truth. A tool can do so too."""
    stem, parsed = get_image_stem(path.name) or "", ParsedFilename.from_path(path)
    has_truth_name = parsed is not None or matches_rule("(.*_)?mask", stem)
    is_in_truth_directory = is_in_labels_directory(path) or matches_rule(
        rules.TRUTH_DIRECTORY, path.parent.name
    )
    return (has_truth_name or is_in_truth_directory) and not _is_marked(path)


def create_file_claim(
    path: Path, explicit_edition: str | None, option: str, is_binding: bool, is_truth: bool
) -> SchemeClaim:
    """Return the label scheme that an option, a `dataset.json` or the name gives a mask file."""
    name, parsed = parse_case_name(path), ParsedFilename.from_path(path)
    if is_in_labels_directory(path):
        edition = resolve_dataset_edition(name, None, explicit_edition)
    elif explicit_edition:
        # Another tool's prediction can have a BraTS case name but a different label scheme.
        edition = editions.resolve_edition(name, None, explicit_edition)
    else:
        suffixes = [parsed.suffix] if parsed else []
        edition = editions.infer_edition(name, suffixes, not (parsed and parsed.prefix))
    claim = _create_claim(name, edition, explicit_edition, option, is_binding)
    if not (is_truth or explicit_edition):
        claim = replace(claim, provenance=Provenance.NAME)
    # nnU-Net never writes an official ground-truth name, so its `dataset.json` describes others.
    is_official = is_truth and parsed and editions.is_brats_case_name(name)
    return claim if is_official else _apply_description(claim, path, is_truth)


def is_mask_only_dataset(path: Path) -> bool:
    """Return True if every image at `path` has a BraTS or nnU-Net mask name.

    Scans with unrecognised names must not be mistaken for masks.
    """
    images = [
        file
        for file in (list_files(path) if path.is_dir() else [path])
        if get_image_stem(file.name)
    ]
    return bool(images) and all(map(_is_named_as_mask, images))


def _is_named_as_mask(path: Path) -> bool:
    if parsed := ParsedFilename.from_path(path):
        return parsed.role == MASK_ROLE
    return is_in_labels_directory(path) or editions.is_brats_case_name(
        get_image_stem(path.name) or ""
    )


def is_in_labels_directory(path: Path) -> bool:
    return path.parent.name.lower() in ("labelstr", "labelsts")


def _has_word(text: str, words: str) -> bool:
    return compile_rule(f"(^|_)({words})($|_)").search(text) is not None


def _is_marked(path: Path) -> bool:
    """Return True if the name of `path`, apart from its case name, marks a tool's output."""
    stem = get_image_stem(path.name) or ""
    return _has_word(stem.replace(parse_case_name(path), "", 1), rules.OUTPUT_WORDS)


def _exclude_predictions(paths: list[Path]) -> list[Path]:
    """Return `paths` without the predictions, unless it has only those."""
    truth_names = {parse_case_name(path) for path in paths if is_named_as_truth(path)}
    return [
        path
        for path in paths
        if is_named_as_truth(path) or not (_is_marked(path) or parse_case_name(path) in truth_names)
    ] or paths


def _create_claim(
    name: str, edition: str | None, explicit_edition: str | None, option: str, is_binding: bool
) -> SchemeClaim:
    scheme = edition and editions.get_label_scheme(edition).name
    if explicit_edition and is_binding:
        return SchemeClaim(scheme, Provenance.DECLARATION, option, option, is_binding=True)
    provenance = editions.get_edition_provenance(name, edition)
    return SchemeClaim(scheme, provenance, option if explicit_edition else "the file name", option)


def _apply_description(claim: SchemeClaim, mask_path: Path, is_truth: bool) -> SchemeClaim:
    """Return `claim` updated from the nearest `dataset.json` beside or above `mask_path`."""
    for depth, directory in enumerate(mask_path.parents[:_DESCRIPTION_SEARCH_DEPTH]):
        path = directory / "dataset.json"
        is_adjacent = depth == 0 or (depth == 1 and is_in_labels_directory(mask_path))
        # A file further up can describe other masks, so an option overrides it.
        if claim.source == claim.option and not is_adjacent:
            break
        if not path.is_file() or "labels" not in (fields := _read_description(path)):
            continue
        specification = _get_label_specification(fields, is_prediction=depth == 0 or not is_truth)
        scheme = LabelScheme.from_text(specification) if specification else None
        if claim.is_binding and claim.scheme and scheme:
            if scheme.has_conflict(claimed := LabelScheme.from_text(claim.scheme)):
                raise InputError(
                    f"{mask_path}: conflict between {path}, which gives {scheme}, and "
                    f"{claim.option}, which gives {claimed}. Correct that file, or do not pass "
                    f"{claim.option}."
                )
        elif scheme or claim.source != claim.option:
            provenance = Provenance.DECLARATION if is_adjacent else Provenance.CONVENTION
            return SchemeClaim(scheme.name if scheme else None, provenance, str(path), claim.option)
        break
    return claim


def _read_description(path: Path) -> dict[str, object]:
    try:
        fields = json.loads(path.read_text("utf-8-sig", "replace"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}. Correct or remove it.") from error
    return fields if isinstance(fields, dict) else {}


def _get_label_specification(fields: dict[str, object], is_prediction: bool) -> str | None:
    """Return the labels of a `dataset.json` as "1=oedema,...", or None if they are not known."""
    labels, class_order = fields["labels"], fields.get("regions_class_order")
    if is_prediction and isinstance(labels, dict) and isinstance(class_order, list):
        # nnU-Net writes each region over the preceding ones, with its value in `class_order`.
        names = [name for name in labels if name.lower() not in ("background", "ignore")]
        if any(isinstance(labels[name], list) and len(labels[name]) > 1 for name in names):
            labels = {name: class_order[index:] for index, name in enumerate(names)}
    try:
        info = NnUNetDatasetInfo.model_validate({"channel_names": {}, "labels": labels})
    except ValidationError:
        return None
    return info.get_label_specification()
