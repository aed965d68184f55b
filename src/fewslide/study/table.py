"""The slide table, as a spreadsheet or a person saves it."""

import csv
import io
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fewslide.errors import InputError, Problems, did_you_mean
from fewslide.files import read_text
from fewslide.progress import track
from fewslide.slides.damage import WatchedSlide
from fewslide.slides.slide import Slide
from fewslide.study.cases import case_key as case_key
from fewslide.study.cases import visible_text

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
    mpp_given: bool = False
    """Whether the table, not the file, gave the slide's resolution."""

    @property
    def is_spare(self) -> bool:
        """Whether a model can be trained without it. Annotated training slides are too few to lose one."""
        return self.split == "test" or not self.annotations


def read_table(path: Path, notes: list[str], problems: Problems) -> list[Row]:
    """The rows that have no fault. The faults of the others are added to `problems`."""
    records = []
    with problems.catching(path):
        records = _records(read_text(path), notes)
    spellings: dict[tuple[str, str], str] = {}
    rows = []
    for number, cells in track(records, "Opening slides", quiet=True):
        place = f"{path.name}, row {number}"
        with problems.catching(place):
            if "" in cells:
                raise InputError("it has more cells than the header. Put quotes round text with a comma.")
            for column in ("case", "site", "scanner"):  # One patient typed in two ways is still one patient.
                if text := cells.get(column):
                    cells[column] = spellings.setdefault((column, case_key(text)), visible_text(text))
            if row := _row(place, cells, path.parent, problems):
                rows.append(row)
    if unnamed := sum("case" not in cells for _, cells in records):
        notes.append(
            f"{unnamed} slides have no case, so each counts as a patient of its own. If any share a patient, "
            "fill in the case column, or scores will be too high."
        )
    return rows


def column_of(heading: str) -> str:
    word = re.sub(r"[\s_-]", "", heading.casefold())
    return word if word in COLUMNS else _SYNONYMS.get(word, word)


def _records(text: str, notes: list[str]) -> list[tuple[int, dict[str, str]]]:
    """Each row's number and filled cells. The header is the first line with a `slide` column."""
    try:
        readings = [
            list(csv.reader(io.StringIO(text.replace("\0", "")), delimiter=d, skipinitialspace=True))
            for d in ",;\t|"
        ]
    except csv.Error as error:
        raise InputError(f"the file is not a CSV table ({error}).") from error
    for lines in readings:
        start = next((i for i, line in enumerate(lines) if "slide" in map(column_of, line)), None)
        if start is not None:
            break
    else:
        raise InputError("no line is a header with a 'slide' column. Save the table as CSV with that header.")
    header = _header(lines[start], notes)
    records = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if any(_swallows_rows(cell, len(header)) for cell in line):
            raise InputError(
                f"row {number} opens a quote that takes in the rows after it. Close or remove it."
            )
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


def _swallows_rows(cell: str, columns: int) -> bool:
    return any(len(re.split(r"[,;\t|]", line)) >= max(columns, 3) for line in cell.splitlines()[1:])


def _header(line: list[str], notes: list[str]) -> list[str]:
    header = [column_of(heading) for heading in line]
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
    forms = [typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD"))]
    spellings = [folder / os.path.expanduser(form) for form in forms]  # noqa: PTH111 Path's raises on "~$a".
    return next((path for path in spellings if os.path.exists(path)), spellings[0])  # noqa: PTH110


def _file(folder: Path, text: str) -> Path:
    path = resolve(folder, text)
    if os.path.isfile(path):  # noqa: PTH113 Path's raises on a name that is too long.
        return path
    if PureWindowsPath(text).drive and not Path(text).is_absolute():
        raise InputError(f"{text} is a path on a Windows computer. Give it relative to the table's folder.")
    beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    same = [name for name in beside if path.name.casefold() in (name.casefold(), Path(name).stem.casefold())]
    raise InputError(f"there is no file {path}.{did_you_mean(path.name, same, 0)}")


def _row(place: str, cells: dict[str, str], folder: Path, problems: Problems) -> Row | None:
    """None if the row has faults, all of which are added to `problems`."""
    if "slide" not in cells:
        raise InputError("the slide cell is empty. Fill it in, or remove the row.")
    before = len(problems.found)
    split = cells.get("split", "train").casefold()
    if split not in ("train", "test"):
        way_out = "must be train or test. Validation is drawn from train."
        problems.add(place, f"the split is {cells['split']!r}, but {way_out}")
    corrected = cells.get("corrected", "").casefold()
    if corrected not in _YES | _NO:
        problems.add(place, f"corrected is {cells['corrected']!r}, but must be yes or no.")
    annotations = None
    try:
        annotations = _file(folder, cells["annotations"]) if "annotations" in cells else None
    except InputError as error:
        problems.add(place, f"{error} Leave the cell empty for an unannotated slide.")
    try:
        mpp = float(cells["mpp"].replace(",", ".")) if "mpp" in cells else None
    except ValueError as error:
        raise InputError(f"the mpp {cells['mpp']!r} is not a number. Give µm/px, such as 0.25.") from error
    path = _file(folder, cells["slide"])
    try:
        slide = WatchedSlide.open(path, mpp)
    except InputError as error:
        spare = split == "test" or "annotations" not in cells
        problems.add(place, error, damage=spare and opened_anyhow(path) is None)
        return None
    if len(problems.found) > before:
        return None
    name = cells["slide"].replace("\\", "/")
    return Row(
        place=place,
        name=name,
        slide=slide,
        annotations=annotations,
        case=cells.get("case", name),
        site=cells.get("site", UNKNOWN),
        scanner=cells.get("scanner", UNKNOWN),
        split=split,
        corrected=corrected in _YES,
        mpp_given=mpp is not None,
    )


def opened_anyhow(path: Path) -> Slide | None:
    """The slide at a resolution of 1, whatever it states, or None if the file cannot be opened."""
    try:
        return Slide.open(path, 1.0)
    except InputError:
        return None
