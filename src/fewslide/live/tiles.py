"""The fixed grid of tiles in which the live model sees a slide."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from fewslide.models.tile_encoder import TILE
from fewslide.slides.grid import Bounds, Window, even_edges
from fewslide.study.table import Row


class SlideTile(NamedTuple):
    row: Row
    window: Window
    scale: float
    """Level-0 pixels for each pixel of the window."""

    @property
    def bounds(self) -> Bounds:
        return self.window.level0(self.scale)


@dataclass(frozen=True, eq=False)
class TileGrid:
    """Tiles of even size that cover a slide at the working resolution, made only as they are asked for."""

    row: Row
    scale: float
    xs: np.ndarray
    ys: np.ndarray
    """The edges of the tiles, in working pixels."""

    @classmethod
    def of(cls, row: Row, mpp: float) -> TileGrid:
        view = row.slide.at(mpp)
        return cls(row, view.scale, even_edges(view.size[0], TILE), even_edges(view.size[1], TILE))

    def __len__(self) -> int:
        return (len(self.xs) - 1) * (len(self.ys) - 1)

    def __getitem__(self, index: int) -> SlideTile:
        """Return a tile by its number in reading order."""
        line, column = divmod(int(index), len(self.xs) - 1)
        (left, right), (top, bottom) = (
            self.xs[column : column + 2].tolist(),
            self.ys[line : line + 2].tolist(),
        )
        return SlideTile(self.row, Window(left, top, right - left, bottom - top), self.scale)

    def __contains__(self, tile: SlideTile) -> bool:
        return tile.row == self.row and tile.window.x in self.xs[:-1] and tile.window.y in self.ys[:-1]

    def part(self, bounds: Bounds) -> TileGrid:
        """Return the grid of the tiles that overlap the bounds. It may be empty."""

        def between(edges: np.ndarray, low: float, high: float) -> np.ndarray:
            first = max(int(np.searchsorted(edges, low / self.scale, "right")) - 1, 0)
            return edges[first : max(int(np.searchsorted(edges, high / self.scale)), first) + 1]

        return TileGrid(self.row, self.scale, between(self.xs, *bounds[::2]), between(self.ys, *bounds[1::2]))

    def tiles(self) -> list[SlideTile]:
        return [self[index] for index in range(len(self))]

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4): the bounds of each tile, in level-0 pixels."""
        starts, ends = (np.meshgrid(self.xs[part], self.ys[part]) for part in (slice(-1), slice(1, None)))
        return np.stack([*starts, *ends], axis=-1).reshape(-1, 4) * self.scale


def lattice(side: int) -> np.ndarray:
    """Return (side², 2): evenly spread points of a tile in reading order, as x and y from 0 to 1."""
    steps = (np.arange(side) + 0.5) / side
    return np.array([(x, y) for y, x in product(steps, steps)])
