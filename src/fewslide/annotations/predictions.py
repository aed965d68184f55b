"""Deciding which of fewslide's own predictions in an annotation file count as labels.

A prediction counts if someone changed it, or if it lies in a region that they reviewed. The others are
neither labels nor background.
"""

from collections.abc import Callable

import numpy as np
import shapely

from fewslide.annotations.conventions import EMPTY, IGNORE, Conventions, normalise_name
from fewslide.annotations.regions import SUGGESTION_MARK
from fewslide.annotations.shapes import Drawing, Shape, parts_of, polygons_of
from fewslide.errors import InputError

# The keys of `Shape.marks`.
CHECKSUM = "fewslide checksum"
"""See `annotations.checksum`. Predictions of 0.2.0 lack it, so edits to them cannot be detected."""
CHANGED = "fewslide changed"
BOX = "fewslide box"
"""A detector's prediction."""
BEFORE_IMPORT = "fewslide before import"
"""Marks the annotations that an image had before our script imported predictions."""

UNCORRECTED = (
    "it holds fewslide's own predictions, which are not labels. If someone has corrected them, "
    "add a column 'corrected' to the slide table and put 'yes' in this row."
)
_UNREVIEWED = "are fewslide's predictions, unchanged and in no Region* that was drawn to accept them"
_SKIPPED_REGIONS = "are regions with nothing but unchanged predictions"
_ENOUGH_REPEATS = 3
_MARGIN = 0.02
"""How far a shape must reach into a region to be in it, as a fraction of the region's width."""


class OwnPredictionError(InputError):
    """A file that is given as an annotation holds fewslide's output."""


def drop_unreviewed(drawing: Drawing, conventions: Conventions, corrected: bool) -> bool:
    """Leave in `drawing` only the predictions that a person has reviewed, or refuse the file.

    Return whether that person changed some predictions and left others unreviewed.
    """
    if not any(shape.predicted for shape in drawing.shapes):
        return False
    review = _Review(drawing, conventions)
    if corrected and review.may_cover_everything():
        return False
    accepting, skipped = review.sort_regions(corrected)
    if not (accepting or len(review.marks) or len(review.regions) > len(skipped)):
        raise OwnPredictionError(UNCORRECTED)
    kept = review.changed_shapes() | review.accepted_shapes(np.array(accepting, int))
    drawing.skipped[_UNREVIEWED] += sum(index not in kept for index in review.untouched.tolist())
    drawing.skipped[_SKIPPED_REGIONS] += len(skipped)
    kept |= review.shapes_to_ignore()
    drawing.shapes = [
        kept.get(index, shape)
        for index, shape in enumerate(drawing.shapes)
        if index in kept or not (shape.predicted or index in skipped)
    ]
    return bool(len(review.changed) and drawing.skipped[_UNREVIEWED])


