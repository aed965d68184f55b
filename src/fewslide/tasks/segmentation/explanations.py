"""Choosing the tiles that `explain` shows."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fewslide.annotations.labels import Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window, whole_tiles
from fewslide.study.table import Row
from fewslide.tasks.base import Place
from fewslide.tasks.samples import Sample
from fewslide.tasks.segmentation.scores import confusion
from fewslide.tasks.windows import centred

TILE = 384
CONTEXT = 1.0


def notable_places(sample: Sample, predicted: Labels, config: ModelConfig) -> Iterator[Place]:
    """Yield the tile that adds most to each cell of the confusion matrix. Successes favour borders."""
    row, truth, count = sample.row, sample.labels.area, len(config.classes)
    view = row.slide.at(config.mpp)
    tiles = [tile for tile in whole_tiles(view.size, TILE) if truth.touches(tile.level0(view.scale))]
    counts = [confusion(truth.read(view.scale, t), predicted.area.read(view.scale, t), count) for t in tiles]
    shares = np.reshape(counts, (-1, count, count + 1))[..., :count] / TILE**2
    right = np.einsum("ncc->nc", shares)
    for true, found in zip(*np.nonzero(shares.sum(axis=0)), strict=True):
        weights = shares[:, true, found]
        if true == found:
            weights = np.minimum(weights, right.sum(axis=1) - weights + 0.01)
        best = int(weights.argmax())
        yield Place(row, tiles[best].level0(view.scale), int(true), int(found), float(weights[best]))


def place_at(
    row: Row, point: tuple[float, float], predicted: Labels, config: ModelConfig, only: int | None
) -> Place:
    view = row.slide.at(config.mpp)
    x, y = (int(value / view.scale) for value in point)
    there = predicted.area.read(view.scale, Window(x, y, 1, 1)).item()
    return Place(
        row, centred((x, y, x, y), TILE, view).level0(view.scale), None, there if only is None else only, 0
    )


def saliency_target(output: Tensor, class_index: int, box: Sequence[float]) -> Tensor:
    """Return the class's log odds, summed over the pixels predicted as it, or else over all."""
    left, top, right, bottom = map(round, box)
    inside = output[:, top:bottom, left:right].clamp(min=1e-20)
    others = inside[torch.arange(len(inside)) != class_index].sum(0)
    odds, given = (inside[class_index] / others).log(), inside.argmax(0) == class_index
    return odds[given].sum() if given.any() else odds.sum()


def caption(place: Place) -> str:
    return "" if place.true in (None, place.found) else f", in {place.weight:.0%} of the tile"


def frame(picture: np.ndarray, corners: np.ndarray) -> None:
    """Draw nothing: the place is the whole picture."""
