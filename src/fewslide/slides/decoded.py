"""A cache of untiled images, which must be decoded whole."""

import tempfile
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
from cachetools import LRUCache

from fewslide.errors import InputError

MAX_PIXELS = 2_000_000_000
MEMORY_BYTES = 1 << 28
DISK_BYTES = 1 << 34
MAX_FILES = 100
STRIP_ROWS = 256
TOO_LARGE = f"not tiled, and above the limit of {MAX_PIXELS:,} pixels. Convert it to a tiled, pyramidal TIFF."

_lock = threading.Lock()
_in_memory: LRUCache[Hashable, np.ndarray] = LRUCache(MEMORY_BYTES, lambda pixels: pixels.nbytes)
_on_disk: LRUCache[Hashable, np.ndarray] = LRUCache(
    DISK_BYTES, lambda pixels: max(pixels.nbytes, DISK_BYTES // MAX_FILES)
)


def require_decodable(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"it is {size[0]} x {size[1]} px, {TOO_LARGE}")


def in_strips(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a few rows at a time, so that converting them needs little memory."""
    return (pixels[top : top + STRIP_ROWS] for top in range(0, len(pixels), STRIP_ROWS))


def decoded(key: Hashable, decode: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
    """Return the cached uint8 image, or join the strips from `decode`. A large one is memory-mapped."""
    with _lock:
        for cache in (_in_memory, _on_disk):
            if key in cache:
                return cache[key]
        with tempfile.SpooledTemporaryFile(MEMORY_BYTES // 16) as file:
            height = 0
            for strip in decode():
                file.write(np.ascontiguousarray(strip).data)
                height += len(strip)
            shape = (height, *strip.shape[1:])
            is_small = file.tell() <= MEMORY_BYTES // 16
            file.seek(0)
            pixels = np.frombuffer(file.read(), np.uint8) if is_small else np.memmap(file, np.uint8, "r")
        cache = _in_memory if is_small else _on_disk
        cache[key] = pixels.reshape(shape)
        return cache[key]
