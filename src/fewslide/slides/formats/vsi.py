"""Olympus VSI. The file is an index with a preview; each scan is an .ets file in a folder beside it."""

import re
import sys
from pathlib import Path

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.base import Level, Reader, SlideFormat, not_brightfield
from fewslide.slides.formats.resolution import pixel_size
from fewslide.slides.grid import Window, read_inside

MAX_SCAN_MPP = 2.0
"""An overview is taken through a 2x lens, at about 3 µm/px."""
_NOT_A_SCAN = re.compile(r"label|overview|macro|preview|mask|focus", re.IGNORECASE)


class VsiReader(Reader):
    """Reads one scan. `path` is the .vsi file or, to choose among its scans, an .ets file."""

    def __init__(self, path: Path) -> None:
        index = path if path.suffix.lower() == ".vsi" else _index_of(path)
        folder = FORMAT.pixel_folder(index)
        assert folder
        stacks = sorted(folder.glob("stack*/frame_*.ets"))
        if not stacks:
            raise InputError(
                f"the folder {folder.name} holds no .ets file of pixels. Copy the folder again or, if the "
                "scan was saved in another form, export it from QuPath as OME-TIFF."
            )
        if sys.version_info >= (3, 15):
            raise InputError(
                "the library that reads VSI has no build for this Python. Use Python 3.14, "
                "or export the scan from QuPath as OME-TIFF."
            )
        from fastslide import FastSlide

        self._slide = FastSlide.from_file_path(index)
        if len(self._slide.images) != len(stacks):  # fastslide passes over those that it cannot read.
            raise OSError(f"only {len(self._slide.images)} of its {len(stacks)} .ets files can be read")
        images = dict(zip(stacks, self._slide.images, strict=True))
        scans = {stack: image for stack, image in images.items() if not _NOT_A_SCAN.match(image.name)}
        if not scans:
            raise InputError(f"the folder {folder.name} holds only a label or an overview. Copy it again.")
        if path == index:
            chosen = [image for image in scans.values() if 0 < image.mpp[0] <= MAX_SCAN_MPP]
        else:
            chosen = [image for stack, image in scans.items() if stack.samefile(path)]
        if len(chosen) != 1:
            listed = "; ".join(
                "{} ({}, {} x {} px)".format(stack.relative_to(folder.parent), image.name, *image.dimensions)
                for stack, image in scans.items()
            )
            raise InputError(
                f"it does not say which scan is meant. Give one of these as the slide: {listed}."
            )
        self._image = image = chosen[0]
        pixel = image.read_region((0, 0), 0, (1, 1))
        if (pixel.channels, pixel.dtype) != (3, "uint8"):
            raise not_brightfield(f"{pixel.channels} channels of {pixel.dtype}")
        self.levels = list(map(Level, image.level_dimensions, image.level_downsamples, strict=True))
        self.set_pixel_size(pixel_size(*image.mpp))

    def read(self, level: int, window: Window) -> np.ndarray:
        def region(part: Window) -> np.ndarray:
            return np.asarray(self._image.read_region(part[:2], level, part[2:]).to_interleaved().numpy())

        return read_inside(window, self.levels[level].size, region, (3,))


def _index_of(stack: Path) -> Path:
    folder = stack.absolute().parent.parent
    for file in folder.parent.iterdir():
        if FORMAT.pixel_folder(file) == folder:
            return file
    raise InputError("its .vsi file is missing. Keep NAME.vsi beside the folder _NAME_ that holds this file.")


class Vsi(SlideFormat):
    suffixes = (".vsi",)
    part_suffixes = (".ets",)

    def open(self, path: Path) -> Reader:
        return VsiReader(path)

    def pixel_folder(self, path: Path) -> Path | None:
        return path.parent / f"_{path.stem}_" if path.suffix.lower() == ".vsi" else None

    def why_stray(self, path: Path) -> str | None:
        is_part = path.suffix.lower() == ".ets"
        return "part of a slide whose .vsi file is missing or renamed" if is_part else None


FORMAT = Vsi()
