"""The slide table, as a spreadsheet or a person saves it."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from fewslide.errors import InputError, Problems, did_you_mean, located
from fewslide.files import read_text
from fewslide.slides.slide import Slide

COLUMNS = ("slide", "annotations", "case", "site", "scanner", "mpp", "split", "corrected")
UNKNOWN = "unknown"
_SYNONYMS = {
    **dict.fromkeys(("slides", "slidepath"), "slide"),
    **dict.fromkeys(("annotation",), "annotations"),
    **dict.fromkeys(("caseid", "patient", "patientid"), "case"),
}
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_YES, _NO = {"yes", "y", "true", "1"}, {"", "no", "n", "false", "0"}


@dataclass(frozen=True)
class Row:
    place: str
    """The table and the row's number, for messages."""
    name: str
    """The slide's path as the table gives it."""
    slide: Slide
    annotations: Path | None
    case: str
    site: str
    scanner: str
    split: str
    corrected: bool


def read_table(path: Path, notes: list[str]) -> list[Row]:
    with located(path):
        records = _records(read_text(path), notes)
    problems = Problems()
    spellings: dict[tuple[str, str], str] = {}
    rows = []
    for number, cells in records:
        place = f"{path.name}, row {number}"
        with problems.catching(place):
            if "" in cells:
                raise InputError("it has more cells than the header. Put quotes round text with a comma.")
            for column in ("case", "site", "scanner"):  # One patient typed in two ways is still one patient.
                if text := cells.get(column):
                    text = " ".join(unicodedata.normalize("NFKC", text).split())
                    cells[column] = spellings.setdefault((column, text.casefold()), text)
            rows.append(_row(place, cells, path.parent))
    problems.raise_any()
    if unnamed := sum("case" not in cells for _, cells in records):
        notes.append(
            f"{unnamed} slides have no case, so each counts as a patient of its own. If any share a patient, "
            "fill in the case column, or scores will be too high."
        )
    return rows


def _column(heading: str) -> str:
    word = re.sub(r"[\s_-]", "", heading.casefold())
    return word if word in COLUMNS else _SYNONYMS.get(word, word)


def _records(text: str, notes: list[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row's number and filled cells. The header is the first line with a `slide` column."""
    try:
        readings = [list(csv.reader(io.StringIO(text), delimiter=d, skipinitialspace=True)) for d in ",;\t|"]
    except csv.Error as error:
        raise InputError(f"the file is not a CSV table ({error}).") from error
    for lines in readings:
        start = next((i for i, line in enumerate(lines) if "slide" in map(_column, line)), None)
        if start is not None:
            break
    else:
        raise InputError("no line is a header with a 'slide' column. Save the table as CSV with that header.")
    header = _header(lines[start], notes)
    records = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = dict(zip(header, (cell.strip() for cell in line), strict=False))
        cells = {
            key: cell for key, cell in cells.items() if key in COLUMNS and cell.casefold() not in _NOTHING
        }
        if any(cell.strip() for cell in line[len(header) :]):
            cells[""] = ""
        if cells and line != lines[start]:
            records.append((number, cells))
    if not records:
        raise InputError("the table lists no slides.")
    return records


def _header(line: list[str], notes: list[str]) -> list[str]:
    header = [_column(heading) for heading in line]
    for heading, column in zip(line, header, strict=True):
        if column in COLUMNS and header.count(column) > 1:
            raise InputError(f"two columns both give the {column}. Rename or remove one.")
        if column and column not in COLUMNS:
            absent = [name for name in COLUMNS if name not in header]
            if hint := did_you_mean(column, absent, cutoff=0.8):
                raise InputError(f"the column {heading!r} is not known.{hint} If not, rename it.")
            notes.append(f"The slide table's column {heading!r} is not used.")
    return header


def resolve(folder: Path, text: str) -> Path:
    """A path as typed on any system, relative to the folder of the file that names it."""
    typed = text.replace("\\", "/")
    spellings = [folder / Path(unicodedata.normalize(form, typed)).expanduser() for form in ("NFC", "NFD")]
    return next((path for path in spellings if path.exists()), spellings[0])


def _row(place: str, cells: dict[str, str], folder: Path) -> Row:
    if "slide" not in cells:
        raise InputError("the slide cell is empty. Fill it in, or remove the row.")
    split = cells.get("split", "train").casefold()
    if split not in ("train", "test"):
        raise InputError(
            f"the split is {cells['split']!r}, but must be train or test. Validation is drawn from train."
        )
    corrected = cells.get("corrected", "").casefold()
    if corrected not in _YES | _NO:
        raise InputError(f"corrected is {cells['corrected']!r}, but must be yes or no.")
    try:
        mpp = float(cells["mpp"].replace(",", ".")) if "mpp" in cells else None
    except ValueError as error:
        raise InputError(f"the mpp {cells['mpp']!r} is not a number. Give µm/px, such as 0.25.") from error
    annotations = resolve(folder, cells["annotations"]) if "annotations" in cells else None
    if annotations and not annotations.is_file():
        raise InputError(f"there is no file {annotations}. Leave the cell empty for an unannotated slide.")
    name = cells["slide"].replace("\\", "/")
    return Row(
        place=place,
        name=name,
        slide=Slide.open(resolve(folder, name), mpp),
        annotations=annotations,
        case=cells.get("case", name),
        site=cells.get("site", UNKNOWN),
        scanner=cells.get("scanner", UNKNOWN),
        split=split,
        corrected=corrected in _YES,
    )
