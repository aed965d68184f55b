"""From the probabilities of tiles to a picture of classes."""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from fewslide.live.tiles import SlideTile, TileGrid
from fewslide.slides.grid import Bounds
from fewslide.slides.rasters import UNLABELLED


def paint(
    probabilities: Mapping[SlideTile, np.ndarray],
    values: np.ndarray,
    grid: TileGrid,
    bounds: Bounds,
    size: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest of `values` for each pixel, and its probability: UNLABELLED and 0 off the tiles.

    Probabilities are interpolated across cells and tiles, so that borders are smooth.
    """
    steps = np.subtract(bounds[2:], bounds[:2]) / size
    corner, end = (np.array([grid.xs[index], grid.ys[index]]) * grid.scale for index in (0, -1))
    mosaic = _mosaic(probabilities, grid, (end - corner) / steps)
    cell = (end - corner) / mosaic.shape[:0:-1]
    (scale_x, scale_y), (x, y) = steps / cell, (bounds[:2] + steps / 2 - corner) / cell - 0.5
    matrix = np.array([[scale_x, 0, x], [0, scale_y, y]])

    def stretched(plane: np.ndarray, kernel: int, border: int) -> np.ndarray:
        return cv2.warpAffine(plane, matrix, size, flags=kernel | cv2.WARP_INVERSE_MAP, borderMode=border)

    classes, best = np.full(size[::-1], UNLABELLED, np.uint8), np.zeros(size[::-1], np.float32)
    for index in np.unique(mosaic.argmax(0)):
        own = stretched(mosaic[index], cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        np.putmask(classes, own > best, values[index])
        np.maximum(best, own, out=best)
    is_known = stretched(mosaic.any(0).view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    return np.where(is_known, classes, np.uint8(UNLABELLED)), best * is_known


def _mosaic(probabilities: Mapping[SlideTile, np.ndarray], grid: TileGrid, pixels: np.ndarray) -> np.ndarray:
    """Join the tiles as (values, height, width), with no more cells than the picture has `pixels` there."""
    rows, columns, count = next(iter(probabilities.values())).shape
    across, down = len(grid.xs) - 1, len(grid.ys) - 1
    width, height = min(columns, math.ceil(pixels[0] / across)), min(rows, math.ceil(pixels[1] / down))
    mosaic = np.zeros((count, down, height, across, width), np.float32)
    for tile, own in probabilities.items():
        line, column = np.searchsorted(grid.ys, tile.window.y), np.searchsorted(grid.xs, tile.window.x)
        for index in range(count):
            plane = np.ascontiguousarray(own[..., index])
            mosaic[index, line, :, column] = cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)
    return mosaic.reshape(count, down * height, across * width)
