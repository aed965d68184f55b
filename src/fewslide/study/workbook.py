"""Reading an Excel workbook as the text that its cells show."""

import datetime
import re
import warnings
from pathlib import Path
from typing import Any

from fewslide.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|\[[^]]*]|[_*].|.')


class FaultyCell(str):
    """Stands for a cell whose value is lost. The text gives the cause and the way out."""


class HiddenRow(list[str]):
    """The cells of a row that is hidden, by hand or by a filter."""


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet, by the sheet's name."""
    import openpyxl  # It is slow to import, and most tables are CSV.

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # Of features that it skips.
            formulas = openpyxl.load_workbook(file)
            values = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = (sheet for sheet in formulas.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: _rows(values[sheet.title], sheet) for sheet in visible}
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror or error}).") from error
    except Exception as error:  # The zip, XML and workbook layers each have error types of their own.
        raise InputError(
            f"the file is not an Excel workbook, or has a password ({error}). Save it again as .xlsx or CSV."
        ) from error


def _rows(values: Any, formulas: Any) -> list[list[str]]:
    values.reset_dimensions()  # Some programs state a wrong size.
    rows = [[_text(cell, formulas) for cell in row] for row in values.iter_rows()]
    for merged in formulas.merged_cells.ranges:  # A case may be merged down the rows of its slides.
        column, spanned = merged.min_col - 1, rows[merged.min_row - 1 : merged.max_row]
        for row in spanned:
            row += [""] * (merged.min_col - len(row))
            row[column] = spanned[0][column]
    hidden = {number for number, row in formulas.row_dimensions.items() if row.hidden or row.height == 0}
    return [HiddenRow(row) if number in hidden else row for number, row in enumerate(rows, 1)]


def _text(cell: Any, formulas: Any) -> str:
    value = cell.value
    if value is None:
        has_no_result = hasattr(cell, "coordinate") and cell.data_type != "str"
        if has_no_result and formulas[cell.coordinate].data_type == "f":
            return FaultyCell(
                f"cell {cell.coordinate} is a formula whose result is not stored. "
                "Open the workbook in Excel or LibreOffice, and save it."
            )
        return ""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return FaultyCell(
            f"cell {cell.coordinate} is a date or time ({str(value).removesuffix(' 00:00:00')}), as Excel "
            "makes of 1-11 or MAR1. Format the column as Text, and type the value again."
        )
    if isinstance(value, bool | str):
        return str(value)
    is_whole = 0 <= value < 1e15 and value == int(value)
    return _formatted(int(value), cell.number_format or "") if is_whole else f"{value:.15g}"


def _formatted(number: int, number_format: str) -> str:
    """Return a whole number as a format such as 000 or "P"00-00 shows it. Other formats are ignored."""
    parts = [part for part in _FORMAT_PART.findall(number_format.split(";")[0]) if part[0] not in "[_*"]
    places = [index for index, part in enumerate(parts) if part in ("0", "#")]
    if not places or {".", ",", "%", "?", "E"} & set(parts):
        return str(number)
    digits = list(str(number).zfill(parts.count("0")))
    shown = [part.strip('"').removeprefix("\\") for part in parts]
    for index in reversed(places[1:]):
        shown[index] = digits.pop() if digits else ""
    shown[places[0]] = "".join(digits)
    return "".join(shown)
