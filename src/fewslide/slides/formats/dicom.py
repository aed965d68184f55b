"""A series of DICOM whole-slide files, one or more for each level.

pydicom and wsidicom are imported late: they are slow to import, and most cohorts hold no DICOM.
"""

import os
import threading
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fewslide.errors import InputError
from fewslide.slides.formats.base import (
    Level,
    Reader,
    SlideFormat,
    not_brightfield,
    same_shape,
    size_and_name,
)
from fewslide.slides.formats.resolution import pixel_size
from fewslide.slides.grid import Window, read_inside

_SEVERAL_SCANS = "its series holds several scans. Put the files of each in a folder of their own."


class DicomReader(Reader):
    """Reads a series by opening each level on its own: wsidicom takes only pyramids that step by 2."""

    def __init__(self, path: Path) -> None:
        import pydicom

        self._files: dict[tuple[int, int], list[Path]] = defaultdict(list)
        self._opened: dict[int, Any] = {}
        self._lock = threading.Lock()
        mpps, heights = {}, {}
        for file in FORMAT.pixel_files(path):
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

    def _level(self, level: int) -> Any:
        from wsidicom import WsiDicom
        from wsidicom.config import Settings

        with self._lock:
            if level not in self._opened:
                settings = Settings(decoded_frame_cache_size=1 << 22)
                self._opened[level] = WsiDicom.open(self._files[self.levels[level].size], settings=settings)
            if len(self._opened[level].pyramids) > 1:
                raise InputError(_SEVERAL_SCANS)
            return self._opened[level]

    def read(self, level: int, window: Window) -> np.ndarray:
        def region(part: Window) -> np.ndarray:
            return self._level(level).read_region(part[:2], 0, part[2:], as_array=True)

        return read_inside(window, self.levels[level].size, region, (3,))


def _snapped(factor: float) -> float:
    """Round a factor that is nearly whole, since pixel spacings are written with few digits."""
    return float(round(factor)) if abs(round(factor) - factor) < 0.005 * factor else factor


class Dicom(SlideFormat):
    suffixes = (".dcm",)
    is_named_by_folder = True

    def open(self, path: Path) -> Reader:
        return DicomReader(path)

    def series(self, path: Path) -> str | None:
        is_dicom = path.suffix.lower() == ".dcm" and os.path.isfile(path)  # noqa: PTH113
        return _series_uid(path, path.stat().st_mtime_ns) if is_dicom else None

    def pixel_files(self, path: Path) -> list[Path]:
        if not (series := self.series(path)):
            return [path]
        members = _series_in(path.parent, path.parent.stat().st_mtime_ns).get(series, [])
        return sorted({path, *(file for file in members if self.series(file) == series)}, key=size_and_name)

    def why_stray(self, path: Path) -> str | None:
        has_other_type = path.suffix[1:].isalpha() and path.suffix.lower() != ".dicom"
        if has_other_type or path.name == "DICOMDIR" or not os.access(path, os.R_OK) or not path.is_file():
            return None
        with path.open("rb") as file:
            is_dicom = file.read(132)[128:] == b"DICM"
        return "DICOM without the ending .dcm. Add it to each file of a slide" if is_dicom else None


@lru_cache(maxsize=256)
def _series_in(folder: Path, version: int) -> dict[str | None, list[Path]]:
    """Return a folder's files by their DICOM series. `version` only keys the cache."""
    series = defaultdict(list)
    for file in folder.glob("[!.]*"):
        series[FORMAT.series(file)].append(file)
    return series


@lru_cache(maxsize=1 << 18)
def _series_uid(path: Path, version: int) -> str | None:
    import pydicom

    try:
        with path.open("rb") as file:
            header = pydicom.filereader.read_partial(file, lambda tag, *_: tag > 0x0020000E)
        return str(header.SeriesInstanceUID)
    except Exception:  # A damaged file stands for itself, and is reported when it is opened.
        return None


FORMAT = Dicom()
