"""Parsing of CSV files exported by spreadsheet programs."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from glioflow.errors import InputError, LimitError

SUFFIXES = (".csv", ".tsv")
MAX_TABLE_BYTES = 32 << 20
_MAX_HEADER_LINE = 50


@dataclass(frozen=True)
class CsvTable:
    columns: list[str]
    """The header's cells, after `normalize_name`."""
    rows: dict[int, list[str]]
    """The stripped cells of each non-empty row by line number, padded to the column count."""


def read_csv_table(
    path: Path, is_header: Callable[[list[str]], bool], errors: str = "strict"
) -> CsvTable | None:
    """Return the table below the first line that satisfies `is_header`, or None if none does.

    `errors` is the UTF-8 decoder's error handler. The delimiter is detected here because
    `csv.Sniffer` cannot skip title lines.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise LimitError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB for a table.")
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            lines = file.readlines()
        for line_index, line in enumerate(lines[:_MAX_HEADER_LINE]):
            for delimiter in ",;\t|":
                cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
                if is_header(columns := list(map(normalize_name, cells))):
                    return CsvTable(columns, _parse_rows(lines, line_index + 1, delimiter, columns))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a well-formed CSV ({error}). Save it again.") from error
    return None


def _parse_rows(
    lines: list[str], start: int, delimiter: str, columns: list[str]
) -> dict[int, list[str]]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        cells = [cell.strip() for cell in row] + [""] * (len(columns) - len(row))
        # Concatenated tables repeat the header row.
        if any(cells) and list(map(normalize_name, cells)) != columns:
            rows[start + reader.line_num] = cells
    return rows


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with only ASCII letters and digits."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_blank(cell: str) -> bool:
    return cell.lower() in ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")
