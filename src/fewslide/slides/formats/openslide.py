"""SVS, NDPI, MRXS, SCN, Philips TIFF and the other formats that OpenSlide reads."""

import os
import threading
from functools import cached_property
from pathlib import Path

import numpy as np
import openslide
import tifffile
from PIL import Image

from fewslide.slides.formats.base import Level, Reader, SlideFormat, not_brightfield
from fewslide.slides.formats.jpeg_tiles import JpegTiles
from fewslide.slides.formats.resolution import pixel_size
from fewslide.slides.grid import Window

_TILES = openslide.OpenSlideCache(1 << 28)
"""One cache for all slides, so that memory does not grow with the number that are open."""
_NDPI_FILTER_SET, _NDPI_WAVELENGTH = 65434, 65451


class OpenSlideReader(Reader):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        self.properties = stated = dict(self._slide.properties)
        if light := self._fluorescence():
            raise not_brightfield(light)
        self._sizes = self._slide.level_dimensions
        width, height = self._sizes[0]
        x, y = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self._canvas = Window(-x, -y, width, height)
        size = (
            int(stated.get("openslide.bounds-width", width)),
            int(stated.get("openslide.bounds-height", height)),
        )
        self.levels = [
            Level((round(size[0] / factor), round(size[1] / factor)), factor)
            for factor in self._slide.level_downsamples
        ]
        self.set_pixel_size(pixel_size(stated.get("openslide.mpp-x"), stated.get("openslide.mpp-y")))
        if stated.get("openslide.vendor") == "zeiss":
            self.scenes = sum(key.startswith("openslide.region[") and key.endswith("].x") for key in stated)
        self._background = "#" + stated.get("openslide.background-color", "ffffff")

    def _open(self) -> None:
        self._slide = openslide.OpenSlide(self._path)
        self._slide.set_cache(_TILES)

    def _fluorescence(self) -> str | None:
        """Describe the scan if it is fluorescence. MIRAX and Hamamatsu store that as ordinary RGB."""
        if self.properties.get("mirax.GENERAL.SLIDE_TYPE") == "SLIDE_TYPE_FLUORESCENCE":
            return "a fluorescence scan"
        if self._path.suffix.lower() == ".ndpi":
            with tifffile.TiffFile(self._path) as tiff:
                name, wavelength = map(tiff.pages.first.tags.valueof, (_NDPI_FILTER_SET, _NDPI_WAVELENGTH))
            if name and wavelength:
                return f"a fluorescence scan through the filter {name}"
        return None

    @property
    def canvas(self) -> Window:
        return self._canvas

    @cached_property
    def _aperio_levels(self) -> dict[tuple[int, int], JpegTiles]:
        """An Aperio file's JPEG levels by size, which we decode faster than OpenSlide does.

        A level that lacks tiles is left to OpenSlide, which fills them in from a finer one.
        """
        if self.properties.get("openslide.vendor") != "aperio":
            return {}
        self._tiff, lock = tifffile.TiffFile(self._path), threading.Lock()
        pages = [page for page in self._tiff.pages if JpegTiles.fits(page) and all(page.databytecounts)]
        return {(page.imagewidth, page.imagelength): JpegTiles(page, lock) for page in reversed(pages)}

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        return self._aperio_levels.get(self._sizes[level])

    def read(self, level: int, window: Window) -> np.ndarray:
        if tiles := self.jpeg_tiles(level):
            return tiles.read(window)
        factor = self.levels[level].downsample
        level0_xy = round(window.x * factor) - self.canvas.x, round(window.y * factor) - self.canvas.y
        try:
            region = self._slide.read_region(level0_xy, level, (window.width, window.height))
        except openslide.OpenSlideError:
            self._open()  # One bad tile disables a handle for good.
            raise
        picture = Image.new("RGB", region.size, self._background)
        picture.paste(region, mask=region)
        return np.asarray(picture)


class OpenSlideFormat(SlideFormat):
    suffixes = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide")
    part_suffixes = (".dat",)

    def open(self, path: Path) -> Reader:
        return OpenSlideReader(path)

    def pixel_folder(self, path: Path) -> Path | None:
        return path.parent / path.stem if path.suffix.lower() == ".mrxs" else None

    def parts_beside(self, path: Path) -> list[Path]:
        """Return the pictures that a Hamamatsu VMS or VMU index names."""
        if path.suffix.lower() not in (".vms", ".vmu") or not os.access(path, os.R_OK):
            return []
        named = {os.fsdecode(line.partition(b"=")[2].strip()) for line in path.read_bytes().splitlines()}
        files = (path.parent / name for name in named if Path(name).name == name)
        return sorted(filter(os.path.isfile, files))

    def why_stray(self, path: Path) -> str | None:
        is_part = path.name.lower() == "slidedat.ini"
        return "part of a slide whose .mrxs file is missing or renamed" if is_part else None


FORMAT = OpenSlideFormat()
