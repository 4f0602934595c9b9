"""Inference of each case's patient from its name and its directories."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from glioflow.data.discovery import editions
from glioflow.data.discovery import naming_rules as rules
from glioflow.data.discovery.naming_rules import compile_rule, matches_rule

_MAX_TIME_POINTS = 40
_VISIT = rf"(?:^|_+|(?<=\d)(?=[a-z]))(?:{'|'.join(rules.VISITS)})(?=_|$)"
_NUMBERED_STEM = r"(.*\d)(?<!(?<!\d)20\d\d)"
"""A name that ends in a number other than a year."""
_ID = r"(?!fold|part|set|disk)[a-z]{0,4}_?\d+"
"""A directory name that looks like an identifier."""


@dataclass(frozen=True)
class CaseLocation:
    name: str
    """The case's name, or the patient that a dataset's naming convention gives."""
    time_point: str
    """The case's full name."""
    directories: tuple[str, ...]
    """The components of the case directory's absolute path."""


@dataclass(frozen=True)
class _Candidate:
    patient: str
    parents: tuple[str, ...]
    """The directories above the name or directory that gave `patient`, without time points."""
    is_identified: bool
    """True if a naming convention shows `patient` to be a patient."""


def remove_visits(name: str) -> str:
    """Return `name` without the parts that name a time point: empty if it has no other part."""
    patient = compile_rule(_VISIT).sub("", name).strip("_.- ")
    # In `patient_20190304`, the number is an ID.
    if _is_group(patient) and matches_rule(rf".*{patient}_\d+", name):
        return name
    match = compile_rule(f"{_NUMBERED_STEM}_(?:{rules.VISIT_SUFFIX})").fullmatch(patient)
    match = match or compile_rule(f"({rules.PATIENT})_(?:{rules.VISIT_SUFFIX})").fullmatch(patient)
    if match and not _is_group(match[1]):
        patient = match[1]
    elif not _is_patient_id(patient) or matches_rule(r".*\d[a-f]", patient):
        stem = _remove_visit_number(patient)
        patient = stem if _is_patient_id(stem) else patient
    return name if patient == name.strip("_.- ") else patient


def parse_patient(name: str) -> str:
    """Return the patient in the case name `name`, or an empty string if it is only a time point."""
    patient = editions.parse_patient_id(remove_visits(name))
    return rules.PATIENTS_BY_FORMER_ID.get(patient, patient)


def correct_stored_patient(case_id: str, patient: str) -> tuple[str, ...]:
    """Return the patient's names, given a `patient` that may be the name of a time point."""
    corrected, directory = parse_patient(case_id), case_id.removesuffix(f"_{patient}")
    if case_id == patient:
        return (corrected, patient) if corrected not in ("", patient) else (patient,)
    if corrected and remove_visits(patient) != patient and remove_visits(case_id) != case_id:
        return (corrected,)
    is_directory_prefix = directory != case_id and (
        _is_patient_id(directory) or directory == corrected
    )
    return (directory if is_directory_prefix and not _is_patient_id(patient) else patient,)


def infer_patients(
    locations: Sequence[CaseLocation], root_depth: int
) -> tuple[list[str], set[int]]:
    """Return the patient of each location, and the indices of those whose patient is ambiguous.

    The first `root_depth` directories of each location are the path of the dataset.
    """
    name_counts = Counter(location.name.casefold() for location in locations)
    case_counts = Counter(location.directories for location in locations)
    candidates = [
        _find_candidate(location, root_depth, name_counts, case_counts) for location in locations
    ]
    patients = [candidate.patient for candidate in candidates]
    ambiguous = _find_possible_visits(candidates, root_depth)
    indices_by_patient = defaultdict(list)
    for index, patient in enumerate(patients):
        indices_by_patient[patient.casefold()].append(index)
    for indices in indices_by_patient.values():
        if len(indices) == 1 or matches_rule(rules.PUBLIC_PATIENT, patients[indices[0]]):
            continue
        if _is_group(patients[indices[0]]) or len(indices) > _MAX_TIME_POINTS:
            ambiguous.update(indices)
        # One time point in two directories can be two patients with the same name.
        time_points = {index: _get_time_point(locations[index]) for index in indices}
        pairs = {(time_points[index], candidates[index].parents) for index in indices}
        if len(pairs) == len(set(time_points.values())):
            continue
        common = set.intersection(*(set(parents) for _, parents in pairs))
        prefixes = {
            index: [part for part in candidates[index].parents if part not in common]
            for index in indices
        }
        if not all(any(matches_rule(rules.SITE, part) for part in p) for p in prefixes.values()):
            ambiguous.update(indices)
        for index, parts in prefixes.items():
            patients[index] = "_".join([*parts, patients[index]])
    return patients, ambiguous


