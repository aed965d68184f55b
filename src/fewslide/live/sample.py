"""The encoded sample of a cohort's tissue: it gives the projection, and the places to choose from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewslide.live.projection import CONTEXT_WEIGHT, Projection, with_context
from fewslide.live.sampling import TissueTile
from fewslide.live.settings import LiveSettings
from fewslide.live.tiles import lattice

FITS = (4, 16, 64, 192)
"""The projection is fitted anew when the sample has this many tiles. After the last, it stays."""
OBJECT_CONTEXT_WEIGHT = 0.3
"""An object is told from its surroundings, so these count for less than in segmentation."""
STROKE_REACH = 0.09
"""For segmentation, a place is described by about as much tissue as a stroke covers."""
_FITTING_POINTS = lattice(6)


@dataclass(frozen=True, eq=False)
class EncodedSample:
    """The sample at one moment. Its cells are the points of its tiles, in order."""

    projection: Projection
    tiles: tuple[TissueTile, ...]
    parts: tuple[Tensor, ...]
    """The descriptors of each tile's cells."""
    typical: Tensor
    """The descriptors of the tiles to which the projection was fitted. They change only with it."""

    @cached_property
    def descriptors(self) -> Tensor:
        return torch.cat(self.parts)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each cell, the index of its tile."""
        return np.repeat(np.arange(len(self.tiles)), [len(own.points) for own in self.tiles])

    def level0_xy(self, cell: int) -> tuple[float, float]:
        owner = self.owners[cell]
        tile, points = self.tiles[owner]
        x, y = points[cell - np.searchsorted(self.owners, owner)].tolist()
        left, top, right, bottom = tile.bounds
        return left + x * (right - left), top + y * (bottom - top)


class SampleBuilder:
    """Takes encoded tiles from one thread. Any thread may read `sample`, which is None at first."""

    def __init__(self, settings: LiveSettings) -> None:
        self.sample: EncodedSample | None = None
        self.fits = 0
        self._context_weight = OBJECT_CONTEXT_WEIGHT if settings.has_objects else CONTEXT_WEIGHT
        self._reach = 0 if settings.has_objects else STROKE_REACH
        self._tiles: list[TissueTile] = []
        self._cells: list[Tensor] = []
        self._fitting: list[Tensor] = []

    def __len__(self) -> int:
        return len(self._tiles)

    def add(self, drawn: TissueTile, grid: Tensor) -> None:
        cells = with_context(grid, _cells_at(grid, drawn.points), self._reach)
        self._tiles.append(drawn)
        if len(self) <= FITS[-1]:
            self._cells.append(cells)
            self._fitting.append(grid.flatten(0, 1)[_cells_at(grid, _FITTING_POINTS)])
        if len(self) in FITS:
            self._fit()
        elif known := self.sample:
            parts = (*known.parts, known.projection.describe(cells))
            self.sample = EncodedSample(known.projection, tuple(self._tiles), parts, known.typical)

    def finish(self) -> None:
        """Fit the projection to all tiles of a cohort that has too few for the last fit."""
        if 0 < len(self) < FITS[-1] and len(self) not in FITS:
            self._fit()

    def _fit(self) -> None:
        projection = Projection.fit(torch.cat(self._fitting), self._context_weight)
        parts = tuple(map(projection.describe, self._cells))
        self.sample = EncodedSample(projection, tuple(self._tiles), parts, torch.cat(parts))
        self.fits += 1


def _cells_at(grid: Tensor, points: np.ndarray) -> Tensor:
    rows, columns = grid.shape[:2]
    x, y = (points * (columns, rows)).astype(int).T
    return torch.from_numpy(y * columns + x)
