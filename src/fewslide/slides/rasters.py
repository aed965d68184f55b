"""Label images that are read a window at a time, at any scale."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import imagecodecs
import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.samples import unpacked
from fewslide.slides.grid import Bounds, Window, assemble, cover, read_inside
from fewslide.slides.mask_codes import CLEAR, COLOUR, REACH, Histogram, sharpened
from fewslide.slides.readers import decoding, open_mask_file

UNLABELLED = 255


class Raster(Protocol):
    """A value for each point of a slide: a class index, 0 for plain area, or UNLABELLED."""

    def read(self, scale: float, window: Window) -> np.ndarray:
        """Return (height, width) uint8: the value at the centre of each pixel of `scale` level-0 pixels."""
        ...

    def touches(self, bounds: Bounds) -> bool:
        """Whether anything in the bounds may be labelled. It may err towards True."""
        ...


def value_counts(values: np.ndarray) -> np.ndarray:
    """Return the (256,) histogram of up to 4096 x 4096 values. OpenCV is fast, but counts in floats."""
    return cv2.calcHist([values], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def nearest(
    read: Callable[[Window], np.ndarray], scale: float, window: Window, place: Bounds, size: tuple[int, int]
) -> np.ndarray:
    """Sample an image of `size` that is stretched over `place`, in parts of bounded size."""
    step_x, step_y = (place[2] - place[0]) / size[0], (place[3] - place[1]) / size[1]
    columns = np.floor(((np.arange(window.x, window.right) + 0.5) * scale - place[0]) / step_x).astype(int)
    rows = np.floor(((np.arange(window.y, window.bottom) + 0.5) * scale - place[1]) / step_y).astype(int)
    values = np.empty((window.height, window.width), np.uint8)
    for part in cover((window.width, window.height), max(int(4096 * min(step_x / scale, 1)), 1)):
        xs, ys = columns[part.x : part.right], rows[part.y : part.bottom]
        source = read(Window(int(xs[0]), int(ys[0]), int(xs[-1] - xs[0]) + 1, int(ys[-1] - ys[0]) + 1))
        values[part.y : part.bottom, part.x : part.right] = source[ys - ys[0]].take(xs - xs[0], axis=1)
    return values


def _enclosing(bounds: Bounds, scale: float) -> Window:
    x, y = (int(np.floor(edge / scale + 1e-6)) for edge in bounds[:2])
    right, bottom = (int(np.ceil(edge / scale - 1e-6)) for edge in bounds[2:])
    return Window(x, y, max(right - x, 1), max(bottom - y, 1))


@dataclass(frozen=True)
class MaskFile:
    """A PNG or TIFF of values, stretched over `place`. `mask_codes` defines the codes of its pixels."""

    path: Path
    place: Bounds
    legend: tuple[tuple[int, int], ...] = ()
    """Codes in rising order, each with the value that it stands for. Without it, codes are values."""
    drawn: tuple[int, ...] = ()
    """The codes of a mask with smoothed edges, of which its other codes are blends."""

    @classmethod
    def over(cls, path: Path, *areas: Window) -> MaskFile:
        """Place a mask of any resolution over the level-0 area that has its aspect ratio, or refuse it."""
        width, height = open_mask_file(path).levels[0].size
        area = min(areas, key=lambda area: abs(width * area.height / area.width - height))
        if abs(width * area.height / area.width - height) > 1 + area.height / area.width:
            raise InputError(
                f"{path.name} is {width} x {height} px, which is not the shape of its slide "
                f"({area.width} x {area.height} px). A mask must cover the whole slide, at any resolution."
            )
        return cls(path, area.level0(1))

    @property
    def size(self) -> tuple[int, int]:
        return open_mask_file(self.path).levels[0].size

    @property
    def scale(self) -> float:
        return (self.place[2] - self.place[0]) / self.size[0]

    def read(self, scale: float, window: Window) -> np.ndarray:
        return nearest(self._values, scale, window, self.place, self.size)

    def touches(self, bounds: Bounds) -> bool:
        return bool((self.read(self.scale, _enclosing(bounds, self.scale)) != UNLABELLED).any())

    def parts(self) -> Iterator[np.ndarray]:
        """Yield the codes of the whole mask as it is stored, a part at a time."""
        return (self._codes(part) for part in cover(self.size, 2048))

    def codes(self) -> set[int]:
        return set(Histogram.of(self.parts()).pixels)

    def _codes(self, window: Window) -> np.ndarray:
        reader = open_mask_file(self.path)
        with decoding(self.path):
            pixels = reader.read(0, window)  # Level 0 alone: other programs average values in a pyramid.
        if reader.wide:
            return unpacked(pixels)
        if pixels.ndim == 2:
            return pixels
        red, green, blue = (pixels[..., band].astype(np.int32) for band in range(3))
        codes = np.where((red == green) & (red == blue), red, COLOUR + (red << 16 | green << 8 | blue))
        return np.where(pixels[..., 3] == 0, CLEAR, codes) if pixels.shape[2] == 4 else codes

    def _drawn_codes(self, window: Window) -> np.ndarray:
        if not self.drawn:
            return self._codes(window)
        x, y, width, height = window
        around = Window(x - REACH, y - REACH, width + 2 * REACH, height + 2 * REACH)
        around = around.intersection(Window(0, 0, *self.size))
        return sharpened(self._codes(around), self.drawn)[window.slices_in(around)]

    def _values(self, window: Window) -> np.ndarray:
        def inside(part: Window) -> np.ndarray:
            codes = self._drawn_codes(part)
            if not self.legend:
                return np.minimum(codes, UNLABELLED).astype(np.uint8)  # CLEAR wraps round to UNLABELLED.
            known, values = np.transpose(self.legend)
            return values[np.searchsorted(known, codes)]

        return read_inside(window, self.size, inside)


@dataclass(frozen=True)
class Filled:
    """A raster that is 0 inside a rectangle, and unlabelled outside."""

    place: Bounds

    def read(self, scale: float, window: Window) -> np.ndarray:
        def pixel(part: Window) -> np.ndarray:
            return read_inside(part, (1, 1), lambda _: np.zeros((1, 1), np.uint8))

        return nearest(pixel, scale, window, self.place, (1, 1))

    def touches(self, bounds: Bounds) -> bool:
        return True


@dataclass(frozen=True)
class Layers:
    """Areas, each with the value that it gets. Where they overlap, the first wins."""

    layers: tuple[tuple[Raster, int], ...]

    def read(self, scale: float, window: Window) -> np.ndarray:
        values = np.full((window.height, window.width), UNLABELLED, np.uint8)
        for area, value in reversed(self.layers):
            values[area.read(scale, window) != UNLABELLED] = value
        return values

    def touches(self, bounds: Bounds) -> bool:
        return any(area.touches(bounds) for area, value in self.layers if value != UNLABELLED)


class Mosaic:
    """A slide-sized label image held as compressed blocks on a grid. Blocks never set are unlabelled."""

    def __init__(self, size: tuple[int, int], scale: float, side: int = 512) -> None:
        self.size, self.scale, self._side = size, scale, side
        self._blocks: dict[tuple[int, int], bytes] = {}

    def put(self, x: int, y: int, values: np.ndarray) -> None:
        """Write values, with their top left corner at x and y."""
        window, side = Window(x, y, values.shape[1], values.shape[0]), self._side
        cells = _enclosing(window.level0(1), side)
        for row in range(cells.y, cells.bottom):
            for column in range(cells.x, cells.right):
                place = Window(column * side, row * side, side, side)
                shared = place.intersection(window)
                block = np.empty((side, side), np.uint8) if shared == place else self._cut(place)
                block[shared.slices_in(place)] = values[shared.slices_in(window)]
                if block.min() != UNLABELLED:
                    self._blocks[column, row] = imagecodecs.zstd_encode(block, level=1)

    def _block(self, column: int, row: int) -> np.ndarray | None:
        if (column, row) not in self._blocks:
            return None
        values = imagecodecs.zstd_decode(self._blocks[column, row])
        return np.frombuffer(values, np.uint8).reshape(self._side, -1)

    def _cut(self, window: Window) -> np.ndarray:
        return assemble(window, self.size, (self._side, self._side), self._block)

    def read(self, scale: float, window: Window) -> np.ndarray:
        if scale == self.scale:
            return self._cut(window)
        return nearest(self._cut, scale, window, Window(0, 0, *self.size).level0(self.scale), self.size)

    def touches(self, bounds: Bounds) -> bool:
        cells = _enclosing(bounds, self.scale * self._side)
        columns, rows = range(cells.x, cells.right), range(cells.y, cells.bottom)
        return any((column, row) in self._blocks for row in rows for column in columns)


@dataclass(frozen=True, eq=False)
class Area:
    """A part of a slide, such as its tissue, held as a small boolean image with a smoothed edge."""

    pixels: np.ndarray
    scale: float

    def read(self, scale: float, window: Window) -> np.ndarray:
        step = scale / self.scale
        x, y = ((start + 0.5) * step - 0.5 for start in (window.x, window.y))
        matrix = np.array([[step, 0, x], [0, step, y]])
        inside = cv2.warpAffine(
            self.pixels.view(np.uint8),
            matrix,
            (window.width, window.height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return inside - np.uint8(1)  # 1 becomes 0, and 0 wraps round to UNLABELLED.

    def touches(self, bounds: Bounds) -> bool:
        near = _enclosing(bounds, self.scale)
        return bool(
            self.pixels[max(near.y - 1, 0) : near.bottom + 1, max(near.x - 1, 0) : near.right + 1].any()
        )


@dataclass(frozen=True)
class Without:
    """A raster with an area taken out of it."""

    kept: Raster
    removed: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        clear = self.removed.read(scale, window) == UNLABELLED
        return np.where(clear, self.kept.read(scale, window), np.uint8(UNLABELLED))

    def touches(self, bounds: Bounds) -> bool:
        return self.kept.touches(bounds)
