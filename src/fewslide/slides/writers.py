"""Pyramidal OME-TIFF masks, written a tile at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from fewslide.slides.grid import cover
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import View

PREDICTION_MARK = "fewslide prediction"
"""Stands in every mask and shape that we write, so that none is taken for an annotation."""
_TILE = 512


def write_mask(path: Path, raster: Raster, view: View, pyramid: bool = True) -> None:
    """Write `raster` at the resolution of `view`. Coarser levels take samples, never averages.

    Without `pyramid` the file is for our own use and leaves out empty tiles, which others would read as 0.
    """
    sizes = [view.size]
    while pyramid and (len(sizes) < 2 or max(sizes[-1]) > _TILE):
        sizes.append((max(sizes[-1][0] // 2, 1), max(sizes[-1][1] // 2, 1)))

    def tiles(level: int) -> Iterator[np.ndarray | None]:
        scale = view.scale * 2**level
        blank = np.full((_TILE, _TILE), UNLABELLED, np.uint8) if pyramid else None
        for index, window in enumerate(cover(sizes[level], _TILE)):
            needed = index == 0 or raster.touches(window.level0(scale))  # tifffile inspects the first.
            yield raster.read(scale, window) if needed else blank

    metadata = {"axes": "YX", "Name": PREDICTION_MARK, "PhysicalSizeX": view.mpp, "PhysicalSizeY": view.mpp}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        for level, (width, height) in enumerate(sizes):
            role = {"subfiletype": 1} if level else {"subifds": len(sizes) - 1, "metadata": metadata}
            writer.write(
                tiles(level),
                shape=(height, width),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="zlib",
                compressionargs={"level": 1},
                buffersize=1 << 24,
                **role,
            )
