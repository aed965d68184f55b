"""Cutting an image into the frozen encoder's tiles, and running its graph on them. It needs no PyTorch."""

from collections.abc import Sequence

import numpy as np

from fewslide.models.device import Device
from fewslide.models.openvino import Graph
from fewslide.threads import allowed_cores, cpu_threads, prefetch

TILE = 224
"""Images are encoded in tiles of about this side, since attention costs the square of the area."""


def tiling(extent: int, multiple: int) -> tuple[int, int]:
    """Return how many tiles lie along one side of an image, and their side, to which the image is resized."""
    count = max(round(extent / TILE), 1)
    return count, max(round(extent / count / multiple), 1) * multiple


def encode_tile(graph: Graph, tile: np.ndarray, device: Device, streams: int) -> np.ndarray:
    """Return the (h, w, D) features of an (H, W, 3) tile of 0 to 1. The usual size has a faster program."""
    shape = (1, *tile.shape) if tile.shape == (TILE, TILE, 3) else None
    return graph.compiled(device, streams, shape)(np.ascontiguousarray(tile[None]))[0][0]


def encode_tiles(graph: Graph, tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Encode a tile on each core, or too few tiles on all cores together."""
    # The predictor's streams call at once, and each is told of only its own share of the cores.
    own, device = cpu_threads(), Device("cpu", False, max(allowed_cores(), cpu_threads()))
    if len(tiles) < device.streams and own == device.threads:
        return np.stack([encode_tile(graph, tile, device, 1) for tile in tiles])
    workers = own * device.streams // device.threads
    encoded = prefetch(
        lambda tile: encode_tile(graph, tile, device, device.streams), tiles, workers * (workers > 1)
    )
    return np.stack(list(encoded))
