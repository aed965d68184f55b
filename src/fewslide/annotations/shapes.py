"""Shapes as a file holds them, before their classes are matched to a study's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry
from shapely.errors import ShapelyError

from fewslide.annotations.conventions import Origin
from fewslide.annotations.limits import MAX_COORDINATE, require_plausible

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, ShapelyError)
"""What taking shapes from a document raises when it is not as its format says."""
_ELLIPSE_SIDES = 96
STROKE_WIDTH = 10
"""The width of a stroke that states none, in working pixels."""
WIDTH = "fewslide width px"
"""The measurement in which a stroke states its width, in level-0 pixels."""
STRAY_NEGATIVES = "are negative, but lie in no outline of their layer"


class Shape(NamedTuple):
    geometry: Geometry
    name: str | None
    """The class as the file spells it."""
    drawn: bool = True
    """False for what a program made: QuPath's detections, cells and tiles."""
    predicted: bool = False
    """True for fewslide's own output."""
    marks: Mapping[str, float] = {}
    """The measurements that fewslide put on the shape, whose names all start with "fewslide"."""
    one_object: bool = False
    """True where the format says that all its parts are one object."""
    is_box: bool = False
    """True for a box round an object, which says nothing of the object's outline."""
    closes_itself: bool = False
    """True for a line that is an outline of its own, unless it joins other strokes."""
    pieces: tuple[int, ...] = ()
    """For a line that was joined from several: the number of vertices in each."""
    is_ruler: bool = False
    """True for a line that measures or points, and so is neither a stroke nor part of an outline."""

    def stroke_width(self, usual_px: float) -> float | None:
        """Return the width of a line, or of a point that states one. Other shapes are no strokes."""
        dimensions, stated = shapely.get_dimensions(self.geometry), self.marks.get(WIDTH, 0)
        if dimensions < 2 and 0 < stated <= MAX_COORDINATE:
            return stated
        return usual_px if dimensions == 1 and not self.is_ruler else None

    def widened(self, usual_px: float) -> Geometry:
        """Return the area under a stroke, without the gaps between its pieces, or else the geometry."""
        if not (width := self.stroke_width(usual_px)):
            return self.geometry
        drawn = self.geometry
        if len(self.pieces) > 1:
            drawn = shapely.MultiLineString(
                np.split(shapely.get_coordinates(drawn), np.cumsum(self.pieces)[:-1])
            )
        return under_stroke(drawn, width)


@dataclass
class Drawing:
    """The shapes of one annotation file."""

    shapes: list[Shape] = field(default_factory=list)
    complete: bool = False
    """True where the format promises that every object of the image is marked."""
    origin: Origin | None = "bounds"
    """The corner from which the format counts, or None if that is not known."""
    converted: bool = False
    """True where the file's coordinates were not in pixels."""
    has_confidences: bool = False
    """True where the shapes carry a model's confidences, so that no person drew them."""
    listed_classes: Sequence[str] = ()
    """The classes in the order that the file, or its list of names, gives them. Some may have no shape."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many shapes were not used, by the reason."""
    doubts: list[str] = field(default_factory=list)

    @property
    def geometries(self) -> np.ndarray:
        return np.array([shape.geometry for shape in self.shapes], dtype=object)

    def transform(self, move: Callable[[np.ndarray], np.ndarray]) -> None:
        moved = shapely.transform(self.geometries, move)
        self.shapes = [shape._replace(geometry=new) for shape, new in zip(self.shapes, moved, strict=True)]

    def add_layer(self, shapes: list[Shape], negatives: list[Geometry]) -> list[int]:
        """Add shapes with the negatives cut out of them, and return the indices of the unused negatives.

        Each negative is a hole in the outlines that it meets, but not in an island inside it.
        """
        start = len(self.shapes)
        self.shapes += shapes
        if not negatives:
            return []
        geometries = np.array([*(shape.geometry for shape in shapes), *negatives], dtype=object)
        require_plausible(geometries)
        outlines, holes = np.split(_made_valid(geometries), [len(shapes)])
        outlines[shapely.get_dimensions(outlines) < 2] = None
        cuts = defaultdict(list)
        for index, hole in shapely.STRtree(holes).query(outlines, "intersects").T:
            if not holes[hole].area:
                continue
            if holes[hole].area < outlines[index].area or not holes[hole].covers(outlines[index]):
                cuts[index].append(hole)
        for index, chosen in cuts.items():
            left = shapely.difference(outlines[index], shapely.union_all(holes[chosen]))
            self.shapes[start + index] = shapes[index]._replace(geometry=left)
        used = {hole for chosen in cuts.values() for hole in chosen}
        return [hole for hole in range(len(holes)) if hole not in used]


def _made_valid(geometries: np.ndarray) -> np.ndarray:
    """Make geometries valid, keeping every lobe of an outline that crosses itself."""
    mended, broken = geometries.copy(), ~shapely.is_valid(geometries)
    mended[broken] = shapely.make_valid(geometries[broken], method="structure", keep_collapsed=False)
    return mended


def parts_of(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The single points, lines and polygons in any geometries, and the index of the one that holds each."""
    parts, owners = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        owners = owners[inner]
    filled = ~shapely.is_empty(parts)
    return parts[filled], owners[filled]


def owned_polygons(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `parts_of`, for the valid polygons alone."""
    parts, owners = parts_of(_made_valid(geometries))
    areas = shapely.get_type_id(parts) == shapely.GeometryType.POLYGON
    return parts[areas], owners[areas]


def polygons_of(geometry: Geometry | np.ndarray) -> np.ndarray:
    """The valid polygons in any geometries."""
    return owned_polygons(np.atleast_1d(np.array(geometry, dtype=object)))[0]


def under_stroke(line: Geometry, width_px: float) -> Geometry:
    return line.buffer(width_px / 2, quad_segs=4)


def outline(xy: np.ndarray) -> shapely.Geometry:
    return shapely.polygons(xy) if len(xy) > 2 else stroke(xy)


def stroke(xy: np.ndarray) -> shapely.Geometry:
    return shapely.linestrings(xy) if len(xy) > 1 else shapely.multipoints(xy)


def ellipse(centre: np.ndarray, half_axes: np.ndarray) -> shapely.Geometry:
    """Return an ellipse as a polygon. `half_axes` holds two vectors, from the centre to the outline."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_SIDES, endpoint=False)
    return shapely.polygons(centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ half_axes)
