"""Reading the file in a row's `regions` column: outlines that say where to measure, and are never labels."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

from fewslide.annotations.conventions import Conventions, normalise_name
from fewslide.annotations.formats import MASK_SUFFIXES
from fewslide.annotations.reading import read_drawing
from fewslide.annotations.shapes import polygons_of
from fewslide.errors import InputError
from fewslide.slides.slide import Slide


def read_outlines(path: Path, slide: Slide, conventions: Conventions) -> dict[str, shapely.Geometry]:
    """Return the area of each class within the slide, in level-0 pixels, by the class's first spelling.

    Outlines without a class are under "". Where a format has several names for a shape, one that is among
    `conventions.classes` is preferred.
    """
    if path.suffix.lower() in MASK_SUFFIXES:
        raise InputError("it is a picture, but regions are outlines. Export them as GeoJSON.")
    spellings: dict[str, str] = {}
    by_name = defaultdict(list)
    for shape in read_drawing(path, slide, conventions).shapes:
        if shape.drawn:
            name = (shape.name or "").strip()
            by_name[spellings.setdefault(normalise_name(name), name)].append(shape.geometry)
    whole, areas = shapely.box(0, 0, *slide.size), {}
    for name, geometries in by_name.items():
        merged = shapely.union_all(polygons_of(np.array(geometries, dtype=object)))
        if len(parts := polygons_of(merged.intersection(whole))):
            areas[name] = shapely.multipolygons(parts)
    if not areas:
        raise InputError(
            f"it holds no closed outline that lies on {slide.path.name}. Draw one, or empty the regions cell."
        )
    return areas
