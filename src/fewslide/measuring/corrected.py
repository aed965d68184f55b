"""Reading a prediction that someone has edited and saved in its place."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE, REJECTED, Conventions, normalise_name
from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.predictions import CHANGED
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import owned_polygons, parts_of, polygons_of
from fewslide.errors import InputError
from fewslide.measuring.hot_spots import HOT_SPOT
from fewslide.measuring.layers import Objects
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import Slide

_REJECTED = -1


@dataclass(frozen=True)
class Corrected:
    shapes: np.ndarray
    values: np.ndarray
    """Each shape's class, UNLABELLED for an area to leave out, or _REJECTED."""
    is_predicted: np.ndarray
    is_changed: np.ndarray
    unnamed: int
    """How many shapes have no class."""

    @classmethod
    def read(cls, path: Path, slide: Slide, conventions: Conventions, others: Conventions) -> Corrected:
        """Read the file. `others` knows the names of other models and of regions, which are passed over."""
        kept, values, unknown = [], [], Counter[str]()
        for shape in read_drawing(path, slide, conventions).shapes:
            value, name = conventions.value(shape.name), normalise_name(shape.name or "")
            if name.startswith(normalise_name(HOT_SPOT)):
                continue
            if value is not None:
                kept.append(shape)
                is_rejected = value == UNLABELLED and name.startswith(normalise_name(REJECTED).rstrip("*"))
                values.append(_REJECTED if is_rejected else value)
            elif not (name and others.knows(shape.name)):
                unknown[shape.name if name and shape.name else ""] += 1
        unnamed = unknown.pop("", 0)
        if unknown:
            raise InputError(
                f"it has shapes of classes that the model lacks: {', '.join(map(repr, unknown))}. "
                f'Give each one of {", ".join(conventions.classes)}, or "{IGNORE}" to leave its area out.'
            )
        return cls(
            np.array([shape.geometry for shape in kept], object),
            np.array(values, int),
            np.array([shape.predicted for shape in kept], bool),
            np.array([CHANGED in shape.marks for shape in kept], bool),
            unnamed,
        )

    @property
    def left_out(self) -> list[shapely.Geometry]:
        return list(polygons_of(self.shapes[self.values == UNLABELLED]))

    def classes(self) -> Raster:
        """Paint the person's work over the model's, and the inner of two nested outlines over the outer."""
        polygons, owners = owned_polygons(self.shapes)
        by_person = (self.is_changed | ~self.is_predicted)[owners]
        order = np.lexsort((-shapely.area(shapely.polygons(shapely.get_exterior_ring(polygons))), by_person))
        values = np.where(self.values == _REJECTED, UNLABELLED, self.values)
        return ShapeRaster(polygons[order], values[owners][order].tolist())

    def objects(self) -> Objects:
        """Return the objects. A person's mark replaces the unchanged prediction that holds its centre."""
        parts, owners = parts_of(self.shapes)
        usable = (shapely.get_dimensions(parts) != 1) & (self.values[owners] != UNLABELLED)
        parts, owners = parts[usable], owners[usable]
        objects = Objects.of(parts, self.values[owners])
        untouched = np.flatnonzero((self.is_predicted & ~self.is_changed)[owners])
        marks = shapely.points(objects.centres[~self.is_predicted[owners]])
        replaced = untouched[shapely.STRtree(marks).query(parts[untouched], "intersects")[0]]
        objects = objects[np.setdiff1d(np.flatnonzero(objects.classes != _REJECTED), replaced)]
        distinct = objects[objects.distinct()]
        if len(np.unique(np.column_stack([objects.xyxy, objects.classes]), axis=0)) > len(distinct):
            raise InputError(
                "some objects are in it twice, under different classes. Delete the wrong one of each pair."
            )
        return distinct
