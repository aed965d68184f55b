"""A series of DICOM whole-slide files, one or more for each level."""

import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from wsidicom import WsiDicom
from wsidicom.config import Settings

from fewslide.errors import InputError
from fewslide.slides.finding import pixel_files
from fewslide.slides.formats.base import Level, Reader, not_brightfield, same_shape
from fewslide.slides.formats.resolution import pixel_size
from fewslide.slides.grid import Window, read_inside

_SEVERAL_SCANS = "its series holds several scans. Put the files of each in a folder of their own."
_SETTINGS = Settings(decoded_frame_cache_size=1 << 22, encoded_frame_cache_size=0)


class DicomReader(Reader):
    """Each level is opened as a slide of its own, since wsidicom takes only pyramids that step by 2."""

    def __init__(self, path: Path) -> None:
        self._files: dict[tuple[int, int], list[Path]] = defaultdict(list)
        self._opened: dict[int, WsiDicom] = {}
        self._lock = threading.Lock()
        mpps, heights = {}, {}
        for file in pixel_files(path):
            header = pydicom.dcmread(file, stop_before_pixels=True)
            if header.SOPClassUID != pydicom.uid.VLWholeSlideMicroscopyImageStorage:
                raise InputError(
                    f"it is DICOM of the kind {header.SOPClassUID.name}, not a slide. Leave it out."
                )
            if header.ImageType[2] != "VOLUME":
                continue
            if (header.SamplesPerPixel, header.BitsAllocated) != (3, 8):
                raise not_brightfield(f"{header.BitsAllocated}-bit {header.PhotometricInterpretation} pixels")
            size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
            self._files[size].append(file)
            measures = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            heights[size], mpps[size] = (round(1000 * float(mm), 9) for mm in measures.PixelSpacing)
        if not mpps:
            raise InputError(
                "its folder holds only the label, overview or thumbnail of its series. "
                "Copy all the .dcm files of the slide into one folder."
            )
        sizes = sorted(mpps, reverse=True)
        finest = mpps[sizes[0]]
        self.set_pixel_size(pixel_size(finest, heights[sizes[0]]))
        # Sizes do not tell a level's scale: Philips pads them.
        reduced = [Level(size, _snapped(mpps[size] / finest)) for size in sizes[1:] if finest]
        if any(level.downsample <= 1 and not same_shape(level.size, sizes[0]) for level in reduced):
            raise InputError(_SEVERAL_SCANS)
        self.levels = [Level(sizes[0], 1.0), *(level for level in reduced if level.downsample > 1)]
        self._level(0)

    def __del__(self) -> None:
        for opened in self._opened.values():
            opened.close()

    def _level(self, level: int) -> WsiDicom:
        with self._lock:
            if level not in self._opened:
                self._opened[level] = WsiDicom.open(self._files[self.levels[level].size], settings=_SETTINGS)
            if len(self._opened[level].pyramids) > 1:
                raise InputError(_SEVERAL_SCANS)
            return self._opened[level]

    def read(self, level: int, window: Window) -> np.ndarray:
        def region(part: Window) -> np.ndarray:
            return self._level(level).read_region(part[:2], 0, part[2:], as_array=True)

        return read_inside(window, self.levels[level].size, region, (3,))


def _snapped(factor: float) -> float:
    """Spacings are written with few digits."""
    return float(round(factor)) if abs(round(factor) - factor) < 0.005 * factor else factor
