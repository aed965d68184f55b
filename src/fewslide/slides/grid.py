"""Rectangles of pixels, and grids of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom, in level-0 pixels."""


class Window(NamedTuple):
    """A rectangle in the pixels of some view of a slide. It may reach past the slide's edge."""

    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    def level0(self, scale: float) -> Bounds:
        return self.x * scale, self.y * scale, self.right * scale, self.bottom * scale

    def intersection(self, other: Window) -> Window:
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Window(x, y, max(right - x, 0), max(bottom - y, 0))

    def slices_in(self, outer: Window) -> tuple[slice, slice]:
        """The rows and columns that this window takes up in an array that shows `outer`."""
        return slice(self.y - outer.y, self.bottom - outer.y), slice(self.x - outer.x, self.right - outer.x)


def assemble(
    window: Window,
    size: tuple[int, int],
    block_size: tuple[int, int],
    block_at: Callable[[int, int], np.ndarray | None],
    channels: tuple[int, ...] = (),
) -> np.ndarray:
    """Cut `window` from an image of `size` that is stored in blocks, given by column and row.

    What lies outside the image or in a missing block is 255: white in a picture, unlabelled in a mask.
    """
    pixels = np.full((window.height, window.width, *channels), 255, np.uint8)
    inside = window.intersection(Window(0, 0, *size))
    if not inside.width or not inside.height:
        return pixels
    width, height = block_size
    for row in range(inside.y // height, (inside.bottom - 1) // height + 1):
        for column in range(inside.x // width, (inside.right - 1) // width + 1):
            block = block_at(column, row)
            if block is not None:
                place = Window(column * width, row * height, block.shape[1], block.shape[0])
                shared = place.intersection(inside)
                pixels[shared.slices_in(window)] = block[shared.slices_in(place)]
    return pixels


def read_inside(
    window: Window,
    size: tuple[int, int],
    read: Callable[[Window], np.ndarray],
    channels: tuple[int, ...] = (),
) -> np.ndarray:
    """Cut `window` from an image of `size`, with 255 outside it, by a `read` that must stay inside it."""
    pixels = np.full((window.height, window.width, *channels), 255, np.uint8)
    inside = window.intersection(Window(0, 0, *size))
    if inside.width and inside.height:
        pixels[inside.slices_in(window)] = read(inside)
    return pixels


def cover(size: tuple[int, int], side: int, overlap: int = 0) -> list[Window]:
    """Windows in reading order that cover an image. The last of each row and column is cut at the edge."""
    xs, ys = (range(0, max(extent - overlap, 1), side - overlap) for extent in size)
    return [Window(x, y, min(side, size[0] - x), min(side, size[1] - y)) for y in ys for x in xs]


def whole_tiles(size: tuple[int, int], side: int, overlap: int = 0) -> list[Window]:
    """Like `cover`, but every window is whole: the last is moved inwards where the image is large enough."""
    last_x, last_y = (max(extent - side, 0) for extent in size)
    return [Window(min(w.x, last_x), min(w.y, last_y), side, side) for w in cover(size, side, overlap)]


def even_edges(extent: int, side: int) -> np.ndarray:
    """Return the edges that cut an extent into equal parts of about `side` pixels."""
    return np.linspace(0, extent, max(round(extent / side), 1) + 1).round().astype(int)
