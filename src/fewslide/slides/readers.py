"""Opening a file with the reader of its format."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from fewslide.errors import InputError
from fewslide.slides.decoded import TOO_LARGE
from fewslide.slides.finding import why_unreadable
from fewslide.slides.formats import format_of
from fewslide.slides.formats.base import PictureReader, Reader, file_version
from fewslide.slides.formats.flat import FLAT_SUFFIXES, FlatReader
from fewslide.slides.formats.tiff import TiffReader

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
    return _cached(_slide_reader, path, file_version(path))


def open_mask_file(path: Path) -> PictureReader:
    return _cached(_mask_reader, path, file_version(path))


@lru_cache(maxsize=48)
def _cached(open_file: Callable[[Path], Reader], path: Path, version: tuple[int, int]) -> Any:
    """Open a file, or reuse its reader. `version` keys the cache, so that a rewritten file is opened anew."""
    with decoding(path):
        reader = open_file(path)
        width, height = reader.levels[0].size
        if not 0 < width * height <= MAX_SLIDE_PIXELS:
            raise InputError(
                f"it claims to be {width} x {height} px, but the limit is {MAX_SLIDE_PIXELS:,} pixels. "
                "Export the part that holds tissue."
            )
        return reader


def _slide_reader(path: Path) -> Reader:
    format = format_of(path)
    if (folder := format.pixel_folder(path)) and not folder.is_dir():
        raise InputError(
            f"the folder {folder.name}, which holds its pixels, is not beside it. Copy the folder too; "
            "if the file was renamed, rename the folder to match."
        )
    return format.open(path)


def _mask_reader(path: Path) -> PictureReader:
    return (FlatReader if path.suffix.lower() in FLAT_SUFFIXES else TiffReader)(path, mask=True)