class _Review:
    """Works out what a person reviewed in a file with predictions. Shapes are given by their indices."""

    def __init__(self, drawing: Drawing, conventions: Conventions) -> None:
        self._shapes, self._geometries = drawing.shapes, drawing.geometries
        self._classes = np.array([_class_of(shape, conventions) for shape in self._shapes], dtype=object)
        self._is_box, self._is_earlier = self._having(BOX), self._having(BEFORE_IMPORT)
        predicted = np.array([shape.predicted for shape in self._shapes])
        untouched = predicted & ~self._having(CHANGED)
        by_hand = ~predicted & [shape.drawn for shape in self._shapes]
        named = np.array([bool(shape.name) or conventions.knows("") for shape in self._shapes])
        is_region = np.array([conventions.is_region(shape.name) for shape in self._shapes])
        is_boundary = np.array([conventions.is_boundary(shape.name) for shape in self._shapes])
        self.untouched = np.flatnonzero(untouched)
        self.regions = np.flatnonzero(by_hand & is_region & ~is_boundary)
        self._own = np.flatnonzero(by_hand & named & ~is_region)
        self._unnamed = np.flatnonzero(by_hand & ~named)
        self.changed = np.flatnonzero(predicted & ~untouched)
        self.marks = np.union1d(self._own, self.changed)
        as_lines = self.regions[shapely.get_dimensions(self._geometries[self.regions]) == 1]
        self._geometries[as_lines] = shapely.convex_hull(self._geometries[as_lines])

        parts, owners = parts_of(self._geometries[self._own])
        below, part = self._holding(self.untouched, shapely.point_on_surface(parts))
        above = self._own[owners[part]]
        self._on_predictions = np.unique(above)
        self._repeats = np.zeros(len(self._shapes), bool)
        self._repeats[above[self._classes[above] == self._classes[below]]] = True

    def _having(self, mark: str) -> np.ndarray:
        return np.array([mark in shape.marks for shape in self._shapes])

    def _holding(self, shapes: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair of one of `shapes` and the index of a point that lies in it."""
        shape, point = shapely.STRtree(points).query(self._geometries[shapes], "intersects")
        return shapes[shape], point

    def _meeting(self, shapes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return those of `shapes` that meet any of the `others`."""
        tree = shapely.STRtree(self._geometries[shapes])
        return shapes[np.unique(tree.query(self._geometries[others], "intersects")[1])]

    def _in_each_region(self, shapes: np.ndarray) -> list[np.ndarray]:
        """Return the shapes in each region, but not those of a neighbour that only graze it."""
        tree, regions = shapely.STRtree(self._geometries[shapes]), self._geometries[self.regions]
        cores = shapely.buffer(regions, -_MARGIN * np.sqrt(shapely.area(regions)))
        return [shapes[tree.query(core, "intersects")] for core in cores]

    def may_cover_everything(self) -> bool:
        """Whether `corrected` can mean the whole file, and not just the person's own part of it."""
        if len(self.regions):
            return False
        if not len(self._own):
            return True
        none_changed = not len(self.changed) and self._having(CHECKSUM).any()
        drawn_over = 2 * len(self._on_predictions) >= len(self._own)
        return not (none_changed or drawn_over or self._is_earlier[self._own].any())

    def _repeat(self, marks: np.ndarray, predictions: np.ndarray) -> bool:
        """Whether the marks mostly repeat the predictions, which nobody who corrects them would do."""
        repeats = marks[self._repeats[marks]]
        classes = set(self._classes[repeats])
        rivals = sum(self._is_box[index] or self._classes[index] in classes for index in predictions)
        return 2 * len(repeats) > len(marks) and len(repeats) >= min(_ENOUGH_REPEATS, rivals / 2)

    def sort_regions(self, corrected: bool) -> tuple[list[int], set[int]]:
        """Return the regions that accept their predictions, and those that nobody worked in.

        Any other region was annotated without regard to the predictions, and stands as it is.
        """
        accepting, skipped = [], set()
        # 0.2.0 did not mark the regions that it suggested.
        suggestions_are_marked = self._having(CHECKSUM).any()
        inside = self._in_each_region(self.marks), self._in_each_region(self.untouched)
        for region, marks, predictions in zip(self.regions.tolist(), *inside, strict=True):
            if normalise_name(self._shapes[region].name or "") == normalise_name(EMPTY):
                continue
            if len(marks):
                if not (self._is_earlier[marks].any() or self._repeat(marks, predictions)):
                    accepting.append(region)
            elif len(predictions) and not self._is_earlier[region]:
                if SUGGESTION_MARK in self._shapes[region].marks:
                    is_reviewed = corrected and not len(self.marks)
                else:
                    is_reviewed = corrected or bool(suggestions_are_marked)
                if is_reviewed:
                    accepting.append(region)
                else:
                    skipped.add(region)
        return accepting, skipped

    def changed_shapes(self) -> dict[int, Shape]:
        """Return the changed predictions. An outline that reaches into a region is cut to it.

        One outline may span the slide, and mending it in a region says nothing about the rest.
        """
        geometries = self._geometries[self.changed]
        outlines = self.changed[~self._is_box[self.changed]]
        cut = self._overlaid(shapely.intersection, self._geometries[outlines], self.regions)
        return self._as_labels(self.changed, geometries) | self._as_labels(outlines, cut)

    def accepted_shapes(self, regions: np.ndarray) -> dict[int, Shape]:
        """Return the untouched predictions in the regions, less what the person has marked there."""
        inside = self._meeting(self.untouched, regions)
        boxes, outlines = self._unmarked(inside[self._is_box[inside]]), inside[~self._is_box[inside]]
        cut = self._overlaid(shapely.intersection, self._geometries[outlines], regions)
        cut = self._overlaid(shapely.difference, cut, self.marks)
        return self._as_labels(boxes, self._geometries[boxes]) | self._as_labels(outlines, cut)

    def shapes_to_ignore(self) -> dict[int, Shape]:
        """Return untouched predictions as areas to ignore, where they might otherwise become background.

        Someone who sees that an object is marked does not mark it again. Outside the regions, that matters
        for boxes, and in an area without a class, which may be taken for a region.
        """
        if self._is_earlier[self.marks].all() or self._repeat(self.marks, self.untouched):
            return {}
        outside = np.setdiff1d(self.untouched, self._meeting(self.untouched, self.regions))
        boxes = self._unmarked(outside[self._is_box[outside]])
        outlines = self._meeting(outside[~self._is_box[outside]], self._meeting(self._unnamed, self.marks))
        cut = self._overlaid(shapely.difference, self._geometries[outlines], self.marks)
        found = self._as_labels(boxes, self._geometries[boxes]) | self._as_labels(outlines, cut)
        return {index: shape._replace(name=IGNORE) for index, shape in found.items()}

    def _unmarked(self, boxes: np.ndarray) -> np.ndarray:
        """Return the boxes that hold the centre of none of the person's marks."""
        centres = shapely.centroid(shapely.envelope(parts_of(self._geometries[self.marks])[0]))
        return np.setdiff1d(boxes, self._holding(boxes, centres)[0])

    def _overlaid(
        self, overlay: Callable[..., shapely.Geometry], geometries: np.ndarray, others: np.ndarray
    ) -> np.ndarray:
        """Apply `overlay` to each geometry and the union of the `others` that it meets, if it meets any."""
        areas = polygons_of(self._geometries[others])
        tree, results = shapely.STRtree(areas), geometries.copy()
        for index, geometry in enumerate(geometries):
            if len(met := tree.query(geometry, "intersects")):
                result = overlay(_area_of(geometry), shapely.union_all(areas[met]))
                results[index] = _area_of(result)
        return results

    def _as_labels(self, shapes: np.ndarray, geometries: np.ndarray) -> dict[int, Shape]:
        return {
            index: self._shapes[index]._replace(geometry=geometry, drawn=True)
            for index, geometry in zip(shapes.tolist(), geometries, strict=True)
            if not geometry.is_empty
        }


def _class_of(shape: Shape, conventions: Conventions) -> int | str:
    """Return the index of the shape's class, or its name where there is no study yet."""
    value = conventions.value(shape.name)
    return normalise_name(shape.name or "") if value is None else value


def _area_of(geometry: shapely.Geometry) -> shapely.Geometry:
    return shapely.MultiPolygon(list(polygons_of(geometry)))
