"""Zeiss CZI. What OpenSlide refuses is read with Zeiss's library, since fastslide hides damaged tiles."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from openslide import OpenSlideError

from fewslide.extras import needing
from fewslide.slides.formats.base import Level, Reader, SlideFormat, not_brightfield
from fewslide.slides.formats.openslide import OpenSlideReader
from fewslide.slides.formats.resolution import pixel_size
from fewslide.slides.grid import Window, read_inside


class CziReader(Reader):
    def __init__(self, path: Path) -> None:
        with needing("czi", "this kind of CZI"):
            from pylibCZIrw import czi
        self._file = file = czi.CziReader(str(path))
        if list(file.pixel_types.values()) != ["Bgr24"]:
            raise not_brightfield(f"channels of {', '.join(file.pixel_types.values())}")
        for axis, (start, stop) in file.total_bounding_box.items():
            if axis not in "XY" and stop - start > 1:
                raise not_brightfield(f"{stop - start} planes along {axis}")
        self._area = Window(*file.total_bounding_rectangle_no_pyramid)
        self.levels = [Level(self._area[2:], 1.0)]
        self.scenes = len(file.scenes_bounding_rectangle)
        scaling = file.metadata["ImageDocument"]["Metadata"].get("Scaling") or {}
        distances = (scaling.get("Items") or {}).get("Distance") or []
        metres = {each["@Id"]: each["Value"] for each in distances}
        self.set_pixel_size(pixel_size(metres.get("X"), metres.get("Y"), 1e6))

    def read(self, level: int, window: Window) -> np.ndarray:
        def region(part: Window) -> np.ndarray:
            place = part._replace(x=part.x + self._area.x, y=part.y + self._area.y)
            return self._file.read(place, background_pixel=(1, 1, 1))[..., ::-1]

        return read_inside(window, self.levels[0].size, region, (3,))


class Czi(SlideFormat):
    suffixes = (".czi",)

    def open(self, path: Path) -> Reader:
        with suppress(OpenSlideError):  # It takes what slide scanners write, with their pyramids.
            return OpenSlideReader(path)
        return CziReader(path)


FORMAT = Czi()
