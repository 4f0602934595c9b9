"""Unique, file-name-safe case IDs, and the patient of each case."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from glioflow.data.discovery.case_files import CaseFiles, format_truncated_list
from glioflow.data.discovery.editions import is_brats_case_name
from glioflow.data.discovery.filenames import ParsedFilename, normalize_text, parse_directory
from glioflow.data.discovery.patients import CaseLocation, infer_patients
from glioflow.imaging.case import MODALITIES

_MAX_ID_BYTES = 160
_MAX_EXAMPLE_ROWS = 4


def identify_cases(
    cases: Sequence[CaseFiles],
    root: Path,
    source_path: Path,
    explicit_indices: Collection[int] = (),
) -> tuple[list[CaseFiles], str | None]:
    """Return `cases` with unique IDs and patients, and an error if a patient is ambiguous.

    The files are under `root`, which is `source_path` or a temporary copy of it. The cases at
    `explicit_indices` and those with BraTS names keep their patients.
    """
    directories = [_get_case_directory(case, root, source_path) for case in cases]
    case_ids = make_unique_ids(
        [(case.id, directory / "_") for case, directory in zip(cases, directories, strict=True)]
    )
    indices = [
        index
        for index, case in enumerate(cases)
        if index not in explicit_indices and not is_brats_case_name(case.id)
    ]
    locations = [
        CaseLocation(
            normalize_text(cases[index].patient),
            normalize_text(cases[index].id),
            tuple(map(normalize_text, directories[index].parts)),
        )
        for index in indices
    ]
    patients, ambiguous = infer_patients(locations, len(source_path.parts))
    updates = [{"id": case_id} for case_id in case_ids]
    for index, patient in zip(indices, patients, strict=True):
        # Distinct names can have the same sanitised form, which the ID's `~2` distinguishes.
        is_numbered = "~" in case_ids[index] and patient != _sanitize_id(patient)
        updates[index]["patient"] = case_ids[index] if is_numbered else _sanitize_id(patient)
    identified = [case.model_copy(update=item) for case, item in zip(cases, updates, strict=True)]
    ambiguous_cases = [identified[indices[index]] for index in sorted(ambiguous)]
    problem = _format_patient_problem(ambiguous_cases, root) if ambiguous else None
    return sorted(identified, key=lambda case: case.id), problem


def _get_case_directory(case: CaseFiles, root: Path, source_path: Path) -> Path:
    path = case.list_paths()[0]
    parsed = ParsedFilename.from_path(path, root)
    directory = (
        parsed.directory_info if parsed else parse_directory(path.parent, root)
    ).case_directory
    return (
        source_path / directory.relative_to(root) if directory.is_relative_to(root) else directory
    )


def _format_patient_problem(cases: list[CaseFiles], root: Path) -> str:
    cases = sorted(cases, key=lambda case: case.list_paths()[0].name)
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["id", "patient", *MODALITIES, "seg", "labels"])
    for case in cases[:_MAX_EXAMPLE_ROWS]:
        paths = (*map(case.scans.get, MODALITIES), case.mask)
        cells = (str(path or "").removeprefix(f"{root}/") for path in paths)
        writer.writerow([case.id, "PATIENT", *cells, case.edition if case.mask else ""])
    return (
        f"The names and directories of {format_truncated_list([case.id for case in cases])} do "
        "not show whether they are time points of one patient or different patients, so a split "
        f"could leak. Save a CSV in {root} with a row for each case of the dataset, replace "
        f"PATIENT by the patient's ID, and pass that file:\n{table.getvalue().rstrip()}"
    )


def make_unique_ids(named_paths: Sequence[tuple[str, Path]]) -> list[str]:
    """Return a unique ID for each (name, path). Prefix colliding names with their directories."""
    case_ids = [_sanitize_id(name) for name, _ in named_paths]
    indices_by_id = defaultdict(list)
    for index, case_id in enumerate(case_ids):
        indices_by_id[case_id.casefold()].append(index)
    for indices in (indices for indices in indices_by_id.values() if len(indices) > 1):
        parent_parts = [named_paths[index][1].parent.parts for index in indices]
        common = set.intersection(*map(set, parent_parts))
        for index, parts in zip(indices, parent_parts, strict=True):
            name = named_paths[index][0]
            prefixes = [
                part
                for part in parts
                if part not in (*common, name) and not part.startswith("VSD.")
            ]
            case_ids[index] = _sanitize_id("_".join([*prefixes, name]))
    id_counts: Counter[str] = Counter()
    for index, case_id in enumerate(case_ids):
        id_counts[case_id.casefold()] += 1
        # `_sanitize_id` removes tildes, so this suffix cannot collide with another ID.
        case_ids[index] += (
            f"~{id_counts[case_id.casefold()]}" if id_counts[case_id.casefold()] > 1 else ""
        )
    return case_ids


def _sanitize_id(name: str) -> str:
    name = (
        re.sub(r"[^\w.-]+", "_", normalize_text(name))
        .encode()[-_MAX_ID_BYTES:]
        .decode(errors="ignore")
    )
    return name.lstrip(".-") or "case"
