"""The labelled cells from which the head learns."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor

from fewslide.live.labels import BACKGROUND, TileLabels, evenly
from fewslide.live.projection import Projection, with_context
from fewslide.live.tiles import SlideTile
from fewslide.slides.rasters import UNLABELLED, value_counts
from fewslide.study.table import Row

CELLS_OF_CLASS = 32
"""The most cells that a tile gives for one class."""
MIN_SHARE = 0.3
"""A class must cover this much of a cell, unless it covers no cell of the tile twice as well."""
SPREAD = 1.6
"""How cells of one class differ within a tile is exaggerated this much, so the head learns to ignore it."""
BACKGROUND_DISCOUNT = 0.4
"""An object may be no larger than a cell, so it wins one of which it covers less than the background."""


@dataclass(eq=False)
class TileExamples:
    cells: Tensor
    """The output of `with_context`."""
    values: Tensor
    _described: tuple[Projection, Tensor] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, labels: np.ndarray, grid: Tensor) -> TileExamples:
        """Pick the cells of a tile's features that lie under its labels."""
        values = np.flatnonzero(value_counts(labels)[:UNLABELLED])
        size = grid.shape[1], grid.shape[0]
        shares = np.zeros((len(values), size[0] * size[1]))
        for index, value in enumerate(values):
            covered = (labels == value).astype(np.float32)
            shares[index] = cv2.resize(covered, size, interpolation=cv2.INTER_AREA).ravel()
        claims = shares * np.where(values == BACKGROUND, BACKGROUND_DISCOUNT, 1)[:, None]
        won = np.where(claims == claims.max(0, initial=0), shares, 0)
        chosen = [evenly(np.flatnonzero(own > min(MIN_SHARE, own.max() / 2)), CELLS_OF_CLASS) for own in won]
        cells = torch.from_numpy(np.concatenate([np.zeros(0, int), *chosen]))
        counts = np.array([len(own) for own in chosen], int)
        return cls(with_context(grid, cells), torch.from_numpy(values.repeat(counts)))

    def descriptors(self, projection: Projection) -> Tensor:
        described = self._described
        if not described or described[0] is not projection:
            own, alike = projection.describe(self.cells), (self.values[:, None] == self.values).float()
            means = alike @ own / alike.sum(1, keepdim=True)
            described = self._described = projection, means.lerp(own, SPREAD)
        return described[1]


class Examples:
    """The examples of each labelled tile. Not thread-safe."""

    def __init__(self) -> None:
        self.version = 0
        self._labels: dict[Row, dict[SlideTile, TileLabels]] = {}
        self._examples: dict[SlideTile, TileExamples] = {}

    def relabel(self, row: Row, labels: dict[SlideTile, TileLabels]) -> list[SlideTile]:
        """Replace a slide's labels, drop the outdated examples, and return the tiles that lack theirs."""
        for tile, earlier in self._labels.get(row, {}).items():
            if labels.get(tile) != earlier and tile in self._examples:
                del self._examples[tile]
                self.version += 1
        self._labels[row] = labels
        return [tile for tile in labels if tile not in self._examples]

    def lacks(self, tile: SlideTile) -> bool:
        return self.is_labelled(tile) and tile not in self._examples

    def is_labelled(self, tile: SlideTile) -> bool:
        return tile in self._labels.get(tile.row, ())

    def learn(self, tile: SlideTile, grid: Tensor) -> None:
        """Take a tile's examples from its features, if it lacks them."""
        if self.lacks(tile):
            self._examples[tile] = TileExamples.of(self._labels[tile.row][tile].read(tile), grid)
            self.version += 1

    def by_tile(self) -> dict[SlideTile, TileExamples]:
        """Return the examples in a fixed order, so that no sum depends on when a mark was made."""
        return dict(sorted(self._examples.items(), key=lambda item: (item[0].row.place, item[0].window)))
