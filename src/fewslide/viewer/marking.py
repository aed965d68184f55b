"""Reading and changing marks for the page, which holds them as lists of points."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Literal, Self

import shapely
from pydantic import BaseModel, Field, FiniteFloat

from fewslide.annotations.conventions import REGION, REJECTED
from fewslide.annotations.marks import Mark
from fewslide.errors import InputError
from fewslide.study.marks import MarkStore
from fewslide.viewer.catalogue import Catalogue, Entry
from fewslide.viewer.tiles import Palette

_Path = Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=1)]


class PageMark(BaseModel):
    id: str
    name: str
    kind: Literal["stroke", "area"]
    parts: Annotated[list[Annotated[list[_Path], Field(min_length=1)]], Field(min_length=1)]
    """Each part is a list of paths: a stroke's one line, or an area's outline and holes."""
    width: FiniteFloat | None = None

    @classmethod
    def of(cls, mark: Mark) -> Self:
        is_area = shapely.get_dimensions(mark.geometry) == 2
        parts = [
            [
                shapely.get_coordinates(path).tolist()
                for path in (shapely.get_rings(part) if is_area else [part])
            ]
            for part in shapely.get_parts(mark.geometry)
        ]
        kind: Literal["stroke", "area"] = "area" if is_area else "stroke"
        return cls(id=mark.id, name=mark.name, kind=kind, parts=parts, width=mark.width_px)

    def to_mark(self) -> Mark:
        if self.kind == "stroke":
            line = self.parts[0][0]
            geometry = shapely.LineString(line) if len(line) > 1 else shapely.Point(line[0])
        elif any(len(ring) < 3 for rings in self.parts for ring in rings):
            raise InputError("An outline needs three corners. Draw it again.")
        else:
            geometry = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in self.parts])
        return Mark(self.id, self.name, geometry, self.width)


class Marking:
    """`changed` is told each slide's marks, in the order in which they reached the disk."""

    def __init__(
        self, catalogue: Catalogue, palette: Palette, changed: Callable[[str, list[Mark]], None]
    ) -> None:
        self._catalogue, self._palette, self._changed = catalogue, palette, changed
        self.store = MarkStore.of_study(catalogue.study)
        self._lock = threading.Lock()

    def refusal(self, entry: Entry) -> str | None:
        """Return why a slide takes no marks, if it does not."""
        if entry.is_test:
            return "This is a test slide, so it is view-only. No model may learn from it."
        if not self._catalogue.open(entry.id).states_mpp:
            where = "when you set up painting" if self._catalogue.is_bare else "in the table's mpp column"
            return f"Painting needs the resolution, which this file does not state. Give its µm/px {where}."
        return entry.fault and f"Painting needs this row to be mended: {entry.fault}"

    def read(self, slide: str) -> list[Mark]:
        return self.store.read(self._catalogue.open(slide).slide)

    def revision(self, slide: str) -> str:
        """Return a text that changes whenever any tab or program changes the slide's marks."""
        with suppress(OSError):
            status = self.store.path(self._catalogue.open(slide).slide).stat()
            return f"{status.st_mtime_ns}-{status.st_size}"
        return ""

    def change(self, key: str, add: Sequence[Mark] = (), remove: Sequence[str] = ()) -> tuple[str, str]:
        """Change the marks of the slide with this `Slide.key`. Return its revisions before and after."""
        entry, catalogue = self._catalogue.entry_of(key), self._catalogue
        if catalogue.is_bare:
            raise InputError("Painting is not set up for this folder. Open Paint to set it up.")
        if refusal := self.refusal(entry):
            raise InputError(refusal)
        for name in {mark.name for mark in add} - {REGION, REJECTED}:
            if not catalogue.conventions.knows(name):
                raise InputError(f"The study has no class {name!r}. Add it under Paint.")
        colours = {mark.name: self._palette.colour(mark.name) for mark in add}
        with self._lock:
            before = self.revision(entry.id)
            marks = self.store.change(catalogue.open(entry.id).slide, add, remove, colours)
            after = self.revision(entry.id)
            self._changed(entry.id, marks)
        return before, after
