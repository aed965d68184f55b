"""Opening a file with the reader of its format."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import openslide
from PIL import Image

from fewslide.errors import InputError
from fewslide.slides.decoded import TOO_LARGE
from fewslide.slides.finding import FLAT_SUFFIXES, TIFF_SUFFIXES, companion_folder, why_unreadable
from fewslide.slides.formats.base import PictureReader, Reader
from fewslide.slides.formats.czi import CziReader
from fewslide.slides.formats.flat import FlatReader
from fewslide.slides.formats.openslide import OpenSlideReader
from fewslide.slides.formats.tiff import TiffReader
from fewslide.slides.formats.vsi import VsiReader

MAX_SLIDE_PIXELS = 10**12
_NO_MEMORY = re.compile(
    r"(out of|insufficient|not enough|allocate) memory|failed to allocate|bad_alloc", re.I
)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name} cannot be used: {error}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path.name} cannot be used: it is {TOO_LARGE}") from error
    except Exception as error:  # Each codec has error types of its own.
        if lacks_memory(error):
            raise InputError(
                f"{path.name} does not fit in memory. Convert it to a tiled, pyramidal TIFF."
            ) from error
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path.name} cannot be read ({cause}). It is damaged, incomplete, or of a kind that fewslide "
            "does not take: copy it again, or export it as a pyramidal RGB TIFF."
        ) from error


def lacks_memory(error: BaseException) -> bool:
    """Return whether an error means a lack of memory, which decoders report in ways of their own."""
    is_said = not isinstance(error, InputError) and bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, MemoryError) or is_said


def open_slide_file(path: Path) -> Reader:
    if reason := why_unreadable(path):
        raise InputError(f"{path.name} cannot be used: {reason}.")
    return _open(path, False, file_version(path))


def open_mask_file(path: Path) -> PictureReader:
    return _open(path, True, file_version(path))


def file_version(path: Path) -> tuple[int, int]:
    """Return a file's size and time, which change when it is rewritten."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"there is no file {path}.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be reached ({error.strerror}). Check its drive.") from error
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=48)
def _open(path: Path, mask: bool, version: tuple[int, int]) -> Any:
    """Recent files stay open. `version` only keys the caches, so that a rewritten file is opened anew."""
    with decoding(path):
        reader = _reader(path, mask, (path, mask, version))
        width, height = reader.levels[0].size
        if not 0 < width * height <= MAX_SLIDE_PIXELS:
            raise InputError(
                f"it claims to be {width} x {height} px, but the limit is {MAX_SLIDE_PIXELS:,} pixels. "
                "Export the part that holds tissue."
            )
        return reader


def _reader(path: Path, mask: bool, key: Hashable) -> Reader:
    suffix = path.suffix.lower()
    if suffix in FLAT_SUFFIXES:
        return FlatReader(path, mask, key)
    if mask or (
        suffix in TIFF_SUFFIXES and openslide.OpenSlide.detect_format(path) in (None, "generic-tiff")
    ):
        return TiffReader(path, mask, key)
    if (folder := companion_folder(path)) and not folder.is_dir():
        raise InputError(
            f"the folder {folder.name}, which holds its pixels, is not beside it. Copy the folder too; "
            "if the file was renamed, rename the folder to match."
        )
    if suffix in (".vsi", ".ets"):
        return VsiReader(path)
    if suffix == ".dcm":
        from fewslide.slides.formats.dicom import DicomReader  # wsidicom is slow to import.

        return DicomReader(path)
    if suffix == ".czi":
        with suppress(openslide.OpenSlideError):  # It takes what slide scanners write, with their pyramids.
            return OpenSlideReader(path)
        return CziReader(path)
    return OpenSlideReader(path)
