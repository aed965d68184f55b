"""COCO's JSON, with the fields that CVAT adds to it."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from fewslide.annotations.conventions import IGNORE, Conventions
from fewslide.annotations.flat import box, is_set, scaled
from fewslide.annotations.formats.base import AnnotationFormat, ImageIndex
from fewslide.annotations.json import JSON_SUFFIXES, read_json_document
from fewslide.annotations.run_lengths import decompress, outline_of_runs
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.errors import InputError
from fewslide.slides.slide import Slide

_SAME_BOX_PX = 1.5


class CocoFile(ImageIndex):
    def __init__(self, document: Any) -> None:
        super().__init__((image["file_name"], image) for image in document["images"])
        items = document["annotations"]
        self._names = {_id(category["id"]): str(category["name"]) for category in document["categories"]}
        self._items = defaultdict[str, list[Any]](list)
        for item in items:
            self._items[_id(item["image_id"])].append(item)
        used = {_id(item.get("category_id")) for item in items}
        self._used_names = [name for key, name in self._names.items() if key in used]
        self._has_outlines = any(item.get("segmentation") for item in items)
        self._only_crowds = all(is_set(item.get("iscrowd")) for item in items)

    def drawing(self, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
        image = self.entry_of(slide)
        drawing = Drawing(complete=True, listed_classes=self._used_names)
        for item in self._items.get(_id(image["id"]), []):
            ignored = self._is_crowd(item) or is_set(item.get("ignore"))
            drawing.skipped["are marked as crowds or to ignore (neither objects nor background)"] += ignored
            name = IGNORE if ignored else self._names[_id(item["category_id"])]
            drawing.shapes.append(self._shape(item, name, outlines))
        stated = [float(image.get(side) or 0) for side in ("width", "height")]
        _refuse_corner_boxes([shape.geometry for shape in drawing.shapes if shape.is_box], stated)
        return scaled(drawing, stated, slide)

    def _is_crowd(self, item: Any) -> bool:
        """Whether an item is a crowd. `iscrowd` alone does not tell: CVAT sets it on every brushed mask."""
        is_brushed = isinstance(item.get("segmentation"), dict) and (_is_cvat(item) or self._only_crowds)
        return is_set(_attributes(item).get("is_crowd")) or (is_set(item.get("iscrowd")) and not is_brushed)

    def _shape(self, item: Any, name: str, outlines: bool) -> Shape:
        outline = _outline(item["segmentation"]) if item.get("segmentation") else None
        if outline and (outlines or not item.get("bbox")):
            return Shape(outline, name, one_object=True)
        x, y, width, height = map(float, item["bbox"])
        stated = box(x, y, x + width, y + height, float(_attributes(item).get("rotation") or 0))
        if outline and np.allclose(outline.bounds, (x, y, x + width, y + height), rtol=0, atol=_SAME_BOX_PX):
            return Shape(outline, name, one_object=True)
        # Beside outlines, CVAT's rectangle is one more way to draw an area.
        return Shape(stated, name, is_box=not (_is_cvat(item) and self._has_outlines))


def _id(value: Any) -> str:
    """Return an id as text. Some tools write it as a number in one place and as text in another."""
    return str(value).strip().removesuffix(".0")


def _attributes(item: Any) -> dict[str, Any]:
    return item["attributes"] if isinstance(item.get("attributes"), dict) else {}


def _is_cvat(item: Any) -> bool:
    return "occluded" in _attributes(item)


def _outline(segmentation: Any) -> shapely.Geometry:
    if isinstance(segmentation, dict):
        counts, (height, width) = segmentation["counts"], map(int, segmentation["size"])
        by_column = outline_of_runs(decompress(counts) if isinstance(counts, str) else counts, height, width)
        return shapely.transform(by_column, np.fliplr)
    listed = segmentation if isinstance(segmentation[0], list) else [segmentation]
    rings = [np.array(ring, float).reshape(-1, 2) for ring in listed]
    return shapely.MultiPolygon([shapely.polygons(ring) for ring in rings if len(ring) > 2])


def _refuse_corner_boxes(boxes: list[shapely.Geometry], stated: list[float]) -> None:
    """Raise if the boxes seem to be x1, y1, x2, y2: each is then wider than its distance from the edge."""
    bounds = shapely.bounds(boxes).reshape(-1, 4)
    overhang = all(stated) and (bounds[:, 2:] > np.multiply(stated, 1.01)).any()
    if (len(bounds) > 4 or overhang) and (bounds[:, 2:] > 2 * bounds[:, :2]).all():
        raise InputError(
            "its boxes look like x1, y1, x2, y2. COCO's bbox is x, y, width, height: convert them."
        )


def _recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document


FORMAT = AnnotationFormat(
    "COCO", JSON_SUFFIXES, read_json_document, _recognises, CocoFile.drawing, index=CocoFile
)
