"""Plain, pyramidal and OME TIFF."""

import math
import threading
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree

from fewslide.errors import InputError
from fewslide.slides.decoded import STRIP_ROWS, decoded, require_decodable
from fewslide.slides.formats.base import Level, PictureReader, not_brightfield, same_shape
from fewslide.slides.formats.jpeg_tiles import JpegTiles, read_part
from fewslide.slides.formats.samples import packed
from fewslide.slides.grid import Window, assemble

MAX_SIDE_OF_MACRO = 4096
MAX_TILE_SIDE = 16384
_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TIFF_UNIT_MICRONS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}


class TiffReader(PictureReader):
    def __init__(self, path: Path, mask: bool, key: Hashable) -> None:
        self._tiff, self._mask, self._key = tifffile.TiffFile(path), mask, key
        self._lock = threading.Lock()
        series = max(self._tiff.series, key=lambda each: each.keyframe.size)  # Never the label or the macro.
        base = series.keyframe
        others = [each for each in self._tiff.series if each is not series]
        for page in (each.keyframe for each in others if not _is_reduced_copy(each.keyframe, base)):
            if page.size == base.size or min(page.imagewidth, page.imagelength) > MAX_SIDE_OF_MACRO:
                raise InputError("it holds several scans. Export each as a file of its own.")
        # tifffile starts a new series wherever a pyramid changes its step.
        later = [level.keyframe for other in others for level in other.levels]
        pages = [level.keyframe for level in series.levels]
        pages += [page for page in later if _is_reduced_copy(page, base)]
        self._pages = [page for page in pages if _downsample(base, page)]
        for page in self._pages:
            _require_decodable_parts(page)
        is_rgb = len(series.shape) == 3 and _decodes_to_rgb(base)
        if mask:
            self._check_mask(series, is_rgb)
        elif not is_rgb or series.dtype != np.uint8:
            raise not_brightfield(f"{series.dtype} {base.photometric.name} pixels with axes {series.axes}")
        self._channels = (min(base.samplesperpixel, 4) if mask else 3,) if is_rgb else (4,) * self.wide
        self.levels = [
            Level((page.imagewidth, page.imagelength), _downsample(base, page)) for page in self._pages
        ]
        self.description, self.mpp = base.description, self._stated_mpp(base)

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

    def _check_mask(self, series: Any, is_rgb: bool) -> None:
        page = series.keyframe
        if not (series.dtype == np.uint8 if is_rgb else len(series.shape) == 2):
            raise InputError("it is not a mask of one band or of 8-bit RGB. Save it as one of those.")
        self.lossy = page.compression == tifffile.COMPRESSION.JPEG
        self.wide = series.dtype not in (np.uint8, bool)
        if series.dtype == bool:
            self.palette = np.array([[0] * 3, [255] * 3])
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            self.palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        self.sparse = not all(page.databytecounts)

    def _stated_mpp(self, page: Any) -> float | None:
        if self._tiff.is_ome:
            images = ElementTree.fromstring(self._tiff.ome_metadata).findall(".//{*}Pixels")
            pixels = next(image for image in images if int(image.get("SizeX")) == page.imagewidth)
            unit = _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
            return float(pixels.get("PhysicalSizeX", 0)) * unit or None
        unit = _TIFF_UNIT_MICRONS.get(int(page.resolutionunit), 0)
        return (
            unit / page.resolution[0] if unit and "XResolution" in page.tags and page.resolution[0] else None
        )

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        return JpegTiles(self._pages[level], self._lock) if JpegTiles.fits(self._pages[level]) else None

    def read(self, level: int, window: Window) -> np.ndarray:
        if tiles := self.jpeg_tiles(level):
            return tiles.read(window)
        page, size = self._pages[level], self.levels[level].size
        if not page.is_tiled:
            with self._lock:
                whole = decoded((self._key, level), lambda: map(self._bands, _strips(page)))
            return assemble(window, size, size, lambda *_: whole, self._channels)
        columns, rows = math.ceil(size[0] / page.tilewidth), math.ceil(size[1] / page.tilelength)
        planes = page.samplesperpixel if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 1

        def tile_at(column: int, row: int) -> np.ndarray | None:
            indices = [(plane * rows + row) * columns + column for plane in range(planes)]
            if not all(page.databytecounts[index] for index in indices):
                return None
            parts = [self._tile(page, index) for index in indices]
            return self._bands(np.dstack(parts) if planes > 1 else parts[0])

        return assemble(window, size, (page.tilewidth, page.tilelength), tile_at, self._channels)

    def _tile(self, page: Any, index: int) -> np.ndarray:
        with self._lock:
            decode = page.decode
        return decode(read_part(page, index, self._lock), index, jpegtables=page.jpegtables)[0][0]

    def _bands(self, pixels: np.ndarray) -> np.ndarray:
        if self.wide:
            return packed(pixels.reshape(pixels.shape[:2]))
        if not self._channels:
            return pixels.reshape(pixels.shape[:2]).astype(np.uint8, copy=False)
        if pixels.shape[2] == 4 and not self._mask:
            return np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
        return pixels[..., : self._channels[0]]


def _require_decodable_parts(page: Any) -> None:
    if not page.is_tiled:
        require_decodable((page.imagewidth, page.imagelength))
    elif page.tilewidth * page.tilelength > MAX_TILE_SIDE**2:
        raise InputError(
            f"its tiles are {page.tilewidth} x {page.tilelength} px, above the limit of {MAX_TILE_SIDE} x "
            f"{MAX_TILE_SIDE}. Save it with tiles of 512 px."
        )


def _strips(page: Any) -> Iterator[np.ndarray]:
    pixels = page.asarray()
    pixels = np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels
    return (pixels[top : top + STRIP_ROWS] for top in range(0, len(pixels), STRIP_ROWS))


def _decodes_to_rgb(page: Any) -> bool:
    jpeg = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    return jpeg or page.photometric == tifffile.PHOTOMETRIC.RGB


def _is_reduced_copy(page: Any, base: Any) -> bool:
    """Not a label or a macro picture, which have other shapes."""
    fits = same_shape((page.imagewidth, page.imagelength), (base.imagewidth, base.imagelength))
    return page.is_reduced and page.is_tiled and page.samplesperpixel == base.samplesperpixel and fits


def _downsample(base: Any, page: Any) -> float:
    """A level's factor: the whole number that explains its width, else the ratio of the widths.

    It is 0 for a level that seems padded to whole tiles, whose size says nothing of its scale.
    """
    ratio = base.imagewidth / page.imagewidth
    if abs(base.imagewidth / round(ratio) - page.imagewidth) < 1.001:
        return float(round(ratio))
    return 0 if page.is_tiled and page.imagewidth % page.tilewidth == 0 else ratio
