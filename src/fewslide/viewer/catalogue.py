"""The slides of a study or of a bare folder. They are listed at once, and opened in the background."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from fewslide.annotations.conventions import Conventions
from fewslide.errors import InputError, located
from fewslide.files import digest
from fewslide.loading.slide_list import load_slide_list
from fewslide.slides.damage import WatchedSlide
from fewslide.slides.finding import list_files, slides_among
from fewslide.slides.formats import SLIDE_SUFFIXES
from fewslide.slides.slide import Slide
from fewslide.study.cases import visible_text
from fewslide.study.config import TABLE, given_settings
from fewslide.study.labelling import Labelling
from fewslide.study.marks import import_formats
from fewslide.study.records import read_records
from fewslide.study.settings import Settings
from fewslide.study.study import STUDY
from fewslide.study.table import UNKNOWN, FaultyRow, Row, resolve
from fewslide.viewer.background import Background, import_pytorch

if TYPE_CHECKING:
    from fewslide.annotations.labels import Labels


@dataclass(frozen=True)
class Entry:
    """A line of the page's list of slides."""

    id: str
    """Names the slide in addresses. It follows from the name, so it outlasts a reordered table."""
    cells: Mapping[str, str]
    path: Path | None
    row: Row | None = None
    fault: str | None = None
    """Why the entry has no row, once all slides are opened. Its picture may still be shown."""

    @property
    def name(self) -> str:
        return self.cells.get("slide", "").replace("\\", "/")

    @property
    def is_test(self) -> bool:
        return visible_text(self.cells.get("split", "")).casefold() == "test"


class OpenSlide(NamedTuple):
    slide: Slide
    states_mpp: bool
    """If not, the slide was opened at 1 µm/px, only to be looked at."""


