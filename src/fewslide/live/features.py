"""A frozen encoder's features of tiles, cached on disk and in memory."""

import threading
from pathlib import Path

import torch
from cachetools import LRUCache
from torch import Tensor

from fewslide.cohort.cohort import slide_key
from fewslide.files import digest
from fewslide.live.cache import DiskCache
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile, TileGrid
from fewslide.models.device import Device
from fewslide.models.encoders import Encoder
from fewslide.models.features import Frozen, PatchFeatures

MEMORY_BYTES = 320 << 20
_LARGEST = torch.finfo(torch.float16).max


class TileFeatures:
    """Gives each tile as (rows, columns, width) half-precision features, a vector for each cell."""

    def __init__(self, settings: LiveSettings, cache_folder: Path) -> None:
        encoder = Encoder.find(settings.encoder, settings.pretrained, settings.folder)
        self.device, self.disk = Device.choose(settings.device), DiskCache(cache_folder)
        self._network = Frozen(PatchFeatures, encoder, settings.device)()
        precision = {"bf16": self.device.bf16, "int8": self._network.uses_int8(self.device.name)}
        self._mpp, self._identity = settings.mpp, digest(encoder.identity | precision)
        self._memory = LRUCache[SlideTile, Tensor](MEMORY_BYTES, getsizeof=lambda grid: grid.nbytes)
        self._lock = threading.Lock()

    def compute(self, tile: SlideTile, *, keep: bool = False) -> Tensor:
        """Return a tile's features, encoding it if they are not cached. `keep` holds them in memory."""
        if (grid := self.cached(tile)) is None:
            pixels = tile.row.slide.at(self._mpp).read(tile.window)
            with torch.no_grad(), self.device.autocast():
                maps = self._network(self.device.images(pixels[None])[0])
            grid = maps.clamp(-_LARGEST, _LARGEST).half().permute(1, 2, 0).contiguous().cpu()
            self.disk.put(self._name(tile), grid.numpy())
        if keep:
            with self._lock:
                self._memory[tile] = grid
        return grid

    def cached(self, tile: SlideTile) -> Tensor | None:
        if (grid := self.in_memory(tile)) is not None:
            return grid
        stored = self.disk.get(self._name(tile))
        return None if stored is None else torch.from_numpy(stored)

    def in_memory(self, tile: SlideTile) -> Tensor | None:
        with self._lock:
            return self._memory.get(tile)

    def cached_in(self, part: TileGrid, most_from_disk: int) -> dict[SlideTile, Tensor]:
        """Return the cached features in a part of a slide. Of a large part, only those in memory."""
        if len(part) <= most_from_disk:
            return {tile: grid for tile in part.tiles() if (grid := self.cached(tile)) is not None}
        with self._lock:
            return {tile: self._memory[tile] for tile in list(self._memory) if tile in part}

    def _name(self, tile: SlideTile) -> str:
        return digest([self._identity, slide_key(tile.row), self._mpp, tile.window])
