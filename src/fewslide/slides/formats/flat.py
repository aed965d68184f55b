"""PNG, JPEG and BMP, which are decoded whole. Their dpi is not trusted as a resolution."""

from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from fewslide.errors import InputError
from fewslide.slides.decoded import MAX_PIXELS, STRIP_ROWS, decoded, require_decodable
from fewslide.slides.formats.base import Level, PictureReader
from fewslide.slides.formats.samples import packed
from fewslide.slides.grid import Window, assemble

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below the size of a flattened slide.


class FlatReader(PictureReader):
    def __init__(self, path: Path, mask: bool, key: Hashable) -> None:
        self._path, self._mask, self._key = path, mask, key
        with Image.open(path) as image:
            size, mode, kind = image.size, image.mode, image.format
            turned = kind != "PNG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1
            require_decodable(size)
            if mask and mode in ("P", "1"):
                self.palette = np.reshape(image.getpalette() or [0, 0, 0, 255, 255, 255], (-1, 3))
        if turned:
            raise InputError(
                "it has a rotation tag, which some annotation tools follow and others do not. "
                "Save it upright, without the tag, and check its annotations."
            )
        self.lossy, self.wide = kind == "JPEG", mask and mode.startswith(("I", "F"))
        if not mask and mode.startswith(("I", "F")):
            raise InputError("it has more than 8 bits a sample. Export it as 8-bit RGB.")
        self.levels = [Level(size, 1.0)]

    def read(self, level: int, window: Window) -> np.ndarray:
        size, pixels = self.levels[0].size, decoded(self._key, self._strips)
        return assemble(window, size, size, lambda *_: pixels, pixels.shape[2:])

    def _strips(self) -> Iterator[np.ndarray]:
        """Converted a strip at a time, so that the whole image is in memory only once."""
        with Image.open(self._path) as image:
            for top in range(0, image.height, STRIP_ROWS):
                strip = image.crop((0, top, image.width, min(top + STRIP_ROWS, image.height)))
                yield _mask_pixels(strip) if self._mask else _on_white(strip)


def _on_white(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _mask_pixels(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image.convert("RGBA") if image.mode == "LA" else image)
    return packed(pixels) if image.mode.startswith(("I", "F")) else pixels.astype(np.uint8)
