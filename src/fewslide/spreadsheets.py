"""Workbooks for the tables whose names a spreadsheet would change, if it opened them as CSV.

No spelling of 007 in a CSV file gives that text both to a spreadsheet and to a program. So the CSV has
plain names, and a workbook, whose cells have types, stands beside it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Table = Sequence[Mapping[str, Any]]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MAX_WORKBOOK_ROWS = 20_000
"""A longer table gets no workbook, which would take far longer to write than its CSV."""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(
    rf"(?!(?:0|[1-9]\d{{0,10}})$)[.,(]?\d[\d\s.,:/%)+-]*(?:e[+-]?\d+|[ap]m?)?"
    rf"|{_MONTH}[\s./-]*\d+|\d+[\s./-]*{_MONTH}[\s./\d-]*|true|false",
    re.IGNORECASE,
)
"""Text that is taken for a number, a date, a time or a truth value. A short whole number looks the same."""


def columns_of(rows: Table) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def misread_names(rows: Table) -> list[str]:
    """Return the texts that a spreadsheet would not show as they are, if it opened the rows as CSV."""
    texts = dict.fromkeys(
        value
        for row in rows
        for column, value in row.items()
        if isinstance(value, str) and column != "fewslide"
    )
    return [text for text in texts if text.startswith(FORMULA_STARTS) or _CONVERTED.fullmatch(text)]


def write_workbook(path: Path, tables: Mapping[str, Table]) -> None:
    """Write a sheet for each table, with all text as text, which is never a number or a formula."""
    import openpyxl  # It is slow to import, and most tables need no workbook.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(sheet: Any, value: Any) -> Any:
        if value == "" or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        text.data_type, text.number_format = "s", "@"
        return text

    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in tables.items():
        sheet, columns = workbook.create_sheet(title), columns_of(rows)
        sheet.freeze_panes = "B2"
        for values in (columns, *(map(row.get, columns) for row in rows)):
            sheet.append([cell(sheet, value) for value in values])
    workbook.save(path)
