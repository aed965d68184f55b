"""YOLO text, Pascal VOC, CreateML and COCO: formats that mark every object of a flat image."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE
from fewslide.annotations.limits import require_modest
from fewslide.annotations.markup import number
from fewslide.annotations.shapes import MALFORMED, Drawing, Shape
from fewslide.errors import InputError, located
from fewslide.files import read_text
from fewslide.slides.slide import Slide

NEEDS_OUTLINES = "it holds boxes or run lengths, but segmentation needs outlines or a mask."


def yolo_class_list(path: Path) -> Path | None:
    """labelImg's list of classes, which gives the numbers in that folder their meaning."""
    listing = path.with_name("classes.txt")
    return listing if listing.is_file() else None


def read_yolo(path: Path, slide: Slide, classes: Sequence[str]) -> Drawing:
    listing = yolo_class_list(path)
    if path == listing:
        raise InputError("this is the list of classes, not a label file.")
    require_modest(path, b"\n", 1)
    if listing:
        with located(listing.name):
            classes = [line.strip() for line in read_text(listing).rstrip().splitlines()]
            if not classes:
                raise InputError("the file is empty. List the classes in it, one on each line.")
    width, height = slide.size
    shapes = []
    for row, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            index, x, y, w, h = (float(word) for word in line.split())
        except ValueError as error:
            raise InputError(
                f"line {row} is not five numbers with decimal points: class, centre x, centre y, "
                "width and height."
            ) from error
        if index not in range(len(classes)):
            source = "classes.txt" if listing else "the study"
            raise InputError(
                f"line {row} has class {index:g}, but {source} has classes 0 to {len(classes) - 1}."
            )
        if not all(0 <= value <= 1.001 for value in (x, y, w, h)):
            raise InputError(f"line {row} is not in YOLO's units, which are shares of the image from 0 to 1.")
        box = shapely.box(
            (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        )
        shapes.append(Shape(box, classes[int(index)]))
    return Drawing(shapes, complete=True, listed_classes=classes if listing else ())


def parse_voc(root: Element, slide: Slide) -> Drawing:
    stated = [number((root.findtext(f"size/{side}") or "").strip() or "0") for side in ("width", "height")]
    shapes = []
    for item in root.findall("object"):
        edges = (number(item.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
        shapes.append(Shape(_box(*edges), item.findtext("name")))
    return _scaled(shapes, stated, slide)


def parse_createml(document: Any, slide: Slide) -> Drawing:
    """labelImg's JSON, in which a box is given by its centre."""
    try:
        shapes = []
        for item in _entry_of(slide, document, "image")["annotations"]:
            x, y, w, h = (float(item["coordinates"][key]) for key in ("x", "y", "width", "height"))
            shapes.append(Shape(_box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), str(item["label"])))
    except MALFORMED as error:
        raise InputError(f"the file is not valid CreateML ({error!r}). Export it again.") from error
    return Drawing(shapes, complete=True)


def parse_coco(document: Any, slide: Slide, outlines: bool) -> Drawing:
    """The slide's boxes or, with `outlines`, its polygons."""
    try:
        image = _entry_of(slide, document["images"], "file_name")
        names = {_id(category["id"]): str(category["name"]) for category in document["categories"]}
        shapes = []
        for item in document["annotations"]:
            if _id(item["image_id"]) == _id(image["id"]):
                crowd = bool(float(item.get("iscrowd") or 0))
                geometry = _coco_outline(item) if outlines and not crowd else _coco_box(item)
                shapes.append(Shape(geometry, IGNORE if crowd else names[_id(item["category_id"])]))
        stated = [float(image.get(side) or 0) for side in ("width", "height")]
    except MALFORMED as error:
        raise InputError(f"the file is not valid COCO ({error!r}). Export it again.") from error
    # In x1, y1, x2, y2 read as x, y, width, height, no box is narrower than its distance from the edge.
    bounds = shapely.bounds([shape.geometry for shape in shapes]).reshape(-1, 4)
    overhang = all(stated) and (bounds[:, 2:] > np.multiply(stated, 1.01)).any()
    if not outlines and (len(bounds) > 4 or overhang) and (bounds[:, 2:] > 2 * bounds[:, :2]).all():
        raise InputError(
            "its boxes look like x1, y1, x2, y2. COCO's bbox is x, y, width, height: convert them."
        )
    return _scaled(shapes, stated, slide)


def _id(value: Any) -> str:
    """Some tools write an id as a number in one place and as text in another."""
    return str(value).strip().removesuffix(".0")


def _coco_box(item: Any) -> shapely.Geometry:
    x, y, width, height = map(float, item["bbox"])
    return _box(x, y, x + width, y + height)


def _coco_outline(item: Any) -> shapely.Geometry:
    rings = item.get("segmentation")
    if not rings or not isinstance(rings, list):
        raise InputError(NEEDS_OUTLINES)
    return shapely.multipolygons([shapely.polygons(np.array(ring, float).reshape(-1, 2)) for ring in rings])


def _entry_of(slide: Slide, entries: Any, key: str) -> Any:
    """The entry with the slide's file name or, failing that, its stem."""
    named = [(PureWindowsPath(entry[key]), entry) for entry in entries]
    found = [pair for pair in named if pair[0].name == slide.path.name]
    found = found or [pair for pair in named if pair[0].stem == slide.path.stem]
    if len(found) > 1:
        found = [pair for pair in found if slide.path.parts[-len(pair[0].parts) :] == pair[0].parts]
    if len(found) != 1:
        raise InputError(f"the file must list exactly one image named {slide.path.name}.")
    return found[0][1]


def _box(*edges: float) -> shapely.Geometry:
    if not np.isfinite(edges).all():
        raise InputError("a box has a coordinate that is not a number. Delete that box.")
    return shapely.box(*edges)


def _scaled(shapes: list[Shape], stated: list[float], slide: Slide) -> Drawing:
    """Bring shapes drawn on a copy of the `stated` size to the slide."""
    if any(stated) and not all(stated):
        raise InputError("it states only one of its image's width and height. Fill in the other.")
    width, height = stated if all(stated) else slide.size
    across, down = slide.size[0] / width, slide.size[1] / height
    if not (across > 0 and down > 0 and abs(across / down - 1) <= 0.01 + 1 / min(width, height)):
        raise InputError(
            f"it was drawn on an image of {width:g} x {height:g} px, which is not the shape of "
            f"{slide.path.name} ({slide.size[0]} x {slide.size[1]} px). Check that the files belong together."
        )
    drawing = Drawing(shapes, complete=True)
    drawing.transform(lambda xy: xy * (across, down))
    return drawing
