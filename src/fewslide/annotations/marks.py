"""Marks: the strokes, objects and regions that someone draws in the viewer."""

import uuid
from dataclasses import dataclass, replace

import numpy as np
import shapely

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.geojson_writer import GRID_PX, snap_to_grid
from fewslide.annotations.limits import MAX_COORDINATE, require_plausible
from fewslide.annotations.shapes import WIDTH, Shape, polygons_of, under_stroke
from fewslide.errors import InputError

MAX_NAME_LENGTH = 100
MAX_MARK_VERTICES = 20_000


@dataclass(frozen=True)
class Mark:
    """A shape with a class, in level-0 pixels. Later marks lie over earlier ones."""

    id: str
    """A UUID."""
    name: str
    """A class, "Rejected*" or "Region*"."""
    geometry: shapely.Geometry
    width_px: float | None = None
    """With a width, a line is a stroke, and so is a point."""

    @property
    def is_stroke(self) -> bool:
        return self.width_px is not None and shapely.get_dimensions(self.geometry) < 2

    @property
    def area(self) -> shapely.Geometry:
        """The polygon that the mark covers. It is empty for a point or line without a width."""
        if self.width_px and self.is_stroke:
            return under_stroke(self.geometry, self.width_px)
        polygons = polygons_of(self.geometry)
        return shapely.union_all(polygons) if len(polygons) else shapely.Polygon()

    @property
    def shape(self) -> Shape:
        return Shape(self.geometry, self.name, marks={WIDTH: self.width_px} if self.width_px else {})


def checked(mark: Mark, slide_size: tuple[int, int]) -> Mark:
    """Return a new mark as it is stored: valid, and on QuPath's grid. Raise InputError if it is unusable."""
    try:
        uuid.UUID(mark.id)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"A mark's id must be a UUID, which {mark.id!r:.60} is not.") from error
    if not normalise_name(mark.name) or len(mark.name) > 10 * MAX_NAME_LENGTH:
        raise InputError("A mark needs the name of a class. Choose one, and draw it again.")
    xy = shapely.get_coordinates(mark.geometry)
    if not len(xy) or not (np.abs(xy) <= MAX_COORDINATE).all():
        raise InputError("The mark has no coordinates, or one that is no number. Draw it again.")
    if len(xy) > MAX_MARK_VERTICES:
        raise InputError(f"The mark has over {MAX_MARK_VERTICES:,} vertices. Draw it in shorter parts.")
    require_plausible(np.array([mark.geometry]))
    width = None if shapely.get_dimensions(mark.geometry) == 2 else mark.width_px
    if width is not None and not 0 < width <= max(slide_size):
        raise InputError(f"A stroke must be over 0 and at most {max(slide_size)} px wide, not {width}.")
    mark = replace(mark, geometry=_on_grid(mark.geometry), width_px=None if width is None else float(width))
    if not shapely.box(0, 0, *slide_size).dwithin(mark.geometry, (width or 0) / 2):
        raise InputError("The mark lies outside the slide. Draw it on the slide.")
    return mark


def _on_grid(geometry: shapely.Geometry) -> shapely.Geometry:
    if geometry.geom_type in ("Point", "LineString"):
        xy = shapely.get_coordinates(geometry).round(round(-np.log10(GRID_PX)))
        xy = xy[np.append(True, np.diff(xy, axis=0).any(axis=1))]
        return shapely.LineString(xy) if len(xy) > 1 else shapely.Point(xy[0])
    polygons = snap_to_grid(np.array([shapely.force_2d(geometry)]))[0]
    if not len(polygons):
        raise InputError("A mark must be one line, one point, or an outline with an inside. Draw it again.")
    return polygons[0] if len(polygons) == 1 else shapely.multipolygons(polygons)
