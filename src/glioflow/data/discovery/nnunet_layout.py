"""Discovery of Decathlon and nnU-Net datasets: `imagesTr`, `labelsTr` and `dataset.json`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from glioflow.data.discovery import editions
from glioflow.data.discovery.case_files import CaseFiles, find_missing_scans, format_list
from glioflow.data.discovery.filenames import get_image_stem, is_hidden
from glioflow.data.discovery.naming_rules import MASK_ROLE, ROLES_BY_SUFFIX
from glioflow.data.discovery.tables.csv_table import normalize_name
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES
from glioflow.imaging.labels import Tissue, parse_tissue_name
from glioflow.storage.documents import format_validation_error

_DECATHLON_CHANNELS = {"flair": 0, "t1": 1, "t1ce": 2, "t2": 3}
_MODALITIES_BY_CHANNEL_NAME = {
    **ROLES_BY_SUFFIX,
    "t2flair": "flair",
    "t1wce": "t1ce",
    "t1post": "t1ce",
    "t1pre": "t1",
}
_REGION_PATTERNS = {"wt": r"whole(tumou?r)?|wt", "tc": r"(tumou?r)?core|tc"}


class NnUNetDatasetInfo(BaseModel):
    """The channel and label fields of `dataset.json`, in the nnU-Net v1 or v2 format."""

    model_config = ConfigDict(defer_build=True)

    channel_names: dict[int, str] = Field(
        validation_alias=AliasChoices("channel_names", "modality")
    )
    labels: dict[str, str | int | list[int]] = {}

    @classmethod
    def from_sibling(cls, directory: Path) -> NnUNetDatasetInfo | None:
        """Read the `dataset.json` next to `directory`. Return None if there is none."""
        path = _find_sibling(directory, "dataset.json")
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig", "replace")) if path else None
        except ValidationError as error:
            raise InputError(
                f"{path} cannot be read: {format_validation_error(error)}. Correct it."
            ) from error

    def get_channel_indices(self) -> dict[str, int]:
        """Return the channel index of each modality that `channel_names` lists exactly once."""
        roles = {
            index: _MODALITIES_BY_CHANNEL_NAME.get(normalize_name(name), MASK_ROLE)
            for index, name in self.channel_names.items()
        }
        unique_roles = [role for role in MODALITIES if list(roles.values()).count(role) == 1]
        return {role: channel for channel, role in roles.items() if role in unique_roles}

    def get_label_specification(self) -> str | None:
        """Return `labels` as "1=oedema,...", or None if a label name is not recognised."""
        values_by_name: dict[str, set[int]] = defaultdict(set)
        for key, value in self.labels.items():
            name, numbers = (value, key) if key.isdecimal() else (key, value)
            for number in numbers if isinstance(numbers, list) else [numbers]:
                if not str(number).isdecimal():
                    return None
                values_by_name[normalize_name(str(name))] |= {int(number)} - {0}
        tissues: dict[int, Tissue] = {}
        regions: dict[str | None, set[int]] = {}
        for name, label_values in values_by_name.items():
            if tissue := parse_tissue_name(name):
                tissues |= dict.fromkeys(label_values, tissue)
            elif label_values and name not in ("empty", "ignore"):
                regions[editions.find_matching_key(_REGION_PATTERNS, name)] = label_values
        if regions:
            if set(regions) != set(_REGION_PATTERNS) or not regions["tc"] < regions["wt"]:
                return None
            whole_tumour = dict.fromkeys(regions["wt"], Tissue.OEDEMA)
            tissues = whole_tumour | dict.fromkeys(regions["tc"], Tissue.NECROSIS) | tissues
        return (
            ",".join(f"{label}={tissue.label}" for label, tissue in sorted(tissues.items())) or None
        )


def is_channel_file(path: Path) -> bool:
    return path.parent.name.lower() in ("imagestr", "imagests") and bool(get_image_stem(path.name))


def find_nnunet_cases(
    paths: Iterable[Path], edition: str | None, allow_missing: bool = False
) -> list[CaseFiles]:
    """Group `paths`, which are in `imagesTr` or `imagesTs` directories, into cases."""
    groups_by_directory: dict[Path, dict[str, dict[int | None, Path]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for path in paths:
        stem = get_image_stem(path.name) or ""
        match = re.fullmatch(r"(?!brats_\d+$)(.+)_(000\d)", stem, re.I)
        name, channel = (match[1], int(match[2])) if match else (stem, None)
        if duplicate := groups_by_directory[path.parent][name].get(channel):
            raise InputError(f"{duplicate} and {path.name} are the same channel. Remove one.")
        groups_by_directory[path.parent][name][channel] = path
    cases = []
    for directory, groups in groups_by_directory.items():
        dataset_info, masks = (
            NnUNetDatasetInfo.from_sibling(directory),
            _find_label_files(directory),
        )
        cases += [
            _build_case(
                name, files, masks.get(name.casefold()), dataset_info, edition, allow_missing
            )
            for name, files in groups.items()
        ]
    return cases


def resolve_dataset_edition(
    name: str, dataset_info: NnUNetDatasetInfo | None, explicit_edition: str | None
) -> str | None:
    """Return the edition. `dataset_info` overrides `name`: nnU-Net conversion relabels masks."""
    if dataset_info:
        return dataset_info.get_label_specification() or editions.resolve_edition(
            name, None, explicit_edition
        )
    inferred_edition = "decathlon" if editions.infer_edition(name, ()) == "decathlon" else None
    return editions.resolve_edition(name, inferred_edition, explicit_edition)


def _build_case(
    name: str,
    files: dict[int | None, Path],
    mask: Path | None,
    dataset_info: NnUNetDatasetInfo | None,
    explicit_edition: str | None,
    allow_missing: bool,
) -> CaseFiles:
    first_path = next(iter(files.values()))
    edition = resolve_dataset_edition(name, dataset_info, explicit_edition)
    if dataset_info:
        channels = dataset_info.get_channel_indices()
    elif edition == "decathlon" and None in files:
        channels = _DECATHLON_CHANNELS
    else:
        raise InputError(
            f"{first_path}: the modality of each channel is unknown. Put the dataset's "
            f"dataset.json beside {first_path.parent}."
        )
    # A channel whose name is not recognised may be the missing modality.
    is_subset = bool(dataset_info and 0 < len(channels) == len(dataset_info.channel_names))
    if dataset_info and len(channels) < len(MODALITIES) and not (allow_missing and is_subset):
        raise InputError(
            f"The dataset.json beside {first_path.parent} names the channels "
            f"{format_list(dataset_info.channel_names.values())}. It must name T1, T1ce, T2 and "
            f"FLAIR, each once{', unless you pass --allow-missing' * is_subset}."
        )
    file_keys = {role: None if None in files else channel for role, channel in channels.items()}
    scans = {role: files[key] for role, key in file_keys.items() if key in files}
    # Do not reword: this text and "Add ..." are hashed into data versions and case keys.
    expected_names = format_list(
        f"{name}_{index:04}.nii.gz" for role, index in channels.items() if role not in scans
    )
    found_text = f"{format_list(path.name for path in files.values())} in {first_path.parent}"
    return CaseFiles(
        id=name,
        patient=editions.parse_patient_id(name),
        edition=edition,
        scheme=editions.get_label_scheme(edition).name
        if edition
        else editions.get_default_scheme(()),
        scans=scans,
        channels=channels if None in files else {},
        mask=mask,
        site=editions.parse_site(name),
        problems=tuple(find_missing_scans(name, scans, found_text, f"Add {expected_names}")),
    )


def _find_label_files(images_directory: Path) -> dict[str, Path]:
    directory = _find_sibling(
        images_directory, images_directory.name.lower().replace("images", "labels")
    )
    if directory is None or directory == images_directory:
        return {}
    paths = (path for path in sorted(directory.iterdir()) if not is_hidden(path.name))
    return {stem.casefold(): path for path in paths if (stem := get_image_stem(path.name))}


def _find_sibling(directory: Path, name: str) -> Path | None:
    return next((path for path in directory.parent.iterdir() if path.name.lower() == name), None)
