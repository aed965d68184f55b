import openpyxl

from fewslide.files import OutputFolder
from fewslide.spreadsheets import misread_names

MISREAD = ["007", "1-11", "12E3", "MAR1", "2 Sep", "1.10", "21/345", "123456789012345678", "TRUE", "=1+1"]


def test_only_names_that_a_spreadsheet_changes_call_for_a_workbook():
    names = [*MISREAD, "7", "0", "P007", "007a1", "TCGA-01-0001", "1.svs", "North", "", 0.5]
    assert misread_names([{"case": name, "fewslide": "0.3.0"} for name in names]) == MISREAD


def test_a_workbook_holds_no_formula_and_a_users_own_is_left_alone(tmp_path):
    (tmp_path / "b.xlsx").write_text("mine")
    with OutputFolder(tmp_path) as folder:
        folder.write_table("a.csv", [{"=case": name} for name in [*MISREAD, "bell\a"]])
        folder.write_table("b.csv", [{"case": "P1"}])
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows]
    assert [cell.value for cell in cells[1:-1]] == MISREAD and {cell.data_type for cell in cells} == {"s"}
    assert (tmp_path / "b.xlsx").read_text() == "mine"
