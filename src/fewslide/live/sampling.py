"""Drawing tiles of tissue from a cohort, with the cases in turn."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fewslide.cohort.cohort import slide_key
from fewslide.errors import InputError
from fewslide.files import digest
from fewslide.live.cache import DiskCache
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import SlideTile, TileGrid, lattice
from fewslide.methods.auto.pool import in_turns
from fewslide.models.tile_encoder import TILE
from fewslide.slides.tissue import find_tissue
from fewslide.study.table import Row
from fewslide.tasks.windows import pixel_at_centres

MAX_TILES = 1536
"""The size of the sample. With DINOv2-S, it takes under half of the cache on disk."""
POINTS = lattice(4)
"""The places in a tile that stand for it."""
_BITS = 1 << np.arange(len(POINTS))


class TissueTile(NamedTuple):
    tile: SlideTile
    points: np.ndarray
    """Those of POINTS that lie on tissue."""


def round_robin[T](sources: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield an item of each source in turn, until all are used up."""
    waiting = deque(map(iter, sources))
    while waiting:
        source = waiting.popleft()
        for item in islice(source, 1):
            waiting.append(source)
            yield item


def most_tiles(rows: Sequence[Row], mpp: float) -> int:
    """Return about how many tiles the sample has if the slides are all tissue. It opens none."""
    sides = [np.multiply(row.slide.size, row.slide.mpp / mpp / TILE).round().clip(1) for row in rows]
    return min(int(sum(map(np.prod, sides))), MAX_TILES)


def draw_tiles(
    rows: Sequence[Row], settings: LiveSettings, cache: DiskCache, on_error: Callable[[Row, InputError], None]
) -> Iterator[TissueTile]:
    """Yield tiles of tissue at random: one of each case before any has two. Slides are opened as needed."""

    def of_slide(row: Row) -> Iterator[TissueTile]:
        name = digest(["tissue", slide_key(row), settings.mpp, settings.tissue, settings.seed])
        try:
            grid = TileGrid.of(row, settings.mpp)
            if (drawn := cache.get(name)) is None:
                cache.put(name, drawn := _draw(grid, settings))
        except InputError as error:
            on_error(row, error)
            return
        for index, bits in drawn:
            yield TissueTile(grid[index], POINTS[bits & _BITS > 0])

    cases: dict[str, list[Row]] = {}
    for row in in_turns(rows, settings.seed):
        cases.setdefault(row.case, []).append(row)
    return round_robin(round_robin(map(of_slide, own)) for own in cases.values())


def _draw(grid: TileGrid, settings: LiveSettings) -> np.ndarray:
    """Return (N, 2): the numbers of a slide's drawn tiles, and which points are on tissue, as bits."""
    slide, boxes = grid.row.slide, grid.boxes[:, None]
    on_tissue = np.ones((len(grid), len(POINTS)), bool)
    if settings.tissue:
        tissue, points = find_tissue(slide, True), boxes[..., :2] + POINTS * (boxes[..., 2:] - boxes[..., :2])
        on_tissue = pixel_at_centres(tissue.pixels, points.reshape(-1, 2) / tissue.scale).reshape(
            len(grid), -1
        )
    order = weighted_order(on_tissue.mean(1) ** 2, settings.seed, grid.row)[:MAX_TILES]
    return np.column_stack([order, on_tissue[order] @ _BITS]).astype(np.int32)


def weighted_order(weights: np.ndarray, seed: int, row: Row) -> np.ndarray:
    """Return the indices of the positive weights, drawn without replacement in proportion to them."""
    indices = np.flatnonzero(weights > 0)
    keys = np.random.default_rng([seed, int(row.slide.key, 16)]).exponential(size=len(indices))
    return indices[np.argsort(keys / weights[indices])]
