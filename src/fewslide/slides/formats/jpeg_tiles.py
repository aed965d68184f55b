"""Reading a TIFF page of JPEG tiles, which decode faster at 1/2, 1/4 or 1/8 of their size."""

import math
import re
import threading
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from cachetools import LRUCache, cached

from fewslide.slides.grid import Window, assemble

SHRINKS = (8, 4, 2, 1)
CACHE_BYTES = 96 << 20
"""For decoded tiles, which neighbouring windows share. It holds a row of windows across most slides."""
_ENTRY_BYTES = 512
_START = b"\xff\xd8"
_PLAIN_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
"""Adobe's marker with no colour transform. Aperio's tiles are RGB, but only the TIFF says so."""
_DAMAGE = re.compile(
    r"premature end|bad (Huffman|arithmetic)|instead of RST|before marker 0x(d[0-9a]|c4)|progression",
    re.IGNORECASE,
)
"""libjpeg's complaints about the pixels' data. Others are about quirks of the header, which do no harm."""


class JpegTiles:
    def __init__(self, page: Any, lock: threading.Lock) -> None:
        """`lock` guards the position in the page's file."""
        self._page, self._lock = page, lock
        self._token = object()
        """It stands for this page in the cache, which should keep no file alive."""
        is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB  # A tile's own JFIF marker overrules this.
        self._head = _START + _PLAIN_RGB * is_rgb + (page.jpegtables or b"")[2:-2]

    @staticmethod
    def fits(page: Any) -> bool:
        return bool(
            page.is_tiled
            and page.compression == tifffile.COMPRESSION.JPEG
            and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
            and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
            and page.tilewidth % SHRINKS[0] == page.tilelength % SHRINKS[0] == 0
        )

    def read(self, window: Window, shrink: int = 1) -> np.ndarray:
        """Read a window of the page at 1/`shrink` of its size. `window` is in those reduced pixels."""
        page = self._page
        columns = math.ceil(page.imagewidth / page.tilewidth)
        width, height = page.tilewidth // shrink, page.tilelength // shrink

        def tile_at(column: int, row: int) -> np.ndarray | None:
            index = row * columns + column
            return self._tile(index, shrink) if page.databytecounts[index] else None

        size = math.ceil(page.imagewidth / shrink), math.ceil(page.imagelength / shrink)
        return assemble(window, size, (width, height), tile_at, (3,))

    @cached(
        LRUCache(CACHE_BYTES, getsizeof=lambda tile: tile.nbytes + _ENTRY_BYTES),
        key=lambda self, index, shrink: (self._token, index, shrink),
        lock=threading.Lock(),
    )
    def _tile(self, index: int, shrink: int) -> np.ndarray:
        page = self._page
        data = self._head + read_part(page, index, self._lock)[len(_START) :]
        height, width = simplejpeg.decode_jpeg_header(data)[:2]
        if width > page.tilewidth or height > page.tilelength:
            raise OSError("a tile is larger than its place")
        return simplejpeg.decode_jpeg(
            data, min_height=math.ceil(height / shrink), min_width=math.ceil(width / shrink)
        )


def decode_strictly(data: bytes, colours: str, **options: int) -> np.ndarray | None:
    """Decode a JPEG, or return None if it is of a kind that simplejpeg does not take. Damage raises."""
    try:
        return simplejpeg.decode_jpeg(data, colours, **options)
    except ValueError as error:
        if _DAMAGE.search(str(error)) or "memory" in str(error):
            raise
        return None


def require_whole_jpeg(page: Any, data: bytes) -> None:
    """Raise if a tile or strip is a damaged JPEG, which tifffile would decode silently."""
    if page.compression == tifffile.COMPRESSION.JPEG:
        if not data.startswith(_START):
            raise OSError("a part of it is no JPEG")
        whole = _START + (page.jpegtables or b"")[2:-2] + data[len(_START) :]
        decode_strictly(whole, "GRAY", min_height=1, min_width=1)


def read_part(page: Any, index: int, lock: threading.Lock) -> bytes:
    """The bytes of one tile or strip."""
    with lock:
        page.parent.filehandle.seek(page.dataoffsets[index])
        data = page.parent.filehandle.read(page.databytecounts[index])
    if len(data) < page.databytecounts[index]:
        raise OSError("the file ends early")
    return data
