"""The check that a TIFF's tile or strip holds all its pixels: tifffile fills a short one with zeros."""

import math
from collections.abc import Callable
from typing import Any

import imagecodecs
from tifffile import COMPRESSION, FILLORDER

DECODED_SIZES: dict[int, Callable[[bytes], int]] = {
    COMPRESSION.NONE: len,
    COMPRESSION.LZW: lambda data: imagecodecs.lzw_info(data)["size"],
    COMPRESSION.PACKBITS: lambda data: imagecodecs.packbits_info(data)["size"],
}
"""The compressions that have no checksum or stated length, so that damage shows only in the size."""


def require_all_pixels(page: Any, index: int, data: bytes) -> None:
    """Raise if the bytes of a tile or strip decode to too few pixels."""
    if decoded_size := DECODED_SIZES.get(page.compression):
        size = decoded_size(
            imagecodecs.bitorder_decode(data) if page.fillorder == FILLORDER.LSB2MSB else data
        )
        _, (_, _, top, left, _), (_, height, width, samples) = page.decode(None, index)
        bits = (
            sum(page.bitspersample) if isinstance(page.bitspersample, tuple) else samples * page.bitspersample
        )
        # Some writers cut a tile off at the edge of the picture.
        rows, columns = min(height, page.imagelength - top), min(width, page.imagewidth - left)
        row_size, cut_row_size = math.ceil(width * bits / 8), math.ceil(columns * bits / 8)
        if size < height * row_size and size not in (rows * row_size, rows * cut_row_size):
            raise OSError("a part of it has too few pixels")
