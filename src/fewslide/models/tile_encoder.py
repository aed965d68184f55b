"""Cutting an image into the frozen encoder's tiles, and running its graph on them. It needs no PyTorch."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from cachetools import LRUCache, cached

from fewslide.models.device import Device
from fewslide.models.encoder_graph import PATCH
from fewslide.models.openvino import Graph, Setup
from fewslide.threads import allowed_cores, cpu_threads, prefetch

TILE = 224
"""Images are encoded in tiles of about this side, since attention costs the square of the area."""
REMEMBERED_TILES = 768
"""More than one row of windows holds, on a slide of 25 mm at 1 µm/px."""
GLASS_LEVEL, GLASS_NOISE, DUST_SHARE = 192, 12, 0.002
"""Plain glass is this bright or more, and all but this share of it is within the noise of its colour."""
_WHOLE_TILE = 1, TILE, TILE, 3


def tiling(extent: int, multiple: int) -> tuple[int, int]:
    """Return how many tiles lie along one side of an image, and their side, to which the image is resized."""
    count = max(round(extent / TILE), 1)
    return count, max(round(extent / count / multiple), 1) * multiple


def encode_tiles(graph: Graph, tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (N, h, w, D) features of (H, W, 3) tiles of 0 to 1. A few tiles each get all the cores."""
    # The predictor's streams call at once, and each is told of only its own share of the cores.
    own, device = cpu_threads(), Device("cpu", False, max(allowed_cores(), cpu_threads()))
    streams = 1 if len(tiles) < device.streams and own == device.threads else device.streams
    setup, workers = Setup(device, streams, _WHOLE_TILE), own * streams // device.threads
    grids = prefetch(lambda tile: graph.run(tile[None], setup), tiles, workers if workers > 1 else 0)
    return np.concatenate(list(grids))


class WindowEncoder:
    """Does for uint8 windows what `PatchFeatures` does, and keeps what `reduce` makes of each tile's grid.

    A tile that two windows share is encoded once. So are all tiles of plain glass of one colour.
    """

    def __init__(self, graph: Graph, reduce: Callable[[np.ndarray], np.ndarray], device: Device) -> None:
        setup = Setup(replace(device, bf16=False), device.streams, _WHOLE_TILE)

        @cached(LRUCache(REMEMBERED_TILES), key=_contents, condition=threading.Condition())
        def encoded(tile: np.ndarray) -> np.ndarray:
            return reduce(graph.run(tile[None] / np.float32(255), setup))[0]

        self._encoded, self._workers = encoded, device.streams if device.streams > 1 else 0

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (h, w, K) grid of (H, W, 3) pixels."""
        (rows, height), (columns, width) = (tiling(extent, PATCH) for extent in pixels.shape[:2])
        fitted = cv2.resize(pixels, (columns * width, rows * height), interpolation=cv2.INTER_LINEAR_EXACT)
        tiles = (_flat_if_glass(tile) for row in np.vsplit(fitted, rows) for tile in np.hsplit(row, columns))
        grids = list(prefetch(self._encoded, tiles, self._workers))
        return np.vstack(
            [np.hstack(grids[start : start + columns]) for start in range(0, len(grids), columns)]
        )


def _flat_if_glass(tile: np.ndarray) -> np.ndarray:
    """Return the tile, or for plain glass a tile of one rounded colour."""
    colour = np.median(tile[::PATCH, ::PATCH], axis=(0, 1))
    alike = cv2.countNonZero(cv2.inRange(tile, colour - GLASS_NOISE, colour + GLASS_NOISE))
    if colour.min() < GLASS_LEVEL or alike < (1 - DUST_SHARE) * tile[..., 0].size:
        return tile
    return np.tile((8 * np.rint(colour / 8)).clip(max=255).astype(np.uint8), (*tile.shape[:2], 1))


def _contents(tile: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return tile.shape, hashlib.sha256(tile.tobytes()).digest()
