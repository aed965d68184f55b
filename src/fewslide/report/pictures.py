"""Labels drawn over slides."""

import math
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewslide.annotations.labels import Labels
from fewslide.metrics.boxes import first_choices
from fewslide.models.bundle import Card
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import Slide

OVERLAY_SIDE = 2048
GALLERY_LIMIT = 120
_CROP, _LINE = 160, 22
_FONT = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", 13)


def confident(predicted: Labels, card: Card) -> Labels:
    """What a user gets of a prediction that was made for scoring."""
    return Labels(predicted.area, predicted.boxes[predicted.boxes.scores >= card.confidence])


def painted(picture: np.ndarray, scale: float, window: Window, labels: Labels, card: Card) -> np.ndarray:
    """`picture`, which shows `window` at `scale`, with classes tinted or boxes drawn."""
    picture = picture.copy()
    if card.task == "segment":
        values = labels.area.read(scale, window)
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(card.colours)] = card.colours
        tinted = cv2.addWeighted(picture, 0.5, palette[values], 0.5, 0)
        np.copyto(picture, tinted, where=(values != UNLABELLED)[..., None])
    boxes = first_choices(labels.boxes)
    corners = (boxes.xyxy / scale - [window.x, window.y] * 2).round().astype(int)
    for (left, top, right, bottom), index in zip(corners.tolist(), boxes.classes, strict=True):
        cv2.rectangle(
            picture, (left, top), (right, bottom), card.colours[index], 2 if right - left < 40 else 3
        )
    return picture


def overlay(slide: Slide, labels: Labels, card: Card) -> Image.Image:
    """The whole slide with its prediction, above a key to the colours."""
    view = slide.overview(card.mpp, OVERLAY_SIDE)
    picture = Image.fromarray(painted(view.read(view.whole), view.scale, view.whole, labels, card))
    entry = max(round(_FONT.getlength(name)) for name in card.classes) + 2 * _LINE
    columns = max(picture.width // entry, 1)
    height = picture.height + _LINE * math.ceil(len(card.classes) / columns) + 6
    sheet = Image.new("RGB", (max(picture.width, entry), height), "white")
    sheet.paste(picture)
    draw = ImageDraw.Draw(sheet)
    for index, (name, colour) in enumerate(zip(card.classes, card.colours, strict=True)):
        x, y = 6 + index % columns * entry, picture.height + 6 + index // columns * _LINE
        draw.rectangle((x, y, x + 14, y + 14), colour)
        draw.text((x + 20, y), name, "black", _FONT)
    return sheet


def gallery(slide: Slide, labels: Labels, card: Card) -> Image.Image | None:
    """Crops of the finds of rare classes, the most confident first. None if there is no such find."""
    boxes = first_choices(labels.boxes)
    boxes = boxes[np.isin(boxes.classes, [card.classes.index(name) for name in card.rare_classes])]
    if not len(boxes):
        return None
    shown = min(len(boxes), GALLERY_LIMIT)
    columns, width, height = min(max(shown, 3), 8), _CROP + 6, _CROP + 2 * _LINE
    sheet = Image.new("RGB", (columns * width, math.ceil(shown / columns) * height + _LINE), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((3, 3), f"{shown} of {len(boxes)} rare finds, with confidence and x, y", "black", _FONT)
    for index in range(shown):
        box = boxes[np.array([index])]
        view = slide.at(slide.mpp * 1.6 * float(box.sizes.max()) / _CROP)
        left, top = (box.centres[0] / view.scale - _CROP / 2).round().astype(int).tolist()
        window = Window(left, top, _CROP, _CROP)
        x, y = 3 + index % columns * width, _LINE + index // columns * height
        sheet.paste(
            Image.fromarray(painted(view.read(window), view.scale, window, Labels(labels.area, box), card)),
            (x, y),
        )
        caption = "{}\n{:.2f} at {:.0f}, {:.0f}".format(
            card.classes[box.classes[0]], box.scores[0], *box.centres[0]
        )
        draw.multiline_text((x, y + _CROP + 2), caption, "black", _FONT)
    return sheet
