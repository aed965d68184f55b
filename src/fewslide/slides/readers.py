"""One reader for each family of files. All give uint8 pixels, addressed in a level's own pixels."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import openslide
import tifffile
from defusedxml import ElementTree
from PIL import ExifTags, Image

from fewslide.errors import InputError
from fewslide.slides.decoded import MAX_PIXELS, decoded, require_decodable
from fewslide.slides.finding import FLAT_SUFFIXES, TIFF_SUFFIXES
from fewslide.slides.finding import SLIDE_SUFFIXES as SLIDE_SUFFIXES
from fewslide.slides.grid import Window, assemble

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below the size of a flattened slide.

MAX_SIDE_OF_MACRO = 4096
_MICRONS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TIFF_UNIT_MICRONS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}


class Level(NamedTuple):
    size: tuple[int, int]
    downsample: float


class Reader(Protocol):
    levels: list[Level]
    mpp: float | None
    canvas: Window
    """The file's whole canvas in the level-0 frame, which is cropped to the scanned bounds as in QuPath."""

    def read(self, level: int, window: Window) -> np.ndarray: ...


class OpenSlideReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._slide = openslide.OpenSlide(path)
        stated = self._slide.properties
        width, height = self._slide.dimensions
        x, y = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self.canvas = Window(-x, -y, width, height)
        size = (
            int(stated.get("openslide.bounds-width", width)),
            int(stated.get("openslide.bounds-height", height)),
        )
        self.levels = [
            Level((round(size[0] / factor), round(size[1] / factor)), factor)
            for factor in self._slide.level_downsamples
        ]
        self.mpp = float(stated.get("openslide.mpp-x", 0)) or None
        self._background = "#" + stated.get("openslide.background-color", "ffffff")

    def read(self, level: int, window: Window) -> np.ndarray:
        factor = self.levels[level].downsample
        level0_xy = round(window.x * factor) - self.canvas.x, round(window.y * factor) - self.canvas.y
        try:
            region = self._slide.read_region(level0_xy, level, (window.width, window.height))
        except openslide.OpenSlideError:
            self._slide = openslide.OpenSlide(self._path)  # One bad tile disables a handle for good.
            raise
        picture = Image.new("RGB", region.size, self._background)
        picture.paste(region, mask=region)
        return np.asarray(picture)


class TiffReader:
    """Plain, pyramidal and OME TIFF: RGB pictures or, with `mask`, one band of class indices."""

    def __init__(self, path: Path, mask: bool) -> None:
        self._tiff, self._key = tifffile.TiffFile(path), (path, mask, _version(path))
        self._lock = threading.Lock()
        self._channels = () if mask else (3,)
        series = max(self._tiff.series, key=lambda each: each.keyframe.size)  # Never the label or the macro.
        base = series.keyframe
        others = [each for each in self._tiff.series if each is not series]
        for page in (each.keyframe for each in others if not _is_reduced_copy(each.keyframe, base)):
            if page.size == base.size or min(page.imagewidth, page.imagelength) > MAX_SIDE_OF_MACRO:
                raise InputError("it holds several scans. Export each as a file of its own.")
        # tifffile starts a new series wherever a pyramid changes its step.
        later = [level.keyframe for other in others for level in other.levels]
        self._pages = [level.keyframe for level in series.levels]
        self._pages += [page for page in later if _is_reduced_copy(page, base)]
        self.description: str = base.description
        if mask and (len(series.shape) != 2 or series.dtype != np.uint8):
            raise InputError("it is not a mask of one 8-bit band. Save class indices as 8-bit grey levels.")
        if not mask and (len(series.shape) != 3 or series.dtype != np.uint8 or not _decodes_to_rgb(base)):
            raise InputError(
                f"it holds {series.dtype} {base.photometric.name} pixels with axes {series.axes}. fewslide "
                "takes brightfield images, not fluorescence or stacks: export it as 8-bit RGB."
            )
        self.canvas = Window(0, 0, base.imagewidth, base.imagelength)
        self.levels = [
            Level((page.imagewidth, page.imagelength), _downsample(base.imagewidth, page.imagewidth))
            for page in self._pages
        ]
        self.mpp: float | None = self._stated_mpp(base)

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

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

    def read(self, level: int, window: Window) -> np.ndarray:
        page, size = self._pages[level], self.levels[level].size
        if not page.is_tiled or page.planarconfig == tifffile.PLANARCONFIG.SEPARATE:
            with self._lock:
                whole = decoded((self._key, level), lambda: _decode_page(page))
            return assemble(window, size, size, lambda *_: self._bands(whole), self._channels)
        columns = math.ceil(size[0] / page.tilewidth)

        def tile_at(column: int, row: int) -> np.ndarray | None:
            index = row * columns + column
            if not page.databytecounts[index]:
                return None
            with self._lock:
                self._tiff.filehandle.seek(page.dataoffsets[index])
                data = self._tiff.filehandle.read(page.databytecounts[index])
                decode = page.decode
            if len(data) < page.databytecounts[index]:
                raise OSError("the file ends early")
            return self._bands(decode(data, index, jpegtables=page.jpegtables)[0][0])

        return assemble(window, size, (page.tilewidth, page.tilelength), tile_at, self._channels)

    def _bands(self, pixels: np.ndarray) -> np.ndarray:
        if not self._channels:
            return pixels.reshape(pixels.shape[:2])
        if pixels.shape[2] == 4:
            return np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
        return pixels[..., :3]


