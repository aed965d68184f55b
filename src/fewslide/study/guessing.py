"""The task, the classes and the working resolution that a folder's annotations suggest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from fewslide.annotations.box_formats import yolo_class_list
from fewslide.annotations.conventions import IGNORE, REGION, Conventions, plain
from fewslide.annotations.predictions import drop_unreviewed
from fewslide.annotations.reading import MASK_SUFFIXES, read_drawing
from fewslide.files import read_text
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, MaskFile
from fewslide.slides.slide import Slide

FILL = "Other"
POINT_SIZE_UM = 10.0
LARGEST_OBJECT_UM = 500
"""Rectangles that are usually wider than this mark areas of tissue, not objects."""
ROUNDNESS = 0.7
"""Of a circle of the same perimeter. Glomeruli and nuclei reach it, but outlines of tissue seldom do."""
MANY = 20
_NUMBERED = [f"class {index}" for index in range(250)]


class Guess(NamedTuple):
    key: str
    value: Any
    reason: str


class Contents:
    """A tally of what annotation files hold."""

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        self._listed: list[str] = []
        """Classes whose order a file gives."""
        self._counts: Counter[str] = Counter()
        self._sides_um: list[float] = []
        self._highest = -1
        """The highest class number in a file that gives its classes no names."""
        self._mask_values: set[int] = set()
        self._masks = self._boxed_images = self._boxes = self._points = self._rounded = 0
        self._region_area = self._area_in_regions = 0.0

    def add(self, file: Path, slide: Slide) -> bool:
        """False for a file that leaves its slide unannotated."""
        if file.suffix.lower() in MASK_SUFFIXES:
            values = MaskFile.over(file, Window(0, 0, *slide.size), slide.reader.canvas).values()
            self._mask_values |= values
            self._highest = max([self._highest, *values - {UNLABELLED}])
            self._masks += 1
            self._take_names(file)
            return True
        drawing = read_drawing(file, slide, _NUMBERED)
        drop_unreviewed(drawing, Conventions(), corrected=False)
        self._boxed_images += drawing.complete
        if file.suffix.lower() == ".txt":
            self._take_names(file)
        named = [shape for shape in drawing.shapes if shape.name and shape.drawn]
        regions = [shape.geometry for shape in named if plain(str(shape.name)) == plain(REGION)]
        marked = [shape for shape in named if plain(str(shape.name)) not in (plain(REGION), plain(IGNORE))]
        for name, count in Counter(str(shape.name).strip() for shape in marked).items():
            if name in _NUMBERED:
                self._highest = max(self._highest, _NUMBERED.index(name))
            else:
                self._counts[self._spellings.setdefault(plain(name), name)] += count
        self._measure(np.array([shape.geometry for shape in marked], dtype=object), regions, slide.mpp)
        return bool(drawing.shapes or drawing.complete)

    def _take_names(self, file: Path) -> None:
        listing = yolo_class_list(file)
        for name in filter(None, map(str.strip, read_text(listing).splitlines() if listing else ())):
            if (spelling := self._spellings.setdefault(plain(name), name)) not in self._listed:
                self._listed.append(spelling)

    def _measure(self, geometries: np.ndarray, regions: list[shapely.Geometry], mpp: float) -> None:
        parts = shapely.get_parts(geometries)
        points, polygons = (parts[shapely.get_dimensions(parts) == dimensions] for dimensions in (0, 2))
        bounds = shapely.bounds(polygons).reshape(-1, 4)
        sizes, areas = bounds[:, 2:] - bounds[:, :2], shapely.area(polygons)
        self._points += len(points)
        self._boxes += int((areas > 0.99 * sizes.prod(axis=1)).sum())
        self._rounded += int((4 * np.pi * areas > ROUNDNESS * shapely.length(polygons) ** 2).sum())
        self._sides_um += [*(sizes.max(axis=1) * mpp), *[POINT_SIZE_UM] * len(points)]
        if regions:
            self._region_area += shapely.area(regions).sum()
            self._area_in_regions += areas[np.unique(shapely.STRtree(polygons).query(regions)[1])].sum()

    def guesses(self, slide_mpps: Sequence[float], notes: list[str]) -> list[Guess]:
        classes = list(dict.fromkeys([*self._listed, *(name for name, _ in self._counts.most_common())]))
        usual = float(np.nanmedian(slide_mpps)) if np.isfinite(slide_mpps).any() else 0
        if self._mask_values == {0, 255} and not classes:  # As class numbers, these would be one class.
            notes.append("The masks are black and white. Both were taken for classes: rename them.")
            names = {"0": "Background", "255": "Foreground"}
            meaning = Guess("aliases", names, "The class of each value in the masks. Keep this table last.")
            return [*self._segmentation(list(names.values()), usual, notes), meaning]
        if self._highest >= len(self._listed):
            classes = [
                *self._listed,
                *_NUMBERED[len(self._listed) : self._highest + 1],
                *classes[len(self._listed) :],
            ]
            notes.append(
                "The files number their classes without naming them. Rename the classes, in that order."
            )
        side = float(np.median(self._sides_um or [0]))
        small = bool(self._sides_um) and side < LARGEST_OBJECT_UM
        if self._boxed_images > self._masks or (
            small and self._boxes + self._points > 0.8 * len(self._sides_um)
        ):
            return self._detection(classes, side, usual, "The annotations are boxes or points.", notes)
        if small and len(classes) == 1 and not self._region_area and not self._masks:
            return self._detection(
                classes, side, usual, "The annotations outline small objects of one class.", notes
            )
        alike = sum(side / 2 < own < side * 2 for own in self._sides_um)
        many = max(0.8 * len(self._sides_um), MANY)
        if small and min(alike, self._rounded) >= many and not self._masks:
            reason = "The annotations outline many small, round objects of about one size."
            return self._detection(classes, side, usual, reason, notes)
        return self._segmentation(classes, usual, notes)

    def _detection(
        self, classes: list[str], side: float, usual: float, reason: str, notes: list[str]
    ) -> list[Guess]:
        mpp = 0.5 if side < 40 else 1.0 if side < 100 else 2.0
        guesses = [
            Guess("task", "detect", f'{reason} For areas of tissue, use "segment".'),
            Guess("classes", classes or ["Object"], "As the annotations name them."),
            _working_mpp(mpp if usual else 0.5, usual, "0.25 to 0.5 suits cells, and 2 to 3 glomeruli."),
        ]
        if self._points:
            notes.append(
                f"Each point becomes a box of {POINT_SIZE_UM:g} µm, as for a cell. See point_size_um."
            )
            guesses.append(Guess("point_size_um", POINT_SIZE_UM, "The width of the box round a point."))
        return guesses

    def _segmentation(self, classes: list[str], usual: float, notes: list[str]) -> list[Guess]:
        if not classes:
            notes.append(
                "No classified annotation was found, so the task and the classes are only an example."
            )
        elif len(classes) == 1 and not self._region_area:
            notes.append(
                f"Only {classes[0]} is annotated, which is too little to train on. Annotate another class, "
                f"or draw {REGION} boxes round the fully annotated areas."
            )
        fill = []
        if len(classes) < 2 or self._area_in_regions < 0.8 * self._region_area:
            name = self._spellings.get(plain(FILL), FILL)
            classes = list(dict.fromkeys([*(classes or ["Tumor"]), name]))
            fill = [Guess("fill_class", name, f"The class of what is left unmarked inside a {REGION} box.")]
        order = (
            "A mask's value is a position in this list, from 0."
            if self._mask_values - {0, 255}
            else "As the annotations name them."
        )
        return [
            Guess("task", "segment", 'For areas of tissue. To find and count objects, use "detect".'),
            Guess("classes", classes, order),
            *fill,
            _working_mpp(1.0, usual, "About 1 suits classes of tissue."),
        ]


def _working_mpp(wanted: float, usual: float, advice: str) -> Guess:
    """No finer than the slides are."""
    mpp = float(f"{usual:.2g}") if usual > 1.1 * wanted else wanted
    return Guess("mpp", mpp, f"The working resolution, in µm/px. {advice}")
