"""BraTS name mapping tables: each patient's grade, site and names in other editions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.editions import parse_patient_id
from glioflow.data.discovery.tables.csv_table import MAX_TABLE_BYTES, is_blank, read_csv_table
from glioflow.errors import InputError

_MAPPING_FILENAMES = ("name_mapping.csv", "brats21-17_mapping.csv")
_NAME_COLUMN_PATTERN = re.compile(r"brats20\d\d(subjectid)?")

_NAME_2013_PATTERN = re.compile(r"(brats_2013_pat\d+_\d+)_([HL]GG)", re.I)


@dataclass(frozen=True)
class _MappingRow:
    names: list[str]
    grade: str | None
    site: str | None


def apply_name_mappings(cases: list[CaseFiles], table_paths: Iterable[Path]) -> list[CaseFiles]:
    """Return `cases` with aliases, grade and site from `table_paths`. Ignore unrelated CSVs."""
    rows_by_name: dict[str, list[_MappingRow]] = defaultdict(list)
    for row in (row for path in table_paths for row in _read_mapping_rows(path)):
        for name in {name.casefold() for name in row.names}:
            rows_by_name[name].append(row)
    return [_add_mapped_metadata(case, rows_by_name) for case in cases] if rows_by_name else cases


def _add_mapped_metadata(case: CaseFiles, rows_by_name: dict[str, list[_MappingRow]]) -> CaseFiles:
    # Follow aliases once: one table can give the name under which another lists the grade.
    direct_rows = rows_by_name.get(case.patient.casefold(), [])
    names = {name.casefold() for row in direct_rows for name in row.names}
    rows = [*direct_rows, *(row for name in sorted(names) for row in rows_by_name[name])]
    return case.model_copy(
        update={
            "aliases": tuple(sorted({name for row in rows for name in row.names} - {case.patient})),
            "grade": case.grade or next((row.grade for row in rows if row.grade), None),
            "site": next((row.site for row in rows if row.site), case.site),
        }
    )


def _read_mapping_rows(path: Path) -> Iterator[_MappingRow]:
    if not path.is_file() or path.stat().st_size > MAX_TABLE_BYTES:
        return
    # Unrelated CSVs can have any encoding, and the names read here are ASCII.
    table = read_csv_table(
        path,
        lambda columns: len(list(filter(_NAME_COLUMN_PATTERN.fullmatch, columns))) > 1,
        errors="replace",
    )
    if table is None:
        if path.name.lower() in _MAPPING_FILENAMES:
            raise InputError(
                f"{path} lacks the BraTS subject ID columns. Download it again, save it as CSV "
                "UTF-8, or remove it."
            )
        return
    for cells in table.rows.values():
        row = {
            column: cell
            for column, cell in zip(table.columns, cells, strict=False)
            if not is_blank(cell)
        }
        names = [
            cell
            for column, cell in row.items()
            if _NAME_COLUMN_PATTERN.fullmatch(column) and re.match("brats", cell, re.I)
        ]
        # TCGA and UPENN-GBM IDs link a patient's time points. Other IDs are placeholders.
        names += [cell for cell in row.values() if re.match(r"(tcga|upenn-gbm)-\w*\d", cell, re.I)]
        patients = [parse_patient_id(name) for name in names]
        patients += [
            parse_patient_id(match[1], match[2])
            for cell in cells
            if (match := _NAME_2013_PATTERN.fullmatch(cell))
        ]
        site = next((cell for column, cell in row.items() if column.startswith("siteno")), None)
        grade = row.get("grade", "").upper() or None
        yield _MappingRow(patients, grade, site and f"site {site.removesuffix('.0')}")
