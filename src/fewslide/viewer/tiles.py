"""Drawing the tiles of a slide, and of the layers over it. A pixel of level L spans 2^L level-0 pixels."""

import io
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from fewslide.annotations.conventions import IGNORE, REGION, REJECTED, normalise_name
from fewslide.errors import InputError
from fewslide.models.colours import class_colours
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import Slide
from fewslide.viewer.outlines import Outlines

SLIDE_TILE, LAYER_TILE = 256, 512
FINEST_LEVEL, COARSEST_LEVEL = -4, 16
DIFFERENCE = "Difference*"
_ROLES = {REGION: (20, 24, 33), IGNORE: (125, 130, 140), REJECTED: (90, 96, 108), DIFFERENCE: (0, 225, 255)}
_CLASS_COLOURS = 120
_COLOURS = np.zeros((128, 3), np.uint8)
_COLOURS[: _CLASS_COLOURS + len(_ROLES)] = [*class_colours(_CLASS_COLOURS), *_ROLES.values()]
_SOLID = len(_COLOURS)
"""Added to a colour's number for an edge or a dot. Without it, the colour is a translucent fill."""
_CLASS_PALETTE = np.column_stack([np.tile(_COLOURS, (2, 1)), [100] * _SOLID + [255] * (_SOLID - 1) + [0]])
_PERCENT_PALETTE = np.zeros((256, 4))
_PERCENT_PALETTE[:101, :3] = cv2.applyColorMap(
    np.linspace(0, 255, 101).astype(np.uint8), cv2.COLORMAP_PLASMA
)[:, 0, ::-1]
_PERCENT_PALETTE[:101, 3] = 190
_SMALLEST_OUTLINE_PX = 6
_PX_FOR_EACH_DOT = 30
_FEW = 2000
"""A class with no more objects than this is never thinned."""


class Tile(NamedTuple):
    level: int
    column: int
    row: int

    @property
    def scale(self) -> float:
        return 2.0**self.level

    def window(self, side: int, slide: Slide) -> Window:
        """Return the tile's pixels, cut at the slide's edge."""
        if FINEST_LEVEL <= self.level <= COARSEST_LEVEL and min(self.column, self.row) >= 0:
            whole = Window(0, 0, *(max(round(extent / self.scale), 1) for extent in slide.size))
            return Window(self.column * side, self.row * side, side, side).intersection(whole)
        raise InputError("there is no such tile.")


@dataclass(frozen=True)
class Content:
    """What a layer shows on one slide. Values and classes are indices into `classes`."""

    classes: Sequence[str]
    areas: Raster | None = None
    outlines: Outlines | None = None
    confidence: Raster | None = None
    """In percent. Objects carry their own."""


class Palette:
    """Gives each class one colour in all layers, in the order in which they are met."""

    def __init__(self) -> None:
        self._numbers = {normalise_name(name): _CLASS_COLOURS + index for index, name in enumerate(_ROLES)}
        self._lock = threading.Lock()

    def number(self, name: str) -> int:
        with self._lock:
            free = (len(self._numbers) - len(_ROLES)) % _CLASS_COLOURS
            return self._numbers.setdefault(normalise_name(name), free)

    def colour(self, name: str) -> list[int]:
        return _COLOURS[self.number(name)].tolist()

    def legend(self, names: Sequence[str]) -> list[dict[str, object]]:
        return [
            {
                "name": name,
                "number": (number := self.number(name)),
                "colour": f"#{bytes(_COLOURS[number]).hex()}",
            }
            for name in names
        ]


def slide_tile(slide: Slide, tile: Tile) -> bytes | None:
    """Return a tile of the slide as JPEG, or None if it lies outside."""
    window = tile.window(SLIDE_TILE, slide)
    if not window.width or not window.height:
        return None
    view = slide.at(slide.mpp * tile.scale)
    if abs(view.scale - tile.scale) * max(view.size) > tile.scale:  # The picture would slip under the layers.
        view = replace(view, step=view.step * tile.scale / view.scale, scale=tile.scale)
    return simplejpeg.encode_jpeg(np.ascontiguousarray(view.read(window)), 88, colorsubsampling="444")


