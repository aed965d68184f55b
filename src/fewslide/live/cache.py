"""Cached files of a bounded size. They are only a cache, so no failure of the disk is an error."""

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


class BoundedFiles:
    """A folder's files that match a pattern. The least recently used go first, even after a restart."""

    def __init__(self, folder: Path, pattern: str, max_bytes: int) -> None:
        self._files, self._lock = _Files(max_bytes, getsizeof=lambda size: size), threading.Lock()
        found = []
        for path in folder.glob(pattern):
            with suppress(OSError):
                found.append((path.stat(), path))
        for status, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
            self._count(path, status.st_size)

    def note_use(self, path: Path) -> None:
        """Note that a file was read or written, and delete others if they no longer fit."""
        with suppress(OSError):
            self._count(path, path.stat().st_size)
            os.utime(path)

    def _count(self, path: Path, size: int) -> None:
        with self._lock:
            self._files[path] = min(size, int(self._files.maxsize))


class DiskCache:
    """Arrays by name."""

    def __init__(self, folder: Path, max_bytes: int = DISK_BYTES) -> None:
        self._folder, self._files = folder, BoundedFiles(folder, f"*{SUFFIX}", max_bytes)

    def get(self, name: str) -> np.ndarray | None:
        path = self._folder / (name + SUFFIX)
        try:
            array = np.load(path)
        except OSError, ValueError, EOFError:
            return None
        self._files.note_use(path)
        return array

    def put(self, name: str, array: np.ndarray) -> None:
        path = self._folder / (name + SUFFIX)
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic(path) as temporary:
                np.save(temporary, array)
            self._files.note_use(path)
