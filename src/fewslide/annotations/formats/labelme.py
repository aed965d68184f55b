"""LabelMe's JSON, which AnyLabeling writes too."""

import base64
import io
from typing import Any

import numpy as np
import shapely
from PIL import Image

from fewslide.annotations.conventions import IGNORE, Conventions
from fewslide.annotations.flat import box, is_set, merge_groups, scaled
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.json import JSON_SUFFIXES, read_json_document
from fewslide.annotations.run_lengths import outline_of_mask
from fewslide.annotations.shapes import STRAY_NEGATIVES, Drawing, Shape, ellipse, outline, stroke
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

_BACKGROUND = "_background_"
"""LabelMe's label for a hole."""


def _parse(document: Any, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    drawing, shapes, groups, holes = Drawing(complete=True), [], [], []
    for item in document["shapes"]:
        geometry, name = _geometry(item), str(item["label"] or "")
        flags = {**(item.get("flags") or {}), **item}
        if name == _BACKGROUND and not conventions.lists(name):
            holes.append(geometry)
            continue
        if is_set(flags.get("difficult")) or is_set(flags.get("ignore")):
            drawing.skipped["are marked as difficult or to ignore (neither objects nor background)"] += 1
            name = IGNORE
        shapes.append(Shape(geometry, name or None, one_object=item.get("shape_type") == "mask"))
        groups.append(item.get("group_id"))
    drawing.skipped[STRAY_NEGATIVES] += len(drawing.add_layer(merge_groups(shapes, groups), holes))
    return scaled(drawing, [float(document.get(side) or 0) for side in ("imageWidth", "imageHeight")], slide)


def _geometry(item: Any) -> shapely.Geometry:
    kind, xy = item.get("shape_type") or "polygon", np.array(item["points"], float).reshape(-1, 2)
    if kind in ("point", "points"):
        return shapely.multipoints(xy)
    if kind in ("line", "linestrip"):
        return stroke(xy)
    if kind == "circle":
        centre, edge = xy
        return ellipse(centre, np.eye(2) * np.linalg.norm(edge - centre))
    if kind == "mask":
        return outline_of_mask(_decode(item["mask"]), *np.floor(xy.min(axis=0)))
    if kind == "rectangle" and len(xy) == 2:
        return box(*xy.ravel())
    if kind not in ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"):
        raise InputError(f"it has a shape of the type {kind!r}, which is not read. Draw it as a polygon.")
    return outline(xy)


def _decode(text: str) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
            return np.asarray(picture.convert("L")) > 0
    except OSError as error:
        raise ValueError("a mask in it is not a PNG") from error


def _recognises(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


FORMAT = AnnotationFormat("LabelMe JSON", JSON_SUFFIXES, read_json_document, _recognises, _parse)
