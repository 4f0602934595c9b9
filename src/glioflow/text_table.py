"""Plain-text tables for the terminal and for summary files."""

from collections.abc import Collection, Sequence

from glioflow.terminal import escape_line


def format_table(
    rows: Sequence[Sequence[str]], right_aligned: Collection[int] = (), column_gap: int = 2
) -> str:
    """Pad each column to its widest cell. `right_aligned` holds column indices."""
    rows = [list(map(escape_line, row)) for row in rows]
    formats = [
        f"{'>' if index in right_aligned else '<'}{max(map(len, column))}"
        for index, column in enumerate(zip(*rows, strict=True))
    ]
    lines = ((" " * column_gap).join(map(format, row, formats, strict=True)) for row in rows)
    return "\n".join(map(str.rstrip, lines))
