"""What every reader offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.jpeg_tiles import JpegTiles
from fewslide.slides.grid import Window


class Level(NamedTuple):
    size: tuple[int, int]
    downsample: float


class Reader(ABC):
    levels: list[Level]
    mpp: float | None = None
    properties: Mapping[str, str] = {}
    """OpenSlide's, for the formats that it reads."""
    has_rotation_tag = False
    """Whether some programs show the picture turned, so that its annotations are ambiguous."""
    scenes = 1
    """How many scans lie on the canvas, where other programs show each as an image of its own."""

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
        f"it holds {holding}. fewslide takes brightfield images in 8-bit RGB, not fluorescence or stacks. "
        "If it is brightfield, export one plane as an RGB TIFF; if not, leave it out."
    )