def class_tile(
    content: Content, slide: Slide, tile: Tile, palette: Palette, hidden: Collection[int] = ()
) -> bytes | None:
    """Return a layer's tile as PNG, or None if it is empty. `hidden` are numbers in the palette."""
    window = tile.window(LAYER_TILE, slide)
    if not window.width or not window.height:
        return None
    numbers = np.full(256, UNLABELLED, np.uint8)
    for index, number in enumerate(map(palette.number, content.classes[:UNLABELLED])):
        numbers[index] = UNLABELLED if number in hidden else number
    pixels = np.full((window.height, window.width), UNLABELLED, np.uint8)
    if content.areas:
        padded = Window(window.x - 1, window.y - 1, window.width + 2, window.height + 2)
        values = cv2.LUT(content.areas.read(tile.scale, padded), numbers)
        is_edge = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
        pixels = (values | is_edge * np.uint8(_SOLID))[1:-1, 1:-1].copy()
    if outlines := content.outlines:
        near = _shown(outlines, slide, tile, window)
        _draw(
            pixels,
            outlines,
            near,
            numbers[outlines.classes[near].clip(max=UNLABELLED)] | _SOLID,
            tile,
            window,
        )
    return _png(pixels, _CLASS_PALETTE)


def confidence_tile(content: Content, slide: Slide, tile: Tile) -> bytes | None:
    """Return the tile of a layer's confidence as PNG, in the colours of `predict`'s confidence map."""
    window = tile.window(LAYER_TILE, slide)
    if not window.width or not window.height:
        return None
    pixels = np.full((window.height, window.width), UNLABELLED, np.uint8)
    if content.confidence:
        pixels[:] = content.confidence.read(tile.scale, window)
    elif outlines := content.outlines:
        near = _shown(outlines, slide, tile, window)
        percent = np.nan_to_num(100 * outlines.confidences[near], nan=UNLABELLED).round().astype(np.uint8)
        _draw(pixels, outlines, near, percent, tile, window, thickness=4)
    return _png(pixels, _PERCENT_PALETTE)


def _shown(outlines: Outlines, slide: Slide, tile: Tile, window: Window) -> np.ndarray:
    """Return the shapes to draw, the rare classes last. Dots are thinned, so their density stays legible."""
    near = outlines.near(
        Window(window.x - 4, window.y - 4, window.width + 8, window.height + 8).level0(tile.scale)
    )
    room = max(slide.size[0] * slide.size[1] / tile.scale**2 / _PX_FOR_EACH_DOT, _FEW)
    near = near[
        (outlines.crowding[near] < room) | (outlines.sides[near] >= _SMALLEST_OUTLINE_PX * tile.scale)
    ]
    return near[np.argsort(-outlines.crowding[near])]


def _draw(
    pixels: np.ndarray,
    outlines: Outlines,
    shapes: np.ndarray,
    values: np.ndarray,
    tile: Tile,
    window: Window,
    thickness: int = 2,
) -> None:
    """Draw large shapes as outlines, and small ones as dots."""
    shapes, values = shapes[values != UNLABELLED], values[values != UNLABELLED]
    is_dot = outlines.sides[shapes] < _SMALLEST_OUTLINE_PX * tile.scale
    x, y = np.floor(outlines.centres[shapes[is_dot]] / tile.scale - window[:2]).astype(int).T
    side = 5 if len(outlines) <= _FEW or tile.level <= 0 else 2
    for down, across in np.ndindex(side, side):
        rows, columns = y + down - side // 2, x + across - side // 2
        inside = (rows >= 0) & (rows < window.height) & (columns >= 0) & (columns < window.width)
        pixels[rows[inside], columns[inside]] = values[is_dot][inside]
    for value in np.unique(values[~is_dot]).tolist():
        chosen = shapes[~is_dot & (values == value)]
        corners, ends = outlines.corners_of(chosen)
        points = np.floor(corners / tile.scale - window[:2]).astype(np.int32)
        is_small = np.median(outlines.sides[chosen]) < 3 * _SMALLEST_OUTLINE_PX * tile.scale
        paths = [
            points[start:end] for start, end in zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
        ]
        cv2.polylines(pixels, paths, False, value, thickness // 2 if is_small else thickness)


def _png(pixels: np.ndarray, palette: np.ndarray) -> bytes | None:
    if pixels.min() == UNLABELLED:
        return None
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.putpalette(palette.astype(np.uint8).tobytes(), "RGBA")
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
