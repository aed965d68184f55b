"""One find in Confirm's gallery: its picture, and the mark that an answer makes."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import shapely
import simplejpeg

from fewslide.annotations.conventions import REGION
from fewslide.annotations.labels import Boxes
from fewslide.annotations.marks import Mark
from fewslide.slides.grid import Window
from fewslide.study.table import Row
from fewslide.viewer.finds.candidates import Candidates

CONTEXT = 2.5
"""A crop is this many times as wide as its object."""
_FEWEST_PIXELS = 48
_FRACTION_BITS = 4


@dataclass(frozen=True)
class Find:
    id: str
    """A UUID from the slide and the place, so it is the same in every gallery and after a restart."""
    row: Row
    outline: shapely.Polygon
    name: str
    """The class in whose gallery it stands."""
    confidence: float | None
    """That of this class. Predictions do not state it for an object of another class."""
    counted_as: str | None
    """The class that the model gives it, or None below the model's threshold."""

    @classmethod
    def of(cls, row: Row, candidates: Candidates, index: int, classes: Sequence[str], name: str) -> Find:
        box, column = candidates.boxes[np.array([index])], classes.index(name)
        outline, first = box.polygons[0], int(box.classes[0])
        place = f"fewslide:{row.slide.key}:{box.xyxy[0].round(1).tolist()}"
        is_stated = column == first or not candidates.is_estimate
        is_counted = candidates.is_estimate or box.scores[0] >= candidates.threshold
        return cls(
            str(uuid.uuid5(uuid.NAMESPACE_URL, place)),
            row,
            shapely.transform(outline, lambda xy: xy.round(2)),
            name,
            round(float(candidates.scores[index, column]), 4) if is_stated else None,
            classes[first] if is_counted else None,
        )

    def mark(self, answer: str) -> Mark:
        """Return the mark for an answer: a class, or `REJECTED` for no object. It has the find's id."""
        return Mark(self.id, answer, self.outline)

    def to_json(self) -> dict[str, Any]:
        """Return all but the row, which the page names in its own way. `bounds` are in level-0 pixels."""
        facts = {key: getattr(self, key) for key in ("id", "name", "confidence", "counted_as")}
        return facts | {"bounds": list(self.outline.bounds)}

    def crop(self, side: int = 224) -> bytes:
        """Return a square JPEG of the object in its surroundings, with a thin line just outside it."""
        left, top, right, bottom = self.outline.bounds
        width = max(CONTEXT * max(right - left, bottom - top), _FEWEST_PIXELS)
        view = self.row.slide.at(self.row.slide.mpp * width / side)
        x, y = (round(total / 2 / view.scale - side / 2) for total in (left + right, top + bottom))
        picture = view.read(Window(x, y, side, side)).copy()
        ring = shapely.get_coordinates(self.outline.buffer(3 * view.scale).exterior) / view.scale - (x, y)
        corners = ((ring - 0.5) * 2**_FRACTION_BITS).round().astype(np.int32)
        for colour, thickness in (((0, 0, 0), 2), ((120, 255, 60), 1)):
            cv2.polylines(picture, [corners], True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
        return simplejpeg.encode_jpeg(picture, 90)


def answered(boxes: Boxes, marks: Sequence[Mark]) -> np.ndarray:
    """Return whether each box has its centre under a mark, or a mark's centre near its own."""
    is_answered = np.zeros(len(boxes), bool)
    if marks:
        areas = np.array([mark.area for mark in marks], object)
        is_answered[shapely.STRtree(areas).query(shapely.points(boxes.centres), "intersects")[0]] = True
        spots = shapely.point_on_surface(areas[[mark.name != REGION for mark in marks]])
        middles = shapely.box(*(boxes.centres - boxes.sizes / 3).T, *(boxes.centres + boxes.sizes / 3).T)
        is_answered[shapely.STRtree(spots).query(middles, "intersects")[0]] = True
    return is_answered
