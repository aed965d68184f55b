"""Labels drawn over slides."""

import math

import cv2
import numpy as np
from PIL import Image, ImageDraw

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window
from fewslide.slides.slide import Slide
from fewslide.tasks import TASKS
from fewslide.tasks.drawing import LINE_HEIGHT, font

OVERLAY_SIDE = 2048


def confident(predicted: Labels, config: ModelConfig) -> Labels:
    """Return the prediction without the boxes below the model's threshold."""
    return Labels(predicted.area, predicted.boxes[predicted.boxes.scores >= config.confidence])


def painted(
    picture: np.ndarray, scale: float, window: Window, labels: Labels, config: ModelConfig
) -> np.ndarray:
    """Return `picture`, which shows `window` at `scale`, with the labels drawn in the model's colours."""
    return TASKS[config.task].pictures.painted(picture, scale, window, labels, config.colours)


def overlay(slide: Slide, labels: Labels, config: ModelConfig) -> Image.Image:
    """Return a picture of the whole slide with its prediction, above a key to the colours."""
    view = slide.overview(config.mpp, OVERLAY_SIDE)
    picture = Image.fromarray(painted(view.read_whole(), view.scale, view.whole, labels, config))
    entry = max(round(font().getlength(name)) for name in config.classes) + 2 * LINE_HEIGHT
    columns = max(picture.width // entry, 1)
    height = picture.height + LINE_HEIGHT * math.ceil(len(config.classes) / columns) + 6
    sheet = Image.new("RGB", (max(picture.width, entry), height), "white")
    sheet.paste(picture)
    draw = ImageDraw.Draw(sheet)
    for index, (name, colour) in enumerate(zip(config.classes, config.colours, strict=True)):
        x, y = 6 + index % columns * entry, picture.height + 6 + index // columns * LINE_HEIGHT
        draw.rectangle((x, y, x + 14, y + 14), colour)
        draw.text((x + 20, y), name, "black", font())
    return sheet


def confidence_picture(percent: np.ndarray) -> Image.Image:
    """Return the values as an indexed picture: dark blue at 0, yellow at 100, and white for none."""
    palette = np.full((256, 3), 255, np.uint8)
    levels = np.linspace(0, 256, 101).clip(max=255).astype(np.uint8)
    palette[:101] = cv2.applyColorMap(levels[:, None], cv2.COLORMAP_PLASMA)[:, 0, ::-1]
    picture = Image.fromarray(percent)
    picture.putpalette(palette.tobytes())
    return picture
