"""A small map of what was measured on a slide."""

import io
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image

from fewslide.measuring.layers import Objects
from fewslide.measuring.names import Named
from fewslide.models.colours import Colour, class_colours
from fewslide.slides.grid import Bounds
from fewslide.study.class_roles import tumour_classes

WIDTH, HEIGHT = 210, 130
LEFT_OUT, PLAIN = (226, 226, 226), (240, 214, 228)
"""The colours of tissue that was not measured, and of measured tissue that has no class."""
_GLASS, _LEFT_OUT, _PLAIN, _FRAME = range(252, 256)
_MANY = 300
"""More objects than this are drawn as single pixels."""


def colours_of(classes: Sequence[Sequence[Named]]) -> dict[Named, Colour]:
    """Return a colour for each class of each source. The tumour gets the warm one."""
    named = [each for own in classes for each in own]
    first = next(iter(tumour_classes([each.name for each in named])), 0)
    return dict(zip(named, class_colours(len(named), first), strict=True))


def paled(colour: Colour) -> Colour:
    """Return the colour of an area that objects are drawn on."""
    red, green, blue = (round(255 - 0.4 * (255 - value)) for value in colour)
    return red, green, blue


def draw_map(
    named: Sequence[Sequence[Named]],
    scale: float,
    tissue: np.ndarray,
    measured: np.ndarray,
    classes: tuple[int, np.ndarray] | None,
    objects: Mapping[int, Objects],
    hot_spots: Sequence[Bounds],
) -> bytes:
    """Return a PNG of the tissue. `classes` is a source's position, and its values on the same grid."""
    starts = np.cumsum([0, *map(len, named)]).tolist()
    x, y, width, height = cv2.boundingRect(tissue.view(np.uint8)) if tissue.any() else (0, 0, 1, 1)
    zoom = min(WIDTH / width, HEIGHT / height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)

    def small(image: np.ndarray) -> np.ndarray:
        part = image[y : y + height, x : x + width].view(np.uint8)
        return cv2.resize(part, size, interpolation=cv2.INTER_NEAREST_EXACT)

    def placed(xy: np.ndarray) -> np.ndarray:
        return np.clip(((xy / scale - (x, y)) * zoom).astype(int), 0, np.array(size) - 1)

    inside = np.minimum(small(classes[1]).astype(int) + starts[classes[0]], _GLASS) if classes else _PLAIN
    pixels = np.where(small(measured), inside, np.where(small(tissue), _LEFT_OUT, _GLASS)).astype(np.uint8)
    for position, found in objects.items():
        centres, values = placed(found.centres), np.minimum(found.classes + starts[position], _GLASS)
        pixels[centres[:, 1], centres[:, 0]] = values
        if len(found) <= _MANY:
            for centre, value in zip(centres.tolist(), values.tolist(), strict=True):
                cv2.circle(pixels, centre, 3, value, cv2.FILLED)
    for bounds in hot_spots:
        cv2.rectangle(pixels, *placed(np.reshape(bounds, (2, 2))).tolist(), _FRAME)

    palette = np.zeros((256, 3), np.uint8)
    palette[_GLASS:_FRAME] = (255, 255, 255), LEFT_OUT, PLAIN
    for index, (each, colour) in enumerate(list(colours_of(named).items())[:_GLASS]):
        palette[index] = paled(colour) if objects and each.source not in objects else colour
    picture, buffer = Image.fromarray(pixels), io.BytesIO()
    picture.putpalette(palette.tobytes())
    picture.save(buffer, "PNG")
    return buffer.getvalue()
