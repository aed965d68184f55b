"""The rows of the slide table: each slide with its annotations, case, site and split."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fewslide.annotations.class_masks import CLASS_PLACEHOLDER, class_masks
from fewslide.errors import InputError, Problems, agreeing, did_you_mean, located
from fewslide.progress import track
from fewslide.slides.damage import WatchedSlide
from fewslide.slides.finding import why_unreadable
from fewslide.slides.slide import Slide
from fewslide.study.cases import barcode_in, case_key, visible_text
from fewslide.study.records import Record, read_records
from fewslide.study.workbook import FaultyCell

UNKNOWN = "unknown"
_YES, _NO = {"yes", "y", "true", "1", "1.0"}, {"", "no", "n", "false", "0", "0.0"}


@dataclass(frozen=True)
class FaultyRow:
    """A row whose slide cannot be used, with what names it in a table of results."""

    place: str
    name: str
    path: Path | None
    case: str
    site: str
    reason: str


@dataclass(frozen=True)
class Row:
    place: str
    """The table and the row's number, for messages."""
    name: str
    """The slide's path as the table gives it."""
    slide: Slide
    annotations: Path | None
    """A file, or a path with `{class}` in it that stands for a mask of each class."""
    case: str
    site: str
    scanner: str
    split: str
    corrected: bool
    mpp_given: bool = False
    """Whether the table, not the file, gave the slide's resolution."""
    complete: bool | None = None
    """Whether everything on the slide is marked, if the row says so. It overrides the study's setting."""
    regions: Path | None = None
    """A file of outlines that say where to measure. `annotations.outlines` reads it."""

    def failed(self, reason: str) -> FaultyRow:
        return FaultyRow(self.place, self.name, self.slide.path, self.case, self.site, reason)

    @property
    def is_spare(self) -> bool:
        """Whether the table lets training go on without this slide. `Cohort` also asks if it has marks."""
        return self.split == "test" or not self.annotations


def read_table(path: Path, notes: list[str], problems: Problems) -> list[Row]:
    """Return the rows that have no fault. The faults of the others are added to `problems`."""
    records = []
    with problems.catching(path):
        records = read_records(path, notes)
    _unify_names(records)
    files = _Files(path.parent)
    rows = []
    for number, cells in track(records, "Opening slides", quiet=True):
        place = f"{path.name}, row {number}"
        with problems.catching(place):
            if row := _row(place, cells, files, problems):
                rows.append(row)
    if unnamed := sum("case" not in cells for _, cells in records):
        notes.append(
            f"{_without_case(unnamed)} If any slides share a patient, "
            "fill in the case column, or scores will be too high."
        )
    return rows


def read_every_row(path: Path, columns: Collection[str], notes: list[str]) -> list[Row | FaultyRow]:
    """Return all rows, the faulty ones too. Columns other than `columns` count as empty."""
    with located(path):
        records = read_records(path, notes)
    _unify_names(records)
    files = _Files(path.parent)
    rows: list[Row | FaultyRow] = []
    for number, every_cell in track(records, "Opening slides", quiet=True):
        cells = {column: cell for column, cell in every_cell.items() if column in columns or not column}
        place, problems, row = f"{path.name}, row {number}", Problems(), None
        with problems.catching(place):
            row = _row(place, cells, files, problems)
        rows.append(row or _faulty_row(place, cells, path.parent, problems))
    if unnamed := sum("case" not in cells for _, cells in records):
        notes.append(_without_case(unnamed))
    return rows


def _without_case(count: int) -> str:
    slides = agreeing(count, "slide has no case, so it", "slides have no case, so each")
    return f"{slides} counts as a patient of its own."


def _faulty_row(place: str, cells: dict[str, str], folder: Path, problems: Problems) -> FaultyRow:
    sound = {column: cell for column, cell in cells.items() if not isinstance(cell, FaultyCell)}
    name = sound.get("slide", place).replace("\\", "/")
    path = resolve(folder, name) if "slide" in sound else None
    reason = " ".join(fault.removeprefix(f"{place}: ") for fault in problems.found + problems.damaged)
    return FaultyRow(place, name, path, sound.get("case", name), sound.get("site", UNKNOWN), reason)


def _unify_names(records: list[Record]) -> None:
    """Give each case, site and scanner its first spelling. A TCGA barcode stands in for a missing case."""
    spellings = {("site", UNKNOWN): UNKNOWN, ("scanner", UNKNOWN): UNKNOWN}
    case_of_barcode: dict[str, str] = {}
    caseless = []
    for _, cells in records:
        for column in ("case", "site", "scanner"):
            if (text := cells.get(column)) and not isinstance(text, FaultyCell):
                cells[column] = spellings.setdefault((column, case_key(text)), visible_text(text))
        if barcode := barcode_in(cells.get("slide", "")):
            if "case" in cells:
                case_of_barcode.setdefault(barcode, cells["case"])
            else:
                caseless.append((cells, barcode))
    for cells, barcode in caseless:
        cells["case"] = case_of_barcode.get(barcode) or spellings.get(("case", case_key(barcode)), barcode)


