"""Pyramidal OME-TIFF masks, written a tile at a time."""

from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from fewslide.slides.grid import Window, cover
from fewslide.slides.rasters import UNLABELLED, Mosaic, Raster
from fewslide.slides.readers import open_mask_file
from fewslide.slides.slide import View
from fewslide.threads import prefetch

PREDICTION_MARK = "fewslide prediction"
"""The tag in every mask and shape that we write, so that none is taken for an annotation."""
_TILE = 512


def is_predicted_mask(path: Path) -> bool:
    """Return whether fewslide wrote a mask."""
    return PREDICTION_MARK in open_mask_file(path).description


def write_mask(path: Path, raster: Raster, view: View, pyramid: bool = True, workers: int = 0) -> None:
    """Write `raster` at the resolution of `view`. Coarser levels take samples, never averages.

    Without `pyramid` the file is for our own use and leaves out empty tiles, which others would read as 0.
    """
    sizes = [view.size]
    while pyramid and (len(sizes) < 2 or max(sizes[-1]) > _TILE):
        sizes.append((max(sizes[-1][0] // 2, 1), max(sizes[-1][1] // 2, 1)))

    def encoded(values: np.ndarray) -> bytes:
        padding = [(0, _TILE - side) for side in values.shape]
        return imagecodecs.deflate_encode(np.pad(values, padding, constant_values=UNLABELLED), level=1)

    blank = encoded(np.zeros((0, 0), np.uint8)) if pyramid else b""

    # Each level is sampled from the one before, as that is written. Reading `raster` again would cost more.
    halves = [Mosaic(size, view.scale * 2**level, _TILE // 2) for level, size in enumerate(sizes[1:], 1)]

    def tile(level: int, window: Window) -> bytes:
        source, scale = halves[level - 1] if level else raster, view.scale * 2**level
        if window[:2] != (0, 0) and not source.touches(window.level0(scale)):  # tifffile inspects the first.
            return blank
        values = source.read(scale, window)
        if level < len(halves):
            # Odd and even pixels take turns, which keeps the samples near the centres.
            top, left = (min(1 - level % 2, side - 1) for side in values.shape)
            halves[level].put(window.x // 2, window.y // 2, values[top::2, left::2])
        return encoded(values)

    metadata = {"axes": "YX", "Name": PREDICTION_MARK, "PhysicalSizeX": view.mpp, "PhysicalSizeY": view.mpp}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        for level, (width, height) in enumerate(sizes):
            role = {"subfiletype": 1} if level else {"subifds": len(sizes) - 1, "metadata": metadata}
            writer.write(
                prefetch(partial(tile, level), cover((width, height), _TILE), workers),
                shape=(height, width),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="zlib",
                **role,
            )
