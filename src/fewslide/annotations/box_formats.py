"""YOLO text, Pascal VOC and COCO: formats that box every object of a flat image."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import shapely
from defusedxml import DefusedXmlException, ElementTree

from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError, located
from fewslide.files import read_text
from fewslide.slides.slide import Slide


def yolo_class_list(path: Path) -> Path | None:
    """labelImg's list of classes, which gives the numbers in that folder their meaning."""
    listing = path.with_name("classes.txt")
    return listing if listing.is_file() else None


def read_yolo(path: Path, slide: Slide, classes: list[str]) -> Drawing:
    listing = yolo_class_list(path)
    if path == listing:
        raise InputError("this is the list of classes, not a label file.")
    if listing:
        with located(listing.name):
            classes = [line.strip() for line in read_text(listing).rstrip().splitlines()]
    width, height = slide.size
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            index, x, y, w, h = (float(word) for word in line.split())
        except ValueError as error:
            raise InputError(
                f"line {number} is not five numbers with decimal points: class, centre x, centre y, "
                "width and height."
            ) from error
        if index not in range(len(classes)):
            source = "classes.txt" if listing else "the study"
            raise InputError(
                f"line {number} has class {index:g}, but {source} has classes 0 to {len(classes) - 1}."
            )
        if not all(0 <= value <= 1.001 for value in (x, y, w, h)):
            raise InputError(
                f"line {number} is not in YOLO's units, which are shares of the image from 0 to 1."
            )
        box = shapely.box(
            (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        )
        shapes.append(Shape(box, classes[int(index)]))
    return Drawing(shapes, complete=True)


def read_voc(path: Path, slide: Slide) -> Drawing:
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise InputError(
                f"this XML starts with <{root.tag}>, so it is not Pascal VOC. "
                "Import it into QuPath and export GeoJSON."
            )
        stated = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        boxes = [
            (
                [float(item.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")],
                item.findtext("name"),
            )
            for item in root.findall("object")
        ]
    except (ElementTree.ParseError, DefusedXmlException, LookupError, TypeError, ValueError) as error:
        raise InputError(f"the file is not valid Pascal VOC ({error}).") from error
    return _scaled(boxes, stated, slide)


def parse_coco(document: Any, slide: Slide) -> Drawing:
    """The boxes of the image with the slide's file name or, failing that, its stem."""
    try:
        named = [(PureWindowsPath(image["file_name"]), image) for image in document["images"]]
        images = [pair for pair in named if pair[0].name == slide.path.name]
        images = images or [pair for pair in named if pair[0].stem == slide.path.stem]
        if len(images) > 1:
            images = [pair for pair in images if slide.path.parts[-len(pair[0].parts) :] == pair[0].parts]
        if len(images) != 1:
            raise InputError(f"the COCO file must list exactly one image named {slide.path.name}.")
        image = images[0][1]
        names = {category["id"]: str(category["name"]) for category in document["categories"]}
        boxes = []
        for item in document["annotations"]:
            if item["image_id"] == image["id"]:
                x, y, width, height = map(float, item["bbox"])
                name = "Ignore*" if int(item.get("iscrowd") or 0) else names[item["category_id"]]
                boxes.append(([x, y, x + width, y + height], name))
        stated = [float(image.get(side) or 0) for side in ("width", "height")]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"the file is not valid COCO ({error!r}).") from error
    # In x1, y1, x2, y2 read as x, y, width, height, no box is narrower than its distance from the edge.
    if len(boxes) > 4 and all(box[2] > 2 * box[0] and box[3] > 2 * box[1] for box, _ in boxes):
        raise InputError(
            "its boxes look like x1, y1, x2, y2. COCO's bbox is x, y, width, height: convert them."
        )
    return _scaled(boxes, stated, slide)


def _scaled(boxes: list[tuple[list[float], Any]], stated: list[float], slide: Slide) -> Drawing:
    """Bring boxes drawn on a copy of the `stated` size to the slide."""
    width, height = stated if all(stated) else slide.size
    across, down = slide.size[0] / width, slide.size[1] / height
    if not abs(across / down - 1) <= 0.01 + 1 / min(width, height):
        raise InputError(
            f"the boxes were drawn on an image of {width:g} x {height:g} px, which is not the shape of "
            f"{slide.path.name} ({slide.size[0]} x {slide.size[1]} px). Check that the files belong together."
        )
    if not all(math.isfinite(edge) for box, _ in boxes for edge in box):
        raise InputError("a box has a coordinate that is not a number.")
    shapes = [
        Shape(shapely.box(left * across, top * down, right * across, bottom * down), name)
        for (left, top, right, bottom), name in boxes
    ]
    return Drawing(shapes, complete=True)
