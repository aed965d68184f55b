"""Guessing the task, the classes and the working resolution from a folder's annotations."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from fewslide.annotations.conventions import REGION, Conventions, normalise_name
from fewslide.annotations.formats import MASK_SUFFIXES, formats_for
from fewslide.annotations.predictions import drop_unreviewed
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.regions import find_regions
from fewslide.slides.slide import Slide
from fewslide.study.mask_classes import MaskClasses

FILL = "Other"
POINT_SIZE_UM = 10.0
LARGEST_OBJECT_UM = 500
"""Rectangles that are usually wider than this mark areas of tissue, not objects."""
ROUNDNESS = 0.7
"""The least area of a round object, relative to a circle of its perimeter. Tissue outlines have less."""
MANY = 20
_NUMBERED = [f"class {index}" for index in range(250)]
_ROLES = Conventions()
"""Knows only the names that have a role of their own, such as ROI."""


class Guess(NamedTuple):
    key: str
    value: Any
    reason: str


class AnnotationSummary:
    """Counts what the annotation files in a folder hold, and guesses a study's settings from that."""

    def __init__(self, folder: Path) -> None:
        self._spellings: dict[str, str] = {}
        self._listed: dict[str, None] = {}
        """Classes whose order a file gives."""
        self._counts: Counter[str] = Counter()
        self._with_role: set[str] = set()
        self._sides_um: list[float] = []
        self._highest = -1
        """The highest class number in a YOLO file that has no list of names."""
        self._mask_classes = MaskClasses(folder)
        self._masks = self._class_masks = self._boxed_images = self._boxes = self._points = self._rounded = 0
        self._strokes = 0
        self._region_area = self._area_in_regions = 0.0

    def add(self, file: Path, slide: Slide) -> bool:
        """Count what a file holds. Return False if it leaves its slide unannotated."""
        if file.suffix.lower() in MASK_SUFFIXES:
            self._mask_classes.add(file, slide)
            self._masks += 1
            return True
        drawing = read_drawing(file, slide, _NUMBERED)
        drop_unreviewed(drawing, _ROLES, corrected=False)
        self._boxed_images += drawing.complete
        if any(format.class_list for format in formats_for(file)):
            self._listed |= dict.fromkeys(filter(None, map(self._class_of, drawing.listed_classes)))
        drawn = [shape for shape in drawing.shapes if shape.drawn]
        classes = {name: self._class_of(name) for name in dict.fromkeys(shape.name for shape in drawn)}
        marked = [shape for shape in drawn if classes[shape.name]]
        for name, count in Counter(classes[shape.name] for shape in marked).items():
            if name in _NUMBERED and not drawing.listed_classes:
                self._highest = max(self._highest, _NUMBERED.index(name))
            else:
                self._counts[name] += count
        others = [shape for shape in marked if not shape.stroke_width(1)]
        self._strokes += len(marked) - len(others)
        marks = np.array([shape.geometry for shape in others], dtype=object)
        outlines = [
            shape for shape in drawn if _ROLES.is_region(shape.name) or not normalise_name(shape.name or "")
        ]
        self._measure(marks, find_regions(outlines, marks, slide, _ROLES, Counter()).complete, slide.mpp)
        return bool(drawing.shapes or drawing.complete)

    def add_class_masks(self, names: Iterable[str]) -> None:
        """Count a slide that has a mask for each of these classes."""
        self._counts.update(filter(None, map(self._class_of, names)))
        self._masks += 1
        self._class_masks += 1

    def _class_of(self, name: str | None) -> str:
        """Return the first spelling of a class, or "" for a name that is empty or has a role."""
        if name and _ROLES.knows(name):
            self._with_role.add(name.strip())
            return ""
        return (
            self._spellings.setdefault(normalise_name(name), name.strip())
            if name and normalise_name(name)
            else ""
        )

    def _measure(self, geometries: np.ndarray, regions: np.ndarray, mpp: float) -> None:
        parts = shapely.get_parts(geometries)
        points, polygons = (parts[shapely.get_dimensions(parts) == dimensions] for dimensions in (0, 2))
        bounds = shapely.bounds(polygons).reshape(-1, 4)
        sizes, areas = bounds[:, 2:] - bounds[:, :2], shapely.area(polygons)
        self._points += len(points)
        self._boxes += int((areas > 0.99 * sizes.prod(axis=1)).sum())
        self._rounded += int((4 * np.pi * areas > ROUNDNESS * shapely.length(polygons) ** 2).sum())
        self._sides_um += [*(sizes.max(axis=1) * mpp), *[POINT_SIZE_UM] * len(points)]
        if len(regions):
            self._region_area += shapely.area(regions).sum()
            self._area_in_regions += areas[np.unique(shapely.STRtree(polygons).query(regions)[1])].sum()

    def guesses(self, slide_mpps: Sequence[float], notes: list[str]) -> list[Guess]:
        """Return the settings of a study, each with its reason."""
        of_masks, aliases = self._mask_classes.classes_and_aliases(notes)
        numbered = _NUMBERED[: self._highest + 1]
        if numbered:
            notes.append(
                "The files number their classes without naming them. Rename the classes, in that order."
            )
        spellings: dict[str, str] = {}
        for name in (*of_masks, *numbered, *self._listed, *(name for name, _ in self._counts.most_common())):
            spellings.setdefault(normalise_name(name), name)
        if roles := sorted(name for name in self._with_role if not name.endswith("*")):
            notes.append(
                f"These names mark regions or areas to ignore, and are no classes: {', '.join(roles)}. "
                "To make one a class, add it to classes."
            )
        usual = float(np.nanmedian(slide_mpps)) if np.isfinite(slide_mpps).any() else 0
        guesses = self._for_task(list(spellings.values()), usual, notes)
        meaning = Guess("aliases", aliases, "The class of each value in the masks. Keep this table last.")
        return [*guesses, meaning] if aliases else guesses

    def _for_task(self, classes: list[str], usual: float, notes: list[str]) -> list[Guess]:
        side = float(np.median(self._sides_um or [0]))
        small = bool(self._sides_um) and side < LARGEST_OBJECT_UM
        if self._strokes > len(self._sides_um):
            return self._segmentation(classes, usual, notes)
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
                "No classified annotation was found, so the task and the classes are only an example. "
                "`fewslide predict` and `fewslide measure` take the study as it is."
            )
        elif len(classes) == 1 and not self._region_area and not self._class_masks:
            notes.append(
                f"Only {classes[0]} is annotated, which is too little to train on. Annotate another class, "
                f"or draw {REGION} boxes round the fully annotated areas."
            )
        fill = []
        if len(classes) < 2 or self._area_in_regions < 0.8 * self._region_area:
            name = self._spellings.get(normalise_name(FILL), FILL)
            classes = list(dict.fromkeys([*(classes or ["Tumor"]), name]))
            where = "by all of a slide's masks" if self._class_masks else f"inside a {REGION} box"
            fill = [Guess("fill_class", name, f"The class of what is left unmarked {where}.")]
        elif self._class_masks:
            notes.append(
                "What no class's mask marks is unlabelled. If the masks are complete, add a class for the "
                "rest, and give it as fill_class."
            )
        order = (
            "A mask's value is a position in this list, from 0, unless [aliases] gives it a class."
            if self._masks > self._class_masks
            else "As the annotations name them."
        )
        return [
            Guess("task", "segment", 'For areas of tissue. To find and count objects, use "detect".'),
            Guess("classes", classes, order),
            *fill,
            _working_mpp(1.0, usual, "About 1 suits classes of tissue."),
        ]


def _working_mpp(wanted: float, usual: float, advice: str) -> Guess:
    """Return the working resolution, which is no finer than the slides are."""
    mpp = float(f"{usual:.2g}") if usual > 1.1 * wanted else wanted
    return Guess("mpp", mpp, f"The working resolution, in µm/px. {advice}")
