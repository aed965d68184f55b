"""Boxes drawn over slides, and crops of single objects."""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.models.colours import Colour
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide, View
from fewslide.tasks.detection.matching import first_choices
from fewslide.tasks.drawing import LINE_HEIGHT, draw_outline, font
from fewslide.tasks.windows import centred

GALLERY_LIMIT = 120
GALLERY_CROP = 160
MIN_CROP_SIDE = 48
DOT_BELOW_PX = 4
"""An object that is drawn smaller than this has no room for an outline."""
COMPLETE_COLOUR = (0, 70, 255)


def painted(
    picture: np.ndarray, scale: float, window: Window, labels: Labels, colours: Sequence[Colour]
) -> np.ndarray:
    picture, boxes = picture.copy(), first_choices(labels.boxes)
    is_dot = boxes.sizes.max(axis=1) < DOT_BELOW_PX * scale
    dots, boxes = boxes[is_dot], boxes[~is_dot]
    _draw_dots(picture, dots.centres / scale - window[:2], np.array(colours, np.uint8)[dots.classes])
    corners, owners = shapely.get_coordinates(boxes.polygons, return_index=True)
    corners = (corners / scale - window[:2]).round().astype(np.int32)
    ranges = pairwise(np.searchsorted(owners, np.arange(len(boxes) + 1)).tolist())
    widths = np.where(boxes.sizes[:, 0] / scale < 40, 2, 3).tolist()
    for (start, stop), width, index in zip(ranges, widths, boxes.classes.tolist(), strict=True):
        cv2.polylines(picture, [corners[start:stop]], True, colours[index], width)
    return picture


def _draw_dots(picture: np.ndarray, centres: np.ndarray, colours: np.ndarray) -> None:
    """Draw a square of 3 px round each centre. Where two overlap, the earlier one shows."""
    if not len(centres):
        return
    x, y = np.floor(centres).astype(int).T
    shown = np.flatnonzero((x >= 0) & (x < picture.shape[1]) & (y >= 0) & (y < picture.shape[0]))[::-1]
    ranks = np.zeros(picture.shape[:2], np.float32)
    ranks[y[shown], x[shown]] = np.arange(1, len(shown) + 1)
    ranks = cv2.dilate(ranks, np.ones((3, 3), np.uint8))
    palette = np.vstack([np.zeros(3, np.uint8), colours[shown]])
    cv2.copyTo(palette.take(ranks.astype(np.int32), axis=0), (ranks > 0).view(np.uint8), picture)


def draw_annotations(picture: np.ndarray, scale: float, labels: Labels, colours: Sequence[Colour]) -> None:
    values = labels.area.read(scale, Window(0, 0, picture.shape[1], picture.shape[0]))
    if labels.complete_classes is not None:
        for complete, colour in zip(labels.complete_classes.T, colours, strict=True):
            draw_outline(picture, complete[values], colour, width_px=2)
    draw_outline(picture, values == 0, COMPLETE_COLOUR, width_px=2)
    corners = (labels.boxes.xyxy / scale).round().astype(int).tolist()
    for (left, top, right, bottom), index in zip(corners, labels.boxes.classes, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), colours[index], 1 + (max(picture.shape) > 256))


def crop_classes(labels: Labels, view: View, classes: int, zoom_out: float) -> np.ndarray:
    return first_choices(labels.boxes).classes


def crops(labels: Labels, view: View, chosen: Sequence[int], zoom_out: float) -> list[tuple[Window, Labels]]:
    boxes, found = first_choices(labels.boxes), []
    for index in chosen:
        box = boxes[np.array([index])]
        side = round(zoom_out * max(1.3 * box.sizes.max() / view.scale, MIN_CROP_SIDE))
        found.append((centred((box.xyxy[0] / view.scale).tolist(), side, view), Labels(labels.area, box)))
    return found


def gallery(slide: Slide, labels: Labels, config: ModelConfig) -> Image.Image | None:
    """Return a sheet of the rare classes' detections, the most confident first, or None without any."""
    boxes = first_choices(labels.boxes)
    boxes = boxes[np.isin(boxes.classes, [config.classes.index(name) for name in config.rare_classes])]
    if not len(boxes):
        return None
    shown = min(len(boxes), GALLERY_LIMIT)
    columns, width, height = min(max(shown, 3), 8), GALLERY_CROP + 6, GALLERY_CROP + 2 * LINE_HEIGHT
    sheet = Image.new("RGB", (columns * width, math.ceil(shown / columns) * height + LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((3, 3), f"{shown} of {len(boxes)} rare finds, with confidence and x, y", "black", font())
    for index in range(shown):
        box = boxes[np.array([index])]
        view = slide.at(slide.mpp * 1.6 * float(box.sizes.max()) / GALLERY_CROP)
        left, top = (box.centres[0] / view.scale - GALLERY_CROP / 2).round().astype(int).tolist()
        window = Window(left, top, GALLERY_CROP, GALLERY_CROP)
        x, y = 3 + index % columns * width, LINE_HEIGHT + index // columns * height
        sheet.paste(
            Image.fromarray(
                painted(view.read(window), view.scale, window, Labels(labels.area, box), config.colours)
            ),
            (x, y),
        )
        caption = "{}\n{:.2f} at {:.0f}, {:.0f}".format(
            config.classes[box.classes[0]], box.scores[0], *box.centres[0]
        )
        draw.multiline_text((x, y + GALLERY_CROP + 2), caption, "black", font())
    return sheet
