"""A folder of arrays, of bounded size. It is only a cache, so no failure of the disk is an error."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from fewslide.files import atomic

DISK_BYTES = 2 << 30
SUFFIX = ".live.npy"


class _Files(LRUCache[Path, int]):
    """Files with their sizes. One that is pushed out is deleted."""

    def popitem(self) -> tuple[Path, int]:
        path, size = super().popitem()
        with suppress(OSError):
            path.unlink()
        return path, size


class DiskCache:
    """Arrays by name. The least recently used go first, and that order survives a restart."""

    def __init__(self, folder: Path, max_bytes: int = DISK_BYTES) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._files = _Files(max_bytes, getsizeof=lambda size: size)
        found = []
        for path in folder.glob(f"*{SUFFIX}"):
            with suppress(OSError):
                found.append((path.stat(), path))
        for status, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
            self._note_use(path, status.st_size)

    def get(self, name: str) -> np.ndarray | None:
        path = self._folder / (name + SUFFIX)
        try:
            array, size = np.load(path), path.stat().st_size
        except OSError, ValueError, EOFError:
            return None
        with suppress(OSError):
            os.utime(path)
        self._note_use(path, size)
        return array

    def put(self, name: str, array: np.ndarray) -> None:
        path = self._folder / (name + SUFFIX)
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic(path) as temporary:
                np.save(temporary, array)
            self._note_use(path, path.stat().st_size)

    def _note_use(self, path: Path, size: int) -> None:
        with self._lock:
            self._files[path] = min(size, int(self._files.maxsize))
