"""Images without tiles must be decoded whole. They are kept, so that random access stays cheap."""

import tempfile
import threading
from collections.abc import Callable, Hashable

import numpy as np
from cachetools import LRUCache

from fewslide.errors import InputError

MAX_PIXELS = 2_000_000_000
MEMORY_BYTES = 1 << 28
DISK_BYTES = 1 << 34
MAX_FILES = 100

_lock = threading.Lock()
_in_memory: LRUCache[Hashable, np.ndarray] = LRUCache(MEMORY_BYTES, lambda pixels: pixels.nbytes)
_on_disk: LRUCache[Hashable, np.ndarray] = LRUCache(
    DISK_BYTES, lambda pixels: max(pixels.nbytes, DISK_BYTES // MAX_FILES)
)


def require_decodable(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"it is {size[0]} x {size[1]} px and not tiled, above the limit of {MAX_PIXELS:,} pixels. "
            "Convert it to a tiled, pyramidal TIFF."
        )


def decoded(key: Hashable, decode: Callable[[], np.ndarray]) -> np.ndarray:
    """What `decode` gives. A large image is mapped from a nameless temporary file."""
    with _lock:
        for cache in (_in_memory, _on_disk):
            if key in cache:
                return cache[key]
        pixels = decode()
        if pixels.nbytes <= MEMORY_BYTES // 16:
            _in_memory[key] = pixels
            return pixels
        with tempfile.TemporaryFile() as file:
            file.write(np.ascontiguousarray(pixels).data)
            file.flush()
            _on_disk[key] = np.memmap(file, pixels.dtype, "r", shape=pixels.shape)
        return _on_disk[key]
