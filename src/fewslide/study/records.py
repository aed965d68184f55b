"""Finding the header and the filled cells of a slide table, in CSV or in a workbook."""

import csv
import io
import re
from pathlib import Path

from fewslide.errors import InputError, did_you_mean
from fewslide.files import read_text
from fewslide.study.cases import visible_text
from fewslide.study.workbook import WORKBOOK_SUFFIXES, FaultyCell, HiddenRow, read_workbook

COLUMNS = (
    "slide",
    "annotations",
    "regions",
    "case",
    "site",
    "scanner",
    "mpp",
    "split",
    "corrected",
    "complete",
)
_SYNONYMS = {
    **dict.fromkeys(("slides", "slidepath"), "slide"),
    **dict.fromkeys(("annotation",), "annotations"),
    **dict.fromkeys(("caseid", "patient", "patientid"), "case"),
}
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-", "\u2013", "\u2014"}
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".fods", ".numbers", ".gsheet")
_FORMULA_ERROR = re.compile(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|CALC!|##+)")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)

Lines = list[list[str]]
Record = tuple[int, dict[str, str]]
"""A row's number, and its filled cells by column."""


def column_of(heading: str) -> str:
    """Return the column that a heading names, however it is typed."""
    word = re.sub(r"[\s_-]", "", visible_text(heading).casefold())
    return word if word in COLUMNS else _SYNONYMS.get(word, word)


def read_records(path: Path, notes: list[str]) -> list[Record]:
    """Return the rows under the header. A cell that cannot be used is a `FaultyCell`."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_SPREADSHEETS:
        raise InputError(
            f"tables of type {suffix} are not read. Save it as .xlsx or as CSV UTF-8, and give that file "
            "as slides in the study."
        )
    lines = _sheet_lines(path, notes) if suffix in WORKBOOK_SUFFIXES else _csv_lines(read_text(path))
    known, start = _find_header(lines)
    if not known:
        raise InputError("no line is a header with a 'slide' column. Give the table that header.")
    header = _header(lines[start], notes)
    records = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = {
            column: _checked(column, cell)
            for column, cell in zip(header, line, strict=False)
            if column in COLUMNS and visible_text(cell).casefold() not in _NOTHING
        }
        if suffix not in WORKBOOK_SUFFIXES:
            if any(_spans_rows(cell, len(header)) for cell in line):
                raise InputError(
                    f"row {number} opens a quote that takes in the rows after it. Close or remove it."
                )
            if any(cell.strip() for cell in line[len(header) :]):
                cells[""] = FaultyCell(
                    "it has more cells than the header. Put quotes round text with a comma."
                )
        if any(column_of(cell) != column for column, cell in cells.items()):  # Not the header again.
            records.append((number, cells))
    if not records:
        raise InputError("the table lists no slides.")
    if hidden := [str(number) for number, _ in records if isinstance(lines[number - 1], HiddenRow)]:
        numbers = ", ".join(hidden[:10]) + ", ..." * (len(hidden) > 10)
        raise InputError(
            f"it has hidden or filtered rows ({numbers}), which may or may not belong to the study. "
            "Show them, or delete them."
        )
    return records


def _csv_lines(text: str) -> Lines:
    """Split the text at the delimiter that gives the best header."""
    try:
        readings = [
            list(csv.reader(io.StringIO(text.replace("\0", "")), delimiter=d, skipinitialspace=True))
            for d in ",;\t|"
        ]
    except csv.Error as error:
        raise InputError(f"the file is not a CSV table ({error}).") from error
    return max(readings, key=lambda lines: _find_header(lines)[0])


def _sheet_lines(path: Path, notes: list[str]) -> Lines:
    """Return the rows of the one sheet that is a slide table."""
    sheets = read_workbook(path)
    known = {name: _find_header(lines)[0] for name, lines in sheets.items()}
    # A sheet that explains the columns has the word "slide" too, but no other column beside it.
    tables = [name for name in sheets if known[name] > 1] or [name for name in sheets if known[name]]
    if len(tables) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, tables))} each have a 'slide' column. "
            "Put all slides on one sheet, and hide or remove the others."
        )
    if tables and len(sheets) > 1:
        notes.append(f"Of the sheets of {path.name}, only {tables[0]!r} is read.")
    return sheets[tables[0]] if tables else []


def _find_header(lines: Lines) -> tuple[int, int]:
    """Return the header's count of known columns and its index. A title such as "Slides" is passed over."""
    found = 0, 0
    for index, line in enumerate(lines):
        columns = {column_of(cell) for cell in line if 0 < len(cell) < 40} & set(COLUMNS)
        if "slide" in columns and len(columns) > 1:
            return len(columns), index
        if "slide" in columns and not found[0]:
            found = 1, index
    return found


def _spans_rows(cell: str, columns: int) -> bool:
    return any(len(re.split(r"[,;\t|]", line)) >= max(columns, 3) for line in cell.splitlines()[1:])


def _header(line: list[str], notes: list[str]) -> list[str]:
    header = [column_of(heading) for heading in line]
    for heading, column in zip(line, header, strict=True):
        if column in COLUMNS and header.count(column) > 1:
            raise InputError(f"two columns both give the {column}. Rename or remove one.")
        if column and column not in COLUMNS and not isinstance(heading, FaultyCell):
            absent = [name for name in COLUMNS if name not in header]
            # A column "region" more often says where a patient lives, or which part was sampled.
            if column != "region" and (hint := did_you_mean(column, absent, cutoff=0.8)):
                raise InputError(f"the column {heading!r} is not known.{hint} If not, rename it.")
            notes.append(f"The slide table's column {heading!r} is not used.")
    return header


def _checked(column: str, cell: str) -> str:
    """Return the cell's text, or a `FaultyCell` if a spreadsheet has destroyed it."""
    if isinstance(cell, FaultyCell):
        return cell
    text = cell.strip()
    if _FORMULA_ERROR.fullmatch(text):
        return FaultyCell(f"the {column} is {text}, the error of a spreadsheet's formula. Mend that cell.")
    if column == "case" and _ROUNDED.fullmatch(text):
        return FaultyCell(
            f"the case {text} is a long number that a spreadsheet has rounded, so patients cannot be told "
            "apart. Format the column as Text, and enter the numbers again."
        )
    return text
