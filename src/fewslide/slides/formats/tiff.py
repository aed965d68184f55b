"""Plain, pyramidal, ImageJ and OME TIFF."""

import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from defusedxml import ElementTree
from openslide import OpenSlide
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from fewslide.errors import InputError
from fewslide.slides.decoded import decoded, in_strips, require_decodable
from fewslide.slides.formats import resolution, samples
from fewslide.slides.formats.base import (
    ROTATIONS,
    Level,
    PictureReader,
    Reader,
    SlideFormat,
    file_version,
    not_brightfield,
    same_shape,
)
from fewslide.slides.formats.jpeg_tiles import JpegTiles, read_part, require_whole_jpeg
from fewslide.slides.formats.openslide import OpenSlideReader
from fewslide.slides.formats.planes import rgb_order
from fewslide.slides.formats.tiff_parts import require_all_pixels
from fewslide.slides.grid import Window, assemble

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
MAX_SIDE_OF_MACRO = 4096
MAX_TILE_SIDE = 16384
SAMPLED_PARTS = 37
MIN_PALETTE_COLOURS = 33
"""With fewer, a picture with a palette is a mask."""


class TiffReader(PictureReader):
    def __init__(self, path: Path, mask: bool) -> None:
        self._tiff, self._mask, self._key = tifffile.TiffFile(path), mask, (path, mask, file_version(path))
        self._lock = threading.Lock()
        series, *reduced = _pyramid(self._tiff)
        self._base = base = series.keyframe
        for level in (series, *reduced):
            _require_decodable_parts(level.keyframe)
        ome = self._ome_pixels()
        self._order: list[int] | None = None
        """Which planes are red, green and blue, where the file does not call them RGB."""
        self._spare_bits = 0
        if base.photometric == PHOTOMETRIC.PALETTE:
            self.palette = (base.colormap.T >> (8 if base.colormap.max() > 255 else 0)).astype(np.uint8)
        if mask:
            self._prepare_mask(series)
        else:
            self._prepare_slide(series, ome)
        self._pages = [_pages_of(level) for level in (series, *reduced)]
        """For each level, its page, or a page for each plane."""
        self._jpeg_tiles = [
            JpegTiles(page, self._lock) if JpegTiles.fits(page) else None for page, *_ in self._pages
        ]
        self.levels = [
            Level((page.imagewidth, page.imagelength), _downsample(base, page)) for page, *_ in self._pages
        ]
        if not mask and not (_decodes_to_rgb(base) and base.dtype == np.uint8):
            self._check_sample()
        self.description = base.description
        self.has_rotation_tag = not base.is_tiled and base.tags.valueof("Orientation") in ROTATIONS
        self.set_pixel_size(resolution.of_tiff(base, {} if ome is None else ome.attrib))

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

    def _ome_pixels(self) -> Element | None:
        if not self._tiff.is_ome:
            return None
        images = ElementTree.fromstring(self._tiff.ome_metadata).findall(".//{*}Pixels")
        return next((image for image in images if int(image.get("SizeX")) == self._base.imagewidth), None)

    def _prepare_mask(self, series: Any) -> None:
        page, is_rgb = self._base, _decodes_to_rgb(self._base)
        if series.size != page.size or not (page.dtype == np.uint8 if is_rgb else page.samplesperpixel == 1):
            raise InputError("it is not a mask of one band or of 8-bit RGB. Save it as one of those.")
        self.lossy = page.compression == COMPRESSION.JPEG
        self.wide = page.dtype not in (np.uint8, bool)
        self.sparse = not all(page.databytecounts)
        if page.dtype == bool:
            self.palette = np.array([[0] * 3, [255] * 3])
        self._channels = (min(page.samplesperpixel, 4),) if is_rgb else (4,) * self.wide

    def _prepare_slide(self, series: Any, ome: Element | None) -> None:
        page, self._channels = self._base, (3,)
        planes = series.size // (page.imagewidth * page.imagelength)
        if page.photometric == PHOTOMETRIC.MINISBLACK and planes == 3:
            self._order = rgb_order(series, ome)
        is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED and planes >= 4 and page.dtype == np.uint8
        is_colour = _decodes_to_rgb(page) or is_cmyk or self.palette is not None
        is_picture = self._order or (is_colour and planes == page.samplesperpixel)
        if not is_picture or page.dtype not in (np.uint8, np.uint16):
            raise not_brightfield(f"{series.dtype} {page.photometric.name} pixels with axes {series.axes}")

    def _check_sample(self) -> None:
        """Sample the smallest level to choose the scale of 16-bit pixels, and to refuse fluorescence."""
        pages = min(self._pages, key=lambda pages: pages[0].size)
        places = np.unique(np.linspace(0, _parts_in_a_plane(pages[0]) - 1, SAMPLED_PARTS).astype(int))
        parts = (self._part(pages, place) for place in places.tolist())
        sample = np.vstack(
            [samples.subsampled(p, 64).reshape(-1, 1, p.shape[2]) for p in parts if p is not None]
        )
        self._spare_bits = samples.spare_bits(sample[..., :3])
        if self.palette is not None and len(np.unique(sample)) < MIN_PALETTE_COLOURS:
            raise not_brightfield("a few colours of a palette, as a mask does")
        if not samples.looks_brightfield(self._bands(sample)):
            raise not_brightfield("channels on a dark background")

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        return self._jpeg_tiles[level]

    def read(self, level: int, window: Window) -> np.ndarray:
        if tiles := self.jpeg_tiles(level):
            return tiles.read(window)
        pages, size = self._pages[level], self.levels[level].size
        page = pages[0]
        if not page.is_tiled:
            with self._lock:
                whole = decoded((self._key, level), lambda: self._strips(pages))
            return assemble(window, size, size, lambda *_: whole, self._channels)
        columns = math.ceil(size[0] / page.tilewidth)

        def tile_at(column: int, row: int) -> np.ndarray | None:
            tile = self._part(pages, row * columns + column)
            return None if tile is None else self._bands(tile)

        return assemble(window, size, (page.tilewidth, page.tilelength), tile_at, self._channels)

    def _part(self, pages: list[Any], place: int) -> np.ndarray | None:
        """Return all planes of a tile or strip as (H, W, S), or None if the file leaves it out."""
        step = _parts_in_a_plane(pages[0])
        indices = [(page, plane * step + place) for page in pages for plane in range(_planes(page))]
        if not all(page.databytecounts[index] for page, index in indices):
            return None
        planes = []
        for page, index in indices:
            with self._lock:
                decode = page.decode
            data = _checked_part(page, index, self._lock)
            planes.append(decode(data, index, jpegtables=page.jpegtables)[0][0])
        return np.dstack(planes) if len(planes) > 1 else planes[0]

    def _strips(self, pages: list[Any]) -> Iterator[np.ndarray]:
        planes = [self._whole(page) for page in pages]
        return (self._bands(np.dstack(strips)) for strips in zip(*map(in_strips, planes), strict=True))

    def _whole(self, page: Any) -> np.ndarray:
        """Return an untiled page, after the checks for damage that its decoder does not make."""
        if not self._mask and not all(page.databytecounts):
            raise OSError("some of its strips are missing")
        if not page.is_contiguous:
            for index in np.flatnonzero(page.databytecounts).tolist():
                _checked_part(page, index, threading.Lock())
        pixels = page.asarray()
        is_planar = page.axes == "SYX"
        is_zero_black = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
        if page.compression == COMPRESSION.NONE and is_zero_black and not self._mask:
            for plane in pixels if is_planar else [pixels]:
                samples.require_no_zeroed_run(plane)
        return np.moveaxis(pixels, 0, -1) if is_planar else pixels

    def _bands(self, pixels: np.ndarray) -> np.ndarray:
        """Turn (H, W, S) samples into what `read` gives."""
        if self.wide:
            return samples.packed(pixels[..., 0])
        if self._mask:
            return pixels[..., :4] if self._channels else pixels[..., 0].astype(np.uint8, copy=False)
        if self.palette is not None:
            return self.palette[pixels[..., 0]]
        if self._base.photometric == PHOTOMETRIC.SEPARATED:
            light = 255 - pixels.astype(np.uint16)
            return (light[..., :3] * light[..., 3:4] // 255).astype(np.uint8)
        return samples.as_rgb(pixels[..., self._order] if self._order else pixels, self._spare_bits)


def _checked_part(page: Any, index: int, lock: threading.Lock) -> bytes:
    """Return the bytes of a tile or strip, after the checks for damage that tifffile does not make."""
    data = read_part(page, index, lock)
    require_whole_jpeg(page, data)
    require_all_pixels(page, index, data)
    return data


def _pyramid(tiff: tifffile.TiffFile) -> list[Any]:
    """Return the series of each level of the file's scan, the largest first."""
    series = max(tiff.series, key=lambda each: math.prod(_size(each.keyframe)))  # Not the label or the macro.
    base = series.keyframe
    others = [each for each in tiff.series if each is not series]
    for page in (each.keyframe for each in others if not _is_reduced_copy(each, series)):
        if page.size == base.size or min(_size(page)) > MAX_SIDE_OF_MACRO:
            raise InputError("it holds several scans. Export each as a file of its own.")
    # tifffile starts a new series wherever a pyramid changes its step.
    later = [level for other in others for level in other.levels if _is_reduced_copy(level, series)]
    return [level for level in (*series.levels, *later) if _downsample(base, level.keyframe)]


def _size(page: Any) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _pages_of(series: Any) -> list[Any]:
    if series.size == series.keyframe.size:
        return [series.keyframe]
    pages = list(series)
    if len(pages) != 3 or any(page is None or page.parent is not series.keyframe.parent for page in pages):
        raise InputError("its planes are not all in this file. Export it as one RGB TIFF.")
    return [page.aspage() for page in pages]


def _planes(page: Any) -> int:
    return page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1


def _parts_in_a_plane(page: Any) -> int:
    if page.is_tiled:
        return math.ceil(page.imagewidth / page.tilewidth) * math.ceil(page.imagelength / page.tilelength)
    return len(page.dataoffsets) // _planes(page)


def _require_decodable_parts(page: Any) -> None:
    if not page.is_tiled:
        require_decodable(_size(page))
    elif page.tilewidth * page.tilelength > MAX_TILE_SIDE**2:
        raise InputError(
            f"its tiles are {page.tilewidth} x {page.tilelength} px, above the limit of {MAX_TILE_SIDE} x "
            f"{MAX_TILE_SIDE}. Save it with tiles of 512 px."
        )


def _decodes_to_rgb(page: Any) -> bool:
    jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return jpeg or page.photometric == PHOTOMETRIC.RGB


def _is_reduced_copy(other: Any, series: Any) -> bool:
    """Return whether a series is a level of another. A label or a macro picture has another shape."""
    page, base = other.keyframe, series.keyframe
    is_alike = (page.samplesperpixel, page.dtype, len(other)) == (
        base.samplesperpixel,
        base.dtype,
        len(series),
    )
    return page.is_reduced and page.is_tiled and is_alike and same_shape(_size(page), _size(base))


def _downsample(base: Any, page: Any) -> float:
    """Return a level's factor: the whole number that explains its width, else the ratio of the widths.

    It is 0 for a level that seems padded to whole tiles, whose size says nothing of its scale.
    """
    ratio = base.imagewidth / page.imagewidth
    if abs(base.imagewidth / round(ratio) - page.imagewidth) < 1.001:
        return float(round(ratio))
    return 0 if page.is_tiled and page.imagewidth % page.tilewidth == 0 else ratio


class Tiff(SlideFormat):
    suffixes = TIFF_SUFFIXES

    def open(self, path: Path) -> Reader:
        is_scanners = OpenSlide.detect_format(path) not in (None, "generic-tiff")
        return OpenSlideReader(path) if is_scanners else TiffReader(path, mask=False)


FORMAT = Tiff()
