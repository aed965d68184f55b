"""YOLO's text files: a box or an outline on each line, in fractions of the image's size."""

from pathlib import Path

import numpy as np
import shapely

from fewslide.annotations.class_lists import read_class_list, yolo_class_list
from fewslide.annotations.conventions import Conventions
from fewslide.annotations.formats.base import AnnotationFormat
from fewslide.annotations.limits import require_within_limits
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError
from fewslide.files import read_text
from fewslide.slides.slide import Slide


def _parse(path: Path, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
    """Read a label file. The study's classes name its numbers where no list of names lies near it."""
    require_within_limits(path, b"\n", 1)
    listing = yolo_class_list(path)
    if listing and listing.samefile(path):
        raise InputError("this is the list of classes, not a label file.")
    drawing = Drawing(complete=True, listed_classes=read_class_list(listing) if listing else ())
    names = drawing.listed_classes or conventions.classes
    for row, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        index, *numbers = _numbers(line, row)
        if not (index.is_integer() and 0 <= index < len(names)):
            source = listing.name if listing else "the study"
            raise InputError(
                f"line {row} has class {index:g}, but {source} has classes 0 to {len(names) - 1}."
            )
        if not all(-0.001 <= value <= 1.001 for value in numbers):
            raise InputError(f"line {row} is not in YOLO's units, which are shares of the image from 0 to 1.")
        if len(numbers) % 2:
            drawing.has_confidences |= numbers.pop() < 1
        xy, name = np.reshape(numbers, (-1, 2)) * slide.size, names[int(index)]
        if listing and not name:
            raise InputError(
                f"line {row} has class {index:g}, whose name is blank in {listing.name}. Name it there."
            )
        if len(xy) == 2:
            centre, size = xy
            drawing.shapes.append(
                Shape(shapely.box(*centre - size / 2, *centre + size / 2), name, is_box=True)
            )
        else:
            drawing.shapes.append(Shape(shapely.polygons(xy), name))
    return drawing


def _numbers(line: str, row: int) -> list[float]:
    message = (
        f"line {row} is not five numbers with decimal points (class, centre x, centre y, width and height), "
        "nor a class and the vertices of an outline."
    )
    try:
        numbers = [float(word) for word in line.split()]
    except ValueError as error:
        raise InputError(message) from error
    if len(numbers) < 5:
        raise InputError(message)
    return numbers


FORMAT = AnnotationFormat("YOLO", (".txt",), Path, lambda _: True, _parse, class_list=yolo_class_list)
