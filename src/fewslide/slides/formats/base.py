"""The interfaces of a slide format and of its reader, which gives uint8 pixels in a level's own frame."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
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
    """The resolution that the file states, even if implausible. For oblong pixels, the geometric mean."""
    pixel_size: PixelSize | None = None
    properties: Mapping[str, str] = {}
    """OpenSlide's properties, for the formats that it reads."""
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
        """Whether the file states a plausible resolution."""
        return is_plausible(self.mpp)

    @property
    def canvas(self) -> Window:
        """The file's whole canvas in the level-0 frame, which starts at the scanned bounds as in QuPath."""
        return Window(0, 0, *self.levels[0].size)

    @abstractmethod
    def read(self, level: int, window: Window) -> np.ndarray:
        """Return the uint8 pixels of a window of a level. The window may reach past the level's edge."""

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        """Return the level's JPEG tiles, if it has them. They can be decoded at a reduced size."""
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


class SlideFormat(ABC):
    """How to find and open one kind of slide. A slide that is one file needs only `suffixes` and `open`."""

    suffixes: tuple[str, ...]
    """In lower case. Folders are searched for these."""
    part_suffixes: tuple[str, ...] = ()
    """Those of the files in `pixel_folder` that hold pixels."""
    is_named_by_folder = False
    """Whether the files have serial numbers, so that their folder names the slide."""

    @abstractmethod
    def open(self, path: Path) -> Reader:
        """Open a slide. The caller turns any exception into a message that names the file."""

    def pixel_folder(self, path: Path) -> Path | None:
        """Return the folder in which the slide keeps its pixels, whether or not it is there."""
        return None

    def parts_beside(self, path: Path) -> list[Path]:
        """Return the files beside `path` that are parts of it, and no slides of their own."""
        return []

    def series(self, path: Path) -> str | None:
        """Return an id that all files of one slide share, if any of them can stand for the slide."""
        return None

    def pixel_files(self, path: Path) -> list[Path]:
        """Return all files of a slide, in an order that does not change when it is moved or renamed."""
        folder = self.pixel_folder(path)
        inside = folder.rglob("[!.]*") if folder else ()
        pixels = [file for file in inside if file.suffix.lower() in self.part_suffixes]
        return [path, *sorted(pixels), *self.parts_beside(path)]

    def why_stray(self, path: Path) -> str | None:
        """Return what is amiss if a file that no slide claims is a part of a slide in this format."""
        return None


def same_shape(reduced: tuple[int, int], base: tuple[int, int]) -> bool:
    return abs(reduced[1] - reduced[0] * base[1] / base[0]) < 2


def not_brightfield(holding: str) -> InputError:
    return InputError(
        f"it holds {holding}. fewslide takes brightfield images in RGB, not fluorescence or stacks. "
        "If it is brightfield, export it as an 8-bit RGB TIFF; if not, leave it out."
    )


def file_version(path: Path) -> tuple[int, int]:
    """Return a file's size and time, which change when it is rewritten."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"there is no file {path}.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be reached ({error.strerror}). Check its drive.") from error
    return status.st_size, status.st_mtime_ns


def size_and_name(path: Path) -> tuple[int, str]:
    """Return a key that sorts files from small to large, with dead links first."""
    return path.stat().st_size if os.path.isfile(path) else 0, path.name  # noqa: PTH113
