"""PNG, JPEG, BMP, WebP and JPEG 2000, which are decoded whole, as they are stored."""

from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from fewslide.slides.decoded import MAX_PIXELS, STRIP_ROWS, decoded, in_strips, require_decodable
from fewslide.slides.formats import resolution, samples
from fewslide.slides.formats.base import (
    ROTATIONS,
    Level,
    PictureReader,
    SlideFormat,
    file_version,
    not_brightfield,
)
from fewslide.slides.formats.jpeg_tiles import decode_strictly
from fewslide.slides.grid import Window, assemble

FLAT_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2")
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below the size of a flattened slide.
_JPEGS = ("JPEG", "MPO")
"""Pillow's names for JPEG. MPO is a camera's JPEG with a preview after it."""


class FlatReader(PictureReader):
    def __init__(self, path: Path, mask: bool) -> None:
        self._path, self._mask, self._key = path, mask, (path, mask, file_version(path))
        with Image.open(path) as image:
            require_decodable(image.size)
            self.levels = [Level(image.size, 1.0)]
            if image.format != "PNG" or "exif" in image.info:  # To look further, Pillow would decode a PNG.
                self.has_rotation_tag = image.getexif().get(ExifTags.Base.Orientation) in ROTATIONS
            self.set_pixel_size(resolution.of_picture(image.info.get("dpi")))
            self.lossy, self.wide = image.format in _JPEGS, image.mode.startswith(("I", "F"))
            if mask and image.mode in ("P", "1"):
                self.palette = np.reshape(image.getpalette() or [0, 0, 0, 255, 255, 255], (-1, 3))
        if self.wide and not mask:
            raise not_brightfield("one channel of more than 8 bits")

    def read(self, level: int, window: Window) -> np.ndarray:
        size, pixels = self.levels[0].size, decoded(self._key, self._strips)
        return assemble(window, size, size, lambda *_: pixels, pixels.shape[2:])

    def _strips(self) -> Iterator[np.ndarray]:
        """Yield the picture a strip at a time, so that the whole of it is in memory only once."""
        with Image.open(self._path) as image:
            pixels = self._decoded_without_pillow(image)
            if pixels is None:
                yield from self._pillow_strips(image)
        if pixels is not None:
            sample = samples.subsampled(pixels, 512)[..., :3]
            spare = samples.spare_bits(sample)
            if self._mask:
                yield from (samples.eight_bit(strip, spare) for strip in in_strips(pixels))
            elif pixels.dtype == np.uint8 or samples.looks_brightfield(samples.as_rgb(sample, spare)):
                yield from (samples.as_rgb(strip, spare) for strip in in_strips(pixels))
            else:
                raise not_brightfield("16-bit channels on a dark background")

    def _decoded_without_pillow(self, image: Image.Image) -> np.ndarray | None:
        """Decode a file whose damage Pillow would hide, or whose 16 bits it would cut. Else return None."""
        if image.format in _JPEGS:
            pixels = decode_strictly(self._path.read_bytes(), "CMYK" if image.mode == "CMYK" else "RGB")
            return None if image.mode == "CMYK" else pixels
        if image.mode not in ("RGB", "RGBA"):
            return None
        if image.format == "JPEG2000":
            return imagecodecs.jpeg2k_decode(self._path.read_bytes())
        if image.format == "PNG" and str(image.tile[0].args).endswith(";16B"):  # type: ignore[attr-defined]
            pixels = imagecodecs.png_decode(self._path.read_bytes())
            return pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels
        return None

    def _pillow_strips(self, image: Image.Image) -> Iterator[np.ndarray]:
        image.load()
        with Image.open(self._path) as again:
            again.verify()  # Decoding a PNG does not check its checksums.
        if (image.format, image.mode) == ("BMP", "RGB") and not self._mask:
            samples.require_no_zeroed_run(np.asarray(image))
        for top in range(0, image.height, STRIP_ROWS):
            strip = image.crop((0, top, image.width, min(top + STRIP_ROWS, image.height)))
            yield self._mask_pixels(strip) if self._mask else on_white(strip)

    def _mask_pixels(self, image: Image.Image) -> np.ndarray:
        pixels = np.asarray(image.convert("RGBA") if image.mode in ("LA", "CMYK") else image)
        return samples.packed(pixels) if self.wide else pixels.astype(np.uint8)


def on_white(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


class Flat(SlideFormat):
    suffixes = FLAT_SUFFIXES

    def open(self, path: Path) -> FlatReader:
        return FlatReader(path, mask=False)


FORMAT = Flat()
