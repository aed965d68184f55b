"""CreateML's JSON, in which a box is given by its centre. labelImg writes it."""

from typing import Any

from fewslide.annotations.conventions import Conventions
from fewslide.annotations.flat import box
from fewslide.annotations.formats.base import AnnotationFormat, ImageIndex
from fewslide.annotations.json import JSON_SUFFIXES, read_json_document
from fewslide.annotations.shapes import Drawing, Shape
from fewslide.slides.slide import Slide


class CreateMLFile(ImageIndex):
    def __init__(self, document: Any) -> None:
        super().__init__((entry["image"], entry["annotations"]) for entry in document)

    def drawing(self, slide: Slide, conventions: Conventions, outlines: bool) -> Drawing:
        shapes = []
        for item in self.entry_of(slide):
            x, y, w, h = (float(item["coordinates"][key]) for key in ("x", "y", "width", "height"))
            shapes.append(
                Shape(box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), str(item["label"]), is_box=True)
            )
        return Drawing(shapes, complete=True)


def _recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "annotations" in first


FORMAT = AnnotationFormat(
    "CreateML", JSON_SUFFIXES, read_json_document, _recognises, CreateMLFile.drawing, index=CreateMLFile
)
