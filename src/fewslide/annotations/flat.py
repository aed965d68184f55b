"""What the formats for flat images share: boxes, groups, and the image size that a file states."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from shapely import affinity

from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError
from fewslide.slides.slide import Slide


def box(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> shapely.Geometry:
    """A rectangle, turned clockwise about its centre as CVAT turns it."""
    if not np.isfinite((left, top, right, bottom, degrees)).all():
        raise InputError("a box has a coordinate that is not a number. Delete that box.")
    upright = shapely.box(left, top, right, bottom)
    return affinity.rotate(upright, degrees) if degrees else upright


def is_set(flag: object) -> bool:
    """Whether a flag is on. Tools write it as a number, a truth value or text."""
    return str(flag).strip().casefold() in ("1", "1.0", "true")


def merge_groups(shapes: Sequence[Shape], groups: Sequence[object]) -> list[Shape]:
    """Make one object of the areas that share a class and a group. A group of None is no group."""
    merged, members = [], defaultdict(list)
    for shape, group in zip(shapes, groups, strict=True):
        if group is None or shapely.get_dimensions(shape.geometry) < 2:
            merged.append(shape)
        else:
            members[shape.name, str(group)].append(shape.geometry)
    for (name, _), parts in members.items():
        merged.append(Shape(shapely.geometrycollections(parts), name, one_object=True))
    return merged


def scaled(drawing: Drawing, stated: Sequence[float], slide: Slide) -> Drawing:
    """Scale shapes from the `stated` size of the image that they were drawn on to the slide's size."""
    if any(stated) and not all(stated):
        raise InputError("it states only one of its image's width and height. Fill in the other.")
    width, height = stated if all(stated) else slide.size
    across, down = slide.size[0] / width, slide.size[1] / height
    if not (across > 0 and down > 0 and abs(across / down - 1) <= 0.01 + 1 / min(width, height)):
        raise InputError(
            f"it was drawn on an image of {width:g} x {height:g} px, which is not the shape of "
            f"{slide.path.name} ({slide.size[0]} x {slide.size[1]} px). Check that the files belong together."
        )
    drawing.transform(lambda xy: xy * (across, down))
    return drawing
