"""Sorting a file's shapes by what they mean to a study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE, REJECTED, Conventions, normalise_name
from fewslide.annotations.copies import find_originals
from fewslide.annotations.marks import Mark
from fewslide.annotations.predictions import drop_unreviewed
from fewslide.annotations.regions import Regions, find_regions
from fewslide.annotations.shapes import STROKE_WIDTH, Drawing, Shape, parts_of, polygons_of
from fewslide.errors import InputError, agreeing, did_you_mean
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

_OUTSIDE = "lie outside the slide"
_SHOWN = 20


@dataclass
class Annotation:
    geometries: np.ndarray
    values: np.ndarray
    """The index of each geometry's class, or UNLABELLED where it marks an area to ignore."""
    one_object: np.ndarray
    """For each geometry, whether all its parts are one object."""
    regions: Regions
    complete: bool
    """True for a flat image whose format promises that every object is marked."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many shapes were not used, by the reason."""
    is_rejected: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """For each geometry, whether it marks a detection as false. Its value is UNLABELLED."""
    is_review: bool = False
    """True where the marks answer single detections, and so say nothing of what lies between them."""
    shapes: Sequence[Shape] = ()
    """The shape of each geometry."""

    def widened(self, slide: Slide, mpp: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the geometries with each stroke as the area under it, and which of them are strokes."""
        usual_px = STROKE_WIDTH * mpp / slide.mpp
        geometries, is_stroke = self.geometries.copy(), np.zeros(len(self.geometries), bool)
        for index in np.flatnonzero(shapely.get_dimensions(geometries) < 2).tolist():
            if self.shapes[index].stroke_width(usual_px):
                geometries[index], is_stroke[index] = self.shapes[index].widened(usual_px), True
        return geometries, is_stroke

    def uncertain_areas(self, point_size_px: float = 0) -> np.ndarray:
        """Return the areas that may not be background: hulls of open lines, and shapes without a class."""
        parts, strays = parts_of(self.geometries[~self.is_rejected])[0], parts_of(self.regions.strays)[0]
        points = shapely.get_dimensions(strays) == 0
        strays[points] = shapely.buffer(strays[points], point_size_px / 2, cap_style="square")
        hulls = shapely.convex_hull(parts[shapely.get_dimensions(parts) == 1])
        return polygons_of(np.concatenate([hulls, strays]))

    def without_copies(self, parts: np.ndarray, values: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Which of the points and polygons to keep, so that each shape counts once."""
        originals = find_originals(parts)
        if (differ := np.flatnonzero(values != values[originals])).size:
            first, (x, y) = differ[0], shapely.bounds(parts[differ[0]])[:2]
            raise InputError(
                f"{agreeing(len(differ), 'shape is', 'shapes are')} in it twice, under different classes, "
                "such as the "
                f"{classes[values[originals[first]]]} and the {classes[values[first]]} "
                f"at ({x:.0f}, {y:.0f}). Delete the wrong one of each pair."
            )
        kept = originals == np.arange(len(parts))
        self.skipped["are copies of other shapes"] += int((~kept).sum())
        return kept


def sort_shapes(drawing: Drawing, slide: Slide, conventions: Conventions, corrected: bool) -> Annotation:
    left_unreviewed = drop_unreviewed(drawing, conventions, corrected)
    if drawing.has_confidences and not corrected:
        raise InputError(
            "its lines end in a confidence, so they are a model's predictions. If someone has checked them, "
            "add a column 'corrected' to the slide table and put 'yes' in this row."
        )
    skipped, unknown = +drawing.skipped, Counter[str]()
    geometries, values, regions = drawing.geometries, dict[int, int](), list[int]()
    unnamed = list[int]()
    on_slide = shapely.intersects(shapely.box(0, 0, *slide.size), shapely.envelope(geometries))
    empty = shapely.is_empty(geometries)
    for index, shape in enumerate(drawing.shapes):
        if not shape.drawn and not corrected:
            skipped["are QuPath detections, not annotations"] += 1
        elif empty[index]:
            skipped["are empty"] += 1
        elif not normalise_name(shape.name or "") and not conventions.knows(""):
            unnamed.append(index)
        elif not on_slide[index]:
            skipped[_OUTSIDE] += 1
        elif conventions.is_region(shape.name):
            regions.append(index)
        elif (value := conventions.value(shape.name)) is not None:
            values[index] = value
        else:
            unknown[str(shape.name)] += 1
    if unknown:
        listed = ", ".join(f"{name!r} ({count})" for name, count in unknown.most_common(_SHOWN))
        raise InputError(
            f"it has shapes of classes that the study lacks: {listed}."
            f"{did_you_mean(next(iter(unknown)), conventions.classes)} "
            f'Add each to classes, or map it under [aliases] to a class or to "{IGNORE}".'
        )
    used = len(values) + len(regions)
    if skipped[_OUTSIDE] > used / 4:
        raise InputError(
            f"{agreeing(skipped[_OUTSIDE], 'of its shapes lies', 'of its shapes lie')} outside "
            f"{slide.path.name} ({slide.size[0]} x {slide.size[1]} px). "
            "Check that the files belong together."
        )
    marks = geometries[[index for index, value in values.items() if value != UNLABELLED]]
    found = find_regions([drawing.shapes[i] for i in regions + unnamed], marks, slide, conventions, skipped)
    if +skipped and not used:
        reasons = "; ".join(f"{count} {reason}" for reason, count in (+skipped).items())
        raise InputError(
            f"none of its shapes is a classified annotation: {reasons}. Give them classes in the tool that "
            'drew them, or all the same one under [aliases], as in "" = "Tumor".'
        )
    if found.unclassified:
        drawing.doubts.append(
            f"{found.unclassified} outlines without a class surround marks, and were taken for regions."
            if found.unclassified > 1
            else "1 outline without a class surrounds marks, and was taken for a region."
        )
    if cut := _mostly_outside(geometries[list(values)], slide):
        drawing.doubts.append(
            f"{agreeing(cut, 'shape lies', 'shapes lie')} mostly outside the slide, and what is outside was "
            "cut off. Check that the file was drawn on this scan, at its full size."
        )
    rejected = [value == UNLABELLED and _is_rejected(drawing.shapes[i].name) for i, value in values.items()]
    return Annotation(
        geometries[list(values)],
        np.array(list(values.values()), np.int64),
        np.array([drawing.shapes[index].one_object for index in values], bool),
        found,
        drawing.complete and slide.is_flat,
        skipped,
        np.array(rejected, bool),
        any(rejected) or left_unreviewed,
        [drawing.shapes[index] for index in values],
    )


def sort_marks(marks: Sequence[Mark], slide: Slide, conventions: Conventions) -> Annotation:
    """Sort the viewer's marks, and keep their order."""
    return sort_shapes(Drawing([mark.shape for mark in marks]), slide, conventions, corrected=False)


def _is_rejected(name: str | None) -> bool:
    return normalise_name(name or "").partition(":")[0].rstrip("*") == normalise_name(REJECTED).rstrip("*")


def _mostly_outside(geometries: np.ndarray, slide: Slide) -> int:
    """Count the geometries with under half of their bounding box on the slide."""
    corners = shapely.bounds(geometries).reshape(-1, 2, 2)
    whole, inside = (np.ptp(xy, axis=1).prod(axis=1) for xy in (corners, corners.clip(0, slide.size)))
    return int((inside < whole / 2).sum())