def resolve(folder: Path, text: str) -> Path:
    """Return a path that was typed on any system, relative to the folder of the file that names it."""
    spellings = _spellings(folder, text)
    return next(filter(os.path.exists, spellings), spellings[0])


def _spellings(folder: Path, text: str) -> list[Path]:
    typed = text.replace("\\", "/")
    forms = dict.fromkeys([typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD"))])
    return [folder / os.path.expanduser(form) for form in forms]  # noqa: PTH111 Path's raises on "~$a".


class _Files:
    """Finds the files that a table names. A folder is listed once, however many of its files are missing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def annotations(self, text: str) -> Path:
        """Like `find`, but the path may stand for a mask of each class."""
        if CLASS_PLACEHOLDER not in text:
            return self.find(text)
        spellings = _spellings(self._folder, text)
        if path := next(filter(class_masks, spellings), None):
            return path
        raise InputError(f"no file matches {spellings[0]}, with a class's name for {CLASS_PLACEHOLDER}.")

    def find(self, text: str) -> Path:
        path = resolve(self._folder, text)
        if os.path.lexists(path) and (cause := why_unreadable(path)):
            raise InputError(f"{text} cannot be used: {cause}.")
        if os.path.isfile(path):  # noqa: PTH113 Path's raises on a name that is too long.
            return path
        if PureWindowsPath(text).drive and not Path(text).is_absolute():
            raise InputError(
                f"{text} is a path on a Windows computer. Give it relative to the table's folder."
            )
        raise InputError(f"there is no file {path}.{did_you_mean(path.name, self._namesakes(path), 0)}")

    def _namesakes(self, path: Path) -> list[str]:
        """Return the names beside `path` that differ from it only in capitals or by a suffix."""
        if path.parent not in self._listings:
            listing = self._listings[path.parent] = defaultdict(list)
            with suppress(OSError):
                for file in path.parent.iterdir():
                    for name in {file.name.casefold(), file.stem.casefold()}:
                        listing[name].append(file.name)
        return self._listings[path.parent].get(path.name.casefold(), [])


def _row(place: str, cells: dict[str, str], files: _Files, problems: Problems) -> Row | None:
    """Return the row, or None if it has faults, all of which are added to `problems`."""
    if faulty := [cell for cell in cells.values() if isinstance(cell, FaultyCell)]:
        raise InputError(" ".join(faulty))
    if "slide" not in cells:
        raise InputError("the slide cell is empty. Fill it in, or remove the row.")
    before = len(problems.found)
    split = visible_text(cells.get("split", "train")).casefold()
    if split not in ("train", "test"):
        way_out = "must be train or test. Validation is drawn from train."
        problems.add(place, f"the split is {cells['split']!r}, but {way_out}")
    answers = {column: visible_text(cells.get(column, "")).casefold() for column in ("corrected", "complete")}
    for column, answer in answers.items():
        if answer not in _YES | _NO:
            problems.add(place, f"{column} is {cells[column]!r}, but must be yes or no.")
    annotations = regions = None
    try:
        annotations = files.annotations(cells["annotations"]) if "annotations" in cells else None
    except InputError as error:
        problems.add(place, f"{error} Leave the cell empty for an unannotated slide.")
    try:
        regions = files.find(cells["regions"]) if "regions" in cells else None
    except InputError as error:
        problems.add(place, f"{error} Leave the cell empty for a slide without regions.")
    try:
        mpp = float(cells["mpp"].replace(",", ".")) if "mpp" in cells else None
    except ValueError as error:
        raise InputError(f"the mpp {cells['mpp']!r} is not a number. Give µm/px, such as 0.25.") from error
    path = files.find(cells["slide"])
    try:
        slide = WatchedSlide.open(path, mpp)
    except InputError as error:
        spare = split == "test" or "annotations" not in cells
        problems.add(place, error, damage=spare and try_open(path) is None)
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
        corrected=answers["corrected"] in _YES,
        mpp_given=mpp is not None,
        complete=answers["complete"] in _YES if answers["complete"] else None,
        regions=regions,
    )


def try_open(path: Path) -> Slide | None:
    """Open a slide at 1 µm/px, whatever it states, or return None if it cannot be opened."""
    try:
        return Slide.open(path, 1.0)
    except InputError:
        return None
