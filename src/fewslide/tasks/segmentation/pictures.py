"""Classes tinted over slides, and crops of one class."""

from collections.abc import Sequence

import cv2
import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.models.colours import Colour
from fewslide.slides.grid import Window, whole_tiles
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import View
from fewslide.tasks.drawing import draw_outline
from fewslide.tasks.windows import value_shares

CROP_SIDE = 128


def painted(
    picture: np.ndarray, scale: float, window: Window, labels: Labels, colours: Sequence[Colour]
) -> np.ndarray:
    values, palette = labels.area.read(scale, window), np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    tinted = cv2.addWeighted(picture, 0.5, palette.take(values, axis=0), 0.5, 0)
    return cv2.copyTo(picture, (values == UNLABELLED).view(np.uint8), tinted)


def draw_annotations(picture: np.ndarray, scale: float, labels: Labels, colours: Sequence[Colour]) -> None:
    values = labels.area.read(scale, Window(0, 0, picture.shape[1], picture.shape[0]))
    for value in set(np.unique(values).tolist()) - {UNLABELLED}:
        inside = values == value
        picture[inside] = picture[inside] * 0.55 + np.multiply(colours[value], 0.45)
        draw_outline(picture, inside, colours[value])


def crop_classes(labels: Labels, view: View, classes: int, zoom_out: float) -> np.ndarray:
    """Return the class that fills over half of each tile, or -1."""
    shares = value_shares(labels.area, view, _tiles(view, zoom_out), classes)
    return np.where(shares.max(axis=1) > 0.5, shares.argmax(axis=1), -1)


def crops(labels: Labels, view: View, chosen: Sequence[int], zoom_out: float) -> list[tuple[Window, Labels]]:
    tiles = _tiles(view, zoom_out)
    return [(tiles[index], labels) for index in chosen]


def _tiles(view: View, zoom_out: float) -> list[Window]:
    return whole_tiles(view.size, round(CROP_SIDE * zoom_out))
