"""The slide table as an Excel workbook."""

import datetime
import re
import zipfile

import openpyxl
import pytest
from helpers import noise, write_study
from PIL import Image

from fewslide import InputError
from fewslide.loading.study import load_study

HEADER = ["slide", "case", "site", "mpp", "split"]
ROWS = [["a.png", "P1", "North", 0.25, "train"], ["b.png", "P2", "North", 0.5, "test"]]
EXPECTED = [tuple(row) for row in ROWS]


@pytest.fixture
def book(tmp_path):
    for seed, name in enumerate("ab"):
        Image.fromarray(noise((40, 40), seed)).save(tmp_path / f"{name}.png")
    write_study(tmp_path, "")
    book = openpyxl.Workbook()
    for row in (HEADER, *ROWS):
        book.active.append(row)
    return book


def read(folder, book=None, name="slides.xlsx"):
    if book:
        book.save(folder / name)
    rows = load_study(folder, {"slides": name}).rows
    return [(row.name, row.case, row.site, row.slide.mpp, row.split) for row in rows]


def test_titles_side_notes_and_other_sheets_are_passed_over(tmp_path, book):
    sheet = book.active
    sheet.insert_rows(1, 3)
    sheet.insert_cols(1)
    sheet["B1"], sheet["B2"], sheet["J5"] = "Slides", datetime.date(2024, 5, 1), "ask again"
    sheet.merge_cells("B1:F1")
    sheet["E5"].number_format = "0.0"
    book.create_sheet("Legend", 0).append(["slide", "The file of the scan"])
    book.copy_worksheet(sheet).sheet_state = "hidden"
    assert read(tmp_path, book) == EXPECTED


def test_two_sheets_of_slides_are_refused(tmp_path, book):
    book.copy_worksheet(book.active).title = "Old"
    with pytest.raises(InputError, match="sheets 'Sheet', 'Old' each have"):
        read(tmp_path, book)


@pytest.mark.parametrize(
    ("value", "number_format", "case"),
    [
        (7, "General", "7"),
        (7.0, "0.00", "7"),
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, '"P"00', "P07"),
        (21045, r"000\-000", "021-045"),
        (123456789012, "0.00E+00", "123456789012"),
        (1234, "#,##0", "1234"),
        (1.5, "General", "1.5"),
    ],
)
def test_a_number_is_the_case_that_it_shows(tmp_path, book, value, number_format, case):
    book.active["B2"], book.active["B2"].number_format = value, number_format
    assert read(tmp_path, book)[0][1] == case


def test_a_case_that_is_merged_down_holds_for_each_row(tmp_path, book):
    book.active.merge_cells("B2:B3")
    with pytest.raises(InputError, match="row 3: case P1 is in the test split"):
        read(tmp_path, book)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (datetime.date(2024, 1, 11), r"row 2: cell B2 is a date or time \(2024-01-11\)"),
        ("=A2", "B2 is a formula whose result is not stored"),
        ("#REF!", "the error of a spreadsheet's formula"),
        (12345678901234567890, "has rounded"),
    ],
)
def test_a_lost_value_is_named(tmp_path, book, value, message):
    book.active["B2"] = value
    with pytest.raises(InputError, match=message):
        read(tmp_path, book)


@pytest.mark.parametrize(("result", "case"), [("P1", "P1"), ("", "a.png")])
def test_a_formula_gives_its_stored_result(tmp_path, book, result, case):
    book.active["B2"] = "=Z1"
    book.save(tmp_path / "bare.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "bare.xlsx") as bare,
        zipfile.ZipFile(tmp_path / "slides.xlsx", "w") as new,
    ):
        stored = f'<c r="B2" t="str"><f>Z1</f><v>{result}</v></c>'.encode()
        for name in bare.namelist():
            new.writestr(name, re.sub(rb'<c r="B2".*?</c>', stored, bare.read(name)))
    assert read(tmp_path)[0][1] == case


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.xls", "Save it as .xlsx or as CSV"), ("t.ods", "type .ods"), ("t.xlsx", "not an Excel workbook")],
)
def test_other_spreadsheets_get_the_way_out(tmp_path, book, name, message):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(InputError, match=message):
        read(tmp_path, name=name)


def test_hidden_rows_of_slides_are_refused(tmp_path, book):
    book.active.insert_rows(1)
    book.active.row_dimensions[1].hidden = book.active.row_dimensions[9].hidden = True
    assert read(tmp_path, book) == EXPECTED
    book.active.row_dimensions[4].hidden = True
    with pytest.raises(InputError, match=r"hidden or filtered rows \(4\)"):
        read(tmp_path, book)
