"""Discovery of cases from a CSV manifest with one row of file paths per case."""

from pathlib import Path

from glioflow.data.discovery import editions
from glioflow.data.discovery.case_files import CaseFiles, find_missing_scans, format_list
from glioflow.data.discovery.case_ids import identify_cases
from glioflow.data.discovery.filenames import ParsedFilename, get_image_stem, normalize_text
from glioflow.data.discovery.naming_rules import MASK_ROLE, ROLES_BY_SUFFIX
from glioflow.data.discovery.patients import correct_stored_patient, remove_visits
from glioflow.data.discovery.tables.csv_table import is_blank, read_csv_table
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES

_FIELDS_BY_COLUMN = {
    **ROLES_BY_SUFFIX,
    "mask": MASK_ROLE,
    **dict.fromkeys(("id", "case", "caseid"), "id"),
    **dict.fromkeys(("patient", "patientid", "patientname", "subject", "subjectid"), "patient"),
    **dict.fromkeys(("labels", "scheme", "labelscheme", "edition"), "labels"),
    "grade": "grade",
    "site": "site",
}


def read_csv_cases(
    path: Path, edition: str | None, source_path: Path
) -> tuple[list[CaseFiles], str | None]:
    """Return the result of `identify_cases` for the CSV at `path`, a copy of `source_path`.

    Relative paths are resolved against the CSV's directory.
    """
    table = read_csv_table(
        path, lambda columns: len({*map(_get_field_name, columns)} & {*MODALITIES}) > 1
    )
    fields = [_get_field_name(column) for column in table.columns] if table else []
    if table is None or not set(MODALITIES) <= set(fields):
        raise InputError(
            f"{path} has no header with the columns t1, t1ce, t2 and flair. Add one, with id, seg "
            "and labels as optional columns, and save the file as CSV UTF-8."
        )
    if duplicate_fields := sorted({field for field in fields if field and fields.count(field) > 1}):
        raise InputError(
            f"{path} has more than one column for {format_list(duplicate_fields)}. Keep one of "
            "each."
        )
    cases: dict[str, CaseFiles] = {}
    explicit_indices = set()
    for line_number, cells in table.rows.items():
        row = {
            field: cell
            for field, cell in zip(fields, cells, strict=False)
            if field and not is_blank(cell)
        }
        try:
            if any(cells[len(fields) :]):
                raise InputError("more cells than columns. Quote any cell that contains a comma.")
            if any("\0" in cell for cell in row.values()):
                raise InputError("the text is not UTF-8. Save the file as CSV UTF-8.")
            case = _build_case(row, path, line_number, edition)
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
        if "patient" in row:
            explicit_indices.add(len(cases))
        key = case.id if "id" in row else f"line {line_number}"
        if cases.setdefault(key, case) is not case:
            raise InputError(f"{path}, line {line_number}: duplicate id {case.id}. Use unique ids.")
    if not cases:
        raise InputError(f"{path} lists no cases. Add a row of paths under its header.")
    return identify_cases(list(cases.values()), path.parent, source_path.parent, explicit_indices)


def _get_field_name(column: str) -> str | None:
    return _FIELDS_BY_COLUMN.get(column.removesuffix("path").removesuffix("file"))


def _build_case(
    row: dict[str, str], csv_path: Path, line_number: int, explicit_edition: str | None
) -> CaseFiles:
    files = {
        role: csv_path.parent / row[role].replace("\\", "/")
        for role in (*MODALITIES, MASK_ROLE)
        if role in row
    }
    scans = {role: path for role, path in files.items() if role != MASK_ROLE}
    if not scans:
        raise InputError("the row has no scan path. Complete or delete it.")
    first_scan = next(iter(scans.values()))
    parsed = ParsedFilename.from_path(first_scan)
    name = normalize_text(
        row.get("id")
        or (parsed and parsed.case_name)
        or get_image_stem(first_scan.name)
        or first_scan.name
    )
    edition = editions.parse_edition(row["labels"]) if "labels" in row else explicit_edition
    edition = editions.resolve_edition(name, None, edition)
    grade = row["grade"].upper() if "grade" in row else None
    inferred_patient = editions.parse_patient_id(name, grade)
    patient, aliases = normalize_text(row.get("patient", inferred_patient)), []
    if "patient" in row and editions.is_brats_case_name(name):
        aliases.append(inferred_patient)
    if "patient" in row and (
        remove_visits(patient) != patient or correct_stored_patient(name, patient) != (patient,)
    ):
        aliases.append(patient)  # See `CaseFiles.patient_names`.
    # Do not reword: this text and "Fill the row in" are hashed into data versions and case keys.
    found_text = f"{format_list(files)} on line {line_number} of {csv_path}"
    return CaseFiles(
        id=name,
        patient=patient,
        aliases=tuple(aliases),
        edition=edition,
        scheme=editions.get_label_scheme(edition).name
        if edition
        else editions.get_default_scheme(()),
        scans=scans,
        mask=files.get(MASK_ROLE),
        grade=grade,
        site=row.get("site") or editions.parse_site(name),
        problems=tuple(find_missing_scans(name, scans, found_text, "Fill the row in")),
    )