class FlatReader:
    """PNG and JPEG, which are decoded whole. Their dpi is not trusted as a resolution."""

    mpp: float | None = None
    description = ""

    def __init__(self, path: Path, mask: bool) -> None:
        self._path, self._mask, self._key = path, mask, (path, mask, _version(path))
        with Image.open(path) as image:
            size, mode, kind = image.size, image.mode, image.format
            turned = kind != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1
        require_decodable(size)
        if turned:
            raise InputError(
                "it has a rotation tag, which some annotation tools follow and others do not. "
                "Save it upright, without the tag, and check its annotations."
            )
        if mask and kind == "JPEG":
            raise InputError("JPEG compression changes a mask's values. Save masks as PNG or TIFF.")
        if not mask and mode.startswith(("I", "F")):
            raise InputError("it has more than 8 bits a sample. Export it as 8-bit RGB.")
        self.canvas = Window(0, 0, *size)
        self.levels = [Level(size, 1.0)]

    def read(self, level: int, window: Window) -> np.ndarray:
        size, pixels = self.levels[0].size, decoded(self._key, self._decode)
        return assemble(window, size, size, lambda *_: pixels, pixels.shape[2:])

    def _decode(self) -> np.ndarray:
        with Image.open(self._path) as image:
            if self._mask:
                return _mask_band(np.asarray(image))
            if not image.has_transparency_data:
                return np.asarray(image.convert("RGB"))
            white = Image.new("RGBA", image.size, "white")
            return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def _decode_page(page: Any) -> np.ndarray:
    require_decodable((page.imagewidth, page.imagelength))
    pixels = page.asarray()
    return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels


def _mask_band(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
            raise InputError("it is a colour picture, but a mask's pixel values must be class indices.")
        pixels = pixels[..., 0]
    if pixels.max() > 255:
        raise InputError(f"it holds the value {pixels.max()}, but a mask's values must be class indices.")
    return pixels.astype(np.uint8)


def _decodes_to_rgb(page: Any) -> bool:
    jpeg = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    return jpeg or page.photometric == tifffile.PHOTOMETRIC.RGB


def _is_reduced_copy(page: Any, base: Any) -> bool:
    """Not a label or a macro picture, which have other shapes."""
    same_shape = abs(page.imagelength - page.imagewidth * base.imagelength / base.imagewidth) < 2
    return page.is_reduced and page.is_tiled and page.samplesperpixel == base.samplesperpixel and same_shape


def _downsample(base_width: int, width: int) -> float:
    """A level's factor: the whole number that explains its width, else the ratio of the widths."""
    whole = round(base_width / width)
    return float(whole) if abs(base_width / whole - width) < 1.001 else base_width / width


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name} cannot be used: {error}") from error
    except Exception as error:  # Each codec has error types of its own.
        raise InputError(
            f"{path.name} cannot be read ({error}). It is damaged, incomplete, or in a format that "
            "fewslide does not take: copy it again, or export it as a pyramidal TIFF."
        ) from error


def open_slide_file(path: Path) -> Reader:
    return _open(path, False, _version(path))


def open_mask_file(path: Path) -> TiffReader | FlatReader:
    return _open(path, True, _version(path))


def _version(path: Path) -> tuple[int, int]:
    if not path.is_file():
        raise InputError(f"there is no file {path}.")
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=48)
def _open(path: Path, mask: bool, version: tuple[int, int]) -> Any:
    """Recent files stay open. `version` only keys the cache, so that a rewritten file is opened anew."""
    suffix = path.suffix.lower()
    with decoding(path):
        if suffix == ".vsi":
            raise InputError("VSI is not supported. Export it from QuPath as OME-TIFF.")
        if suffix in FLAT_SUFFIXES:
            return FlatReader(path, mask)
        if mask or (
            suffix in TIFF_SUFFIXES and openslide.OpenSlide.detect_format(path) in (None, "generic-tiff")
        ):
            return TiffReader(path, mask)
        return OpenSlideReader(path)
