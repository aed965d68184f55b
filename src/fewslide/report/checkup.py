"""check.html: a study's problems, counts and annotations, in one file that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import Colour
from fewslide.report.html import counted, filled, jpeg
from fewslide.slides.likeness import glance
from fewslide.slides.rasters import UNLABELLED, Area
from fewslide.slides.slide import Slide

LARGEST_SIDE = 512
TOTAL_PIXELS = 24_000_000
"""Of all thumbnails together, which keeps the page under 20 MB."""
TISSUE_COLOUR, SEARCHED_COLOUR = (40, 40, 40), (0, 160, 255)


def thumbnail_side(count: int) -> int:
    return min(int((TOTAL_PIXELS / max(count, 1)) ** 0.5), LARGEST_SIDE)


def thumbnail(
    slide: Slide, side: int, tissue: Area, labels: Labels | None, colours: Sequence[Colour], boxes: bool
) -> str:
    """The slide with its tissue outlined and its labels drawn, as a data URL."""
    look = glance(slide, side)
    picture = look.picture
    _outline(picture, tissue.read(look.scale, look.window) != UNLABELLED, TISSUE_COLOUR)
    if labels:
        values = labels.area.read(look.scale, look.window)
        for value in set(np.unique(values).tolist()) - {UNLABELLED}:
            inside, colour = values == value, SEARCHED_COLOUR if boxes else colours[value]
            if not boxes:
                picture[inside] = picture[inside] * 0.55 + np.multiply(colour, 0.45)
            _outline(picture, inside, colour)
        corners = (labels.boxes.xyxy / look.scale).round().astype(int).tolist()
        for (left, top, right, bottom), index in zip(corners, labels.boxes.classes, strict=True):
            cv2.rectangle(picture, (left, top), (right, bottom), colours[index], 1 + (side > 256))
    return jpeg(picture, 70)


def _outline(picture: np.ndarray, inside: np.ndarray, colour: Colour) -> None:
    contours, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, colour, 1)


def render_checkup(contents: Mapping[str, Any]) -> str:
    problems = len(contents["problems"])
    headline = f"{counted(problems, 'problem')} to mend." if problems else "The study is ready to train."
    return filled("check.html", headline=headline, **contents)