def _remove_visit_number(name: str) -> str:
    match = compile_rule(rf"(.*\d)(?:{rules.VISIT_NUMBER})").fullmatch(name)
    return match[1] if match else name


def _is_patient_id(name: str) -> bool:
    return matches_rule(f"{rules.PATIENT}|{rules.PUBLIC_PATIENT}", name)


def _is_group(name: str) -> bool:
    return matches_rule(rules.GROUP, name)


def _get_time_point(location: CaseLocation) -> tuple[str, ...]:
    visits = (part for part in location.directories if remove_visits(part) != part)
    return location.time_point.casefold(), *visits


def _find_candidate(
    location: CaseLocation,
    root_depth: int,
    name_counts: Counter[str],
    case_counts: Counter[tuple[str, ...]],
) -> _Candidate:
    name, directories = parse_patient(location.name), location.directories
    parts = [remove_visits(part) for part in directories]
    is_in_visit_directory = not parts[-1] and case_counts[directories] == 1

    def select_directory(index: int) -> _Candidate:
        return _Candidate(parse_patient(parts[index]), tuple(filter(None, parts[:index])), True)

    own_names = {name.casefold(), location.name.casefold(), ""}
    indices = [index for index, part in enumerate(parts) if part.casefold() not in own_names]
    if indices and not _is_patient_id(name):
        for index in reversed(indices):
            if (index >= root_depth - 1 or not name) and _is_patient_id(parts[index]):
                return select_directory(index)
        is_below_root = indices[-1] >= root_depth and not _is_group(parts[indices[-1]])
        # A name such as `image` that every case has identifies none of them.
        is_constant = name_counts[location.name.casefold()] > 1 and (
            _is_group(name) or (len(name_counts) == 1 and name.isalpha() and is_below_root)
        )
        is_visit = is_in_visit_directory or (
            matches_rule(rules.VISIT_SUFFIX, name) and parts[indices[-1]][-1].isdigit()
        )
        if not name or is_constant or (is_visit and is_below_root):
            return select_directory(indices[-1])
    parents = tuple(parts[index] for index in indices)
    is_identified = _is_patient_id(name) or name != location.time_point
    return _Candidate(name or location.name, parents, is_identified)


def _find_possible_visits(candidates: list[_Candidate], root_depth: int) -> set[int]:
    """Return the indices of cases that are grouped like time points but not named as such."""
    by_stem, by_prefix, by_directory = defaultdict(list), defaultdict(list), defaultdict(list)
    by_visit_stem = defaultdict(list)
    for index, candidate in enumerate(candidates):
        name = candidate.patient.casefold()
        if candidate.is_identified:
            by_stem[name].append(index)
            continue
        match = compile_rule(r"(\D*\d+)(?<!(?<!\d)20\d\d)_.+").fullmatch(name)
        stem = match[1] if match and _is_patient_id(match[1]) else _remove_visit_number(name)
        if not _is_group(stem):
            by_stem[stem].append(index)
        if match and not _is_group(match[1]):
            by_prefix[match[1]].append(index)
        match = compile_rule(f"(.+?)_(?:{rules.VISIT_SUFFIX}|\\d{{1,2}})").fullmatch(name)
        if match and not _is_group(match[1]):
            by_visit_stem[match[1]].append(index)
        if len(candidate.parents) > root_depth and not _is_group(candidate.parents[-1]):
            by_directory[candidate.parents].append(index)
    groups = list(by_stem.values())
    # A dataset has more patients than time points per patient, but fewer sites than cases per site.
    for grouping in (list(by_prefix.values()), list(by_directory.values())):
        if len(grouping) >= max(map(len, grouping), default=0):
            groups += grouping
    # A small batch can have fewer patients than visits: `smith_scan1`, or `MRN1/ACC10`.
    by_id = [indices for path, indices in by_directory.items() if matches_rule(_ID, path[-1])]
    for grouping in (list(by_visit_stem.values()), by_id):
        if len(grouping) > 1 and max(map(len, grouping)) <= _MAX_TIME_POINTS:
            groups += grouping
    return {
        index
        for indices in groups
        if len({candidates[index].patient.casefold() for index in indices}) > 1
        for index in indices
    }
