"""What every reader offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.jpeg_tiles import JpegTiles
from fewslide.slides.formats.resolution import PixelSize, is_plausible
from fewslide.slides.grid import Window

ROTATIONS = range(2, 9)
"""The values of an Orientation tag that turn or mirror a picture."""


class Level(NamedTuple):
    size: tuple[int, int]
    downsample: float


class Reader(ABC):
    levels: list[Level]
    mpp: float | None = None
    """What the file states, however unlikely: the side of a square of a pixel's area."""
    pixel_size: PixelSize | None = None
    properties: Mapping[str, str] = {}
    """OpenSlide's, for the formats that it reads."""
    has_rotation_tag = False
    """Whether some programs show the picture turned, so that its annotations are ambiguous."""
    scenes = 1
    """How many scans lie on the canvas, where other programs show each as an image of its own."""

    def set_pixel_size(self, size: PixelSize | None) -> None:
        """Record the pixel's width and height that the file states."""
        self.pixel_size = size
        if size:  # Scanners' two figures often differ in their last digits.
            self.mpp = size[0] if math.isclose(*size, rel_tol=1e-3) else math.sqrt(size[0] * size[1])

    @property
    def states_mpp(self) -> bool:
        """Whether the file states a resolution that can be believed."""
        return is_plausible(self.mpp)

    @property
    def canvas(self) -> Window:
        """The file's whole canvas in the level-0 frame, which starts at the scanned bounds as in QuPath."""
        return Window(0, 0, *self.levels[0].size)

    @abstractmethod
    def read(self, level: int, window: Window) -> np.ndarray:
        """The window may reach past the level's edge."""

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        """The level, if it can also be decoded at a fraction of its size."""
        return None


class PictureReader(Reader):
    """A reader of files that may also be masks. A mask has one band, or is RGB or RGBA."""

    description = ""
    palette: np.ndarray | None = None
    """(N, 3): the colour of each value of a mask, if the file gives them one."""
    sparse = False
    """Whether some tiles are left out of the file."""
    wide = False
    """Whether a mask's values are not bytes. `read` then gives them as `samples.packed` does."""
    lossy = False
    """Whether compression has changed the values."""


def same_shape(reduced: tuple[int, int], base: tuple[int, int]) -> bool:
    return abs(reduced[1] - reduced[0] * base[1] / base[0]) < 2


def not_brightfield(holding: str) -> InputError:
    return InputError(
        f"it holds {holding}. fewslide takes brightfield images in RGB, not fluorescence or stacks. "
        "If it is brightfield, export it as an 8-bit RGB TIFF; if not, leave it out."
    )
