"""Slides of any size, laid out from a cohort's real regions and saved as Aperio does.

Regions are enlarged to the slide's resolution, so their JPEG tiles are smoother than a scanner's.
"""

import math
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from fewslide.files import atomic, flush_to_disk
from fewslide.loading.study import load_study
from fewslide.slides.grid import Window, assemble, cover

TILE = 256
GLASS = 240


def regions_of(study_path, most=36):
    """Square crops of the test rows at the working resolution, and that resolution."""
    study = load_study(study_path)
    views = [row.slide.at(study.settings.mpp) for row in study.rows if row.split == "test"]
    side = int(np.median([min(view.size) for view in views])) // 128 * 128
    fitting = [view for view in views if min(view.size) >= side]
    chosen = fitting[:: max(len(fitting) // most, 1)][:most]
    return [view.read(Window(0, 0, side, side)) for view in chosen], study.settings.mpp


def kept_mosaic(folder, study_path, mm2, mpp, side=None, pieces=1):
    """Return a slide in `folder` with about `mm2` of tissue, which fills it unless it has a `side`.

    It is written only if it is not there yet.
    """
    fills, side = side is None, side or round(math.sqrt(mm2) * 1000 / mpp / 64) * 64
    path = folder / f"{study_path.resolve().parent.name}-{mm2:g}mm2-{side}px-{mpp:g}um.svs"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            write_mosaic(partial, study_path, side, mpp, mm2 * (100 if fills else 1), pieces)
    return path


def write_mosaic(path, study_path, side, mpp, tissue_mm2, pieces=1):
    """A square slide with `pieces` x `pieces` squares of tissue. Returns the area of tissue, in mm²."""
    regions, working = regions_of(study_path)
    cell = round(len(regions[0]) * working / mpp)
    pitch, cell_mm2 = math.ceil(side / cell / pieces), (cell * mpp / 1000) ** 2
    wanted = min(round(tissue_mm2 / cell_mm2 / pieces**2), pitch**2)
    across, period = math.ceil(math.sqrt(wanted)), math.isqrt(len(regions))

    def region_at(column, row):
        x, y = column % pitch, row % pitch
        return row % period * period + column % period if x < across and y * across + x < wanted else None

    @cache
    def picture(index, size):
        if index is None:
            return np.full((size, size, 3), GLASS, np.uint8)
        kernel = cv2.INTER_CUBIC if size > len(regions[0]) else cv2.INTER_AREA
        return cv2.resize(regions[index], (size, size), interpolation=kernel)

    @cache
    def encoded(size, x, y, indices):
        window = Window(x, y, TILE, TILE)
        pixels = assemble(
            window, (x + TILE, y + TILE), (size, size), lambda c, r: picture(indices[r][c], size), (3,)
        )
        return imagecodecs.jpeg8_encode(pixels, level=80)

    def tiles(factor):
        size = cell // factor
        for window in cover((side // factor,) * 2, TILE):
            columns, rows = (range(at // size, (at + TILE - 1) // size + 1) for at in window[:2])
            indices = tuple(tuple(region_at(column, row) for column in columns) for row in rows)
            yield encoded(size, window.x % size, window.y % size, indices)

    write_svs(path, (side, side), mpp, (1, 4, 16, 32)[: 3 + (side > 50_000)], tiles)
    cells = cover((side, side), cell)
    filled = [w.width * w.height for w in cells if region_at(w.x // cell, w.y // cell) is not None]
    return sum(filled) * (mpp / 1000) ** 2


def write_svs(path, size, mpp, factors, tiles):
    """Write a level for each of the `factors`, whose JPEG tiles `tiles(factor)` yields in reading order."""
    width, height = size
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for factor in factors:
            writer.write(
                tiles(factor),
                shape=(height // factor, width // factor, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                description=f"Aperio Image Library\n{width}x{height}|AppMag = {10 / mpp:g}|MPP = {mpp}",
                metadata=None,
            )
    flush_to_disk(Path(path))  # Or the writing would go on while it is timed.