class Catalogue:
    def __init__(self, source: Path) -> None:
        if not source.exists():
            raise InputError(f"there is no {source}. Give a study file, or a folder of slides.")
        self.study = source / STUDY if source.is_dir() else source
        self.is_bare = not self.study.exists()
        self._guessed: dict[str, Any] = {}
        self._opened: dict[str, OpenSlide] = {}
        self.given = self.read_settings()
        self.entries = self._entries(self._files() if self.is_bare else self._records())
        self.version = 0
        """Rises when the entries or the settings change."""
        self.opening = Background(self._open_all)

    def read_settings(self) -> dict[str, Any]:
        """Return the study's settings as given or, for a bare folder, as `init` would guess them."""
        if self.is_bare:
            return self._guessed
        with located(self.study):
            return {"slides": TABLE} | given_settings(self.study, None)

    def reread_settings(self) -> None:
        self.given = self.read_settings()
        self.version += 1

    @property
    def classes(self) -> list[str]:
        classes = self.given.get("classes", [])
        return list(map(str, classes)) if isinstance(classes, list) else []

    @property
    def labelling(self) -> Labelling:
        try:
            return Labelling.model_validate(
                {k: v for k, v in self.given.items() if k in Labelling.model_fields}
            )
        except ValidationError as error:
            raise InputError(f"{self.study} has faulty settings. `fewslide check` lists them.") from error

    @property
    def conventions(self) -> Conventions:
        return self.labelling.conventions(self.classes)

    def settings(self) -> Settings:
        """Return the checked settings. This loads PyTorch."""
        import_pytorch()
        from fewslide.loading.settings import settings_from

        with located(self.study):
            return settings_from({"slides": TABLE} | self.given)

    def labels(self, row: Row) -> Labels | None:
        """Return what a row's own annotations teach. This loads PyTorch."""
        if not row.annotations:
            return None
        settings = self.settings()
        from fewslide.tasks import TASKS

        return TASKS[settings.task].labels.read_labels(row, settings, [])

    def entry(self, id: str) -> Entry:
        if id not in self.entries:
            raise InputError("the study has no such slide. Choose one from the list.")
        return self.entries[id]

    def rows(self) -> list[Row]:
        """Return the rows without a fault, once all slides are opened."""
        self.opening.result()
        return [entry.row for entry in self.entries.values() if entry.row]

    def every_row(self) -> list[Row | FaultyRow]:
        self.opening.result()
        return [
            e.row or FaultyRow(e.name, e.name, e.path, e.cells.get("case", e.name), UNKNOWN, e.fault or "")
            for e in self.entries.values()
        ]

    def row(self, id: str) -> Row:
        self.opening.result()
        entry = self.entry(id)
        if not entry.row:
            raise InputError(entry.fault)
        return entry.row

    def entry_of(self, key: str) -> Entry:
        """Return the entry of the slide with this `Slide.key`."""
        for id, opened in list(self._opened.items()):
            if opened.slide.key == key and id in self.entries:
                return self.entries[id]
        self.opening.result()
        for entry in self.entries.values():
            if entry.row and entry.row.slide.key == key:
                return entry
        raise InputError("its slide is no longer in the study. Put the slide back in the table.")

    def open(self, id: str) -> OpenSlide:
        """Open one slide, without waiting for the others."""
        entry = self.entry(id)
        if entry.row:
            return OpenSlide(entry.row.slide, True)
        if id not in self._opened:
            if not entry.path:
                raise InputError("the row's slide cell is empty. Fill it in, or remove the row.")
            try:
                self._opened[id] = OpenSlide(_open(entry.path, entry.cells), True)
            except InputError, ValueError:
                self._opened[id] = OpenSlide(WatchedSlide.open(entry.path, 1.0), False)
        return self._opened[id]

    def _entries(self, table: Iterable[Mapping[str, str]]) -> dict[str, Entry]:
        entries, seen = {}, Counter[str]()
        for cells in table:
            name = cells.get("slide", "")
            id = digest([name.replace("\\", "/"), seen[name]])[:10]
            seen[name] += 1
            entries[id] = Entry(id, cells, resolve(self._folder, name) if name else None)
        return entries

    @property
    def _table(self) -> Path:
        return resolve(self.study.parent, str(self.given.get("slides", TABLE)).strip())

    @property
    def _folder(self) -> Path:
        return self.study.parent if self.is_bare else self._table.parent

    def _records(self) -> list[dict[str, str]]:
        with located(self._table):
            return [cells for _, cells in read_records(self._table, [])]

    def _files(self) -> list[dict[str, str]]:
        """List the pictures by name alone. Telling masks from slides needs pixels, so it comes later."""
        names = [path.relative_to(self._folder) for path in slides_among(list_files(self._folder, {}))]
        if not names:
            raise InputError(f"{self._folder} holds no {STUDY} and no slides ({', '.join(SLIDE_SUFFIXES)}).")
        names.sort(key=lambda name: ("mask" in str(name).lower(), name))
        return [{"slide": name.as_posix()} for name in names]

    def _open_all(self) -> None:
        import_formats()
        if self.is_bare:
            entries = self._entries(self._inventory())
            rows = list(map(self._row_of, entries.values()))
        else:
            entries, rows = self.entries, load_slide_list(self.study, with_settings=False).rows
            if len(rows) != len(entries):
                raise InputError(f"{self._table} changed while it was read. Run the command again.")
        self.entries = {
            id: replace(entry, row=row) if isinstance(row, Row) else replace(entry, fault=row.reason)
            for (id, entry), row in zip(entries.items(), rows, strict=True)
        }
        self.version += 1

    def _inventory(self) -> list[dict[str, str]]:
        from fewslide.study.inventory import Inventory

        inventory = Inventory(self._folder.absolute(), None, None)
        if any(row["annotations"] for row in inventory.rows):
            guesses = inventory.contents.guesses(inventory.slide_mpps, [])
            self.given = self._guessed = {guess.key: guess.value for guess in guesses}
        return [{column: cell for column, cell in row.items() if cell} for row in inventory.rows]

    def _row_of(self, entry: Entry) -> Row | FaultyRow:
        cells, name = entry.cells, entry.name
        case, site = cells.get("case", name), cells.get("site", UNKNOWN)
        assert entry.path
        try:
            slide = _open(entry.path, cells)
        except InputError as error:
            return FaultyRow(name, name, entry.path, case, site, str(error))
        annotations = resolve(self._folder, cells["annotations"]) if "annotations" in cells else None
        split = "test" if entry.is_test else "train"
        return Row(name, name, slide, annotations, case, site, UNKNOWN, split, corrected=False)


def _open(path: Path, cells: Mapping[str, str]) -> Slide:
    mpp = float(cells["mpp"].replace(",", ".")) if "mpp" in cells else None
    return WatchedSlide.open(path, mpp, "in the mpp column of the study's table")
