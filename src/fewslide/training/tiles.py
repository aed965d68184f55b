"""Training tiles, cut from the slides as they are needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from fewslide.annotations.radii import FLIPPED, MIRRORED, RAYS, TRANSPOSED
from fewslide.slides.grid import Window, whole_tiles
from fewslide.slides.rasters import UNLABELLED
from fewslide.slides.slide import View
from fewslide.study.settings import Training
from fewslide.tasks.base import Task
from fewslide.tasks.samples import Sample, Tile
from fewslide.training import replicas

MIN_VISIBLE = 0.3
"""An object with less than this share inside a tile is neither an object there nor background."""


@dataclass(frozen=True)
class TileLocation:
    sample: Sample
    view: View
    window: Window
    limits: Window
    """The bounds within which a tile drawn near the window must stay."""


@dataclass(frozen=True)
class TileSet:
    """The labelled tiles of some slides. `counts` has a row for each: see `LabelsPart.class_counts`."""

    locations: list[TileLocation]
    counts: np.ndarray
    side: int

    @classmethod
    def of(
        cls, samples: Sequence[Sample], task: Task, mpp: float, classes: int, training: Training
    ) -> TileSet:
        assert training.tile
        locations, rows = [], [np.zeros((0, classes + 1))]
        for sample in samples:
            view = sample.row.slide.at(mpp)
            for scale, place in product(training.tile_scales, sample.places or [view.whole]):
                side = round(training.tile * scale)
                overlap = 0 if sample.pseudo else round(training.tile_overlap * scale)
                windows = [
                    window._replace(x=window.x + place.x, y=window.y + place.y)
                    for window in whole_tiles((place.width, place.height), side, overlap)
                ]
                counts = task.labels.class_counts(sample.labels, view, windows, classes)
                labelled = np.flatnonzero(counts[:, -1])
                locations += [TileLocation(sample, view, windows[index], place) for index in labelled]
                rows.append(counts[labelled])
        return cls(locations, np.concatenate(rows), training.tile)

    def __len__(self) -> int:
        return len(self.locations)

    @property
    def totals(self) -> np.ndarray:
        return self.counts[:, :-1].sum(axis=0)

    def subset(self, indices: np.ndarray) -> TileSet:
        return TileSet([self.locations[index] for index in indices], self.counts[indices], self.side)

    def split(self, count: int, seed: int) -> tuple[TileSet, TileSet]:
        """Split into `count` random tiles and the rest."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.subset(np.sort(order[:count])), self.subset(np.sort(order[count:]))

    def varied(self, count: int) -> TileSet:
        return self.subset(varied(self.counts[:, :-1], count))

    def tile(self, index: int) -> Tile:
        return cut(self.locations[index], self.side)


def varied(amounts: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` rows of (N, C) class amounts, favouring the rare classes."""
    weights = amounts.astype(float) @ np.maximum(amounts.sum(axis=0), 1e-9).astype(float) ** -0.5
    rows = np.flatnonzero(weights)
    if len(rows) > count:
        rows = np.sort(np.random.default_rng(0).choice(len(weights), count, False, weights / weights.sum()))
    return rows


def cut(location: TileLocation, side: int) -> Tile:
    """Read the location's pixels and labels, resized to `side`."""
    view, window, labels = location.view, location.window, location.sample.labels
    image, area = view.read_cached(window), labels.area.read(view.scale, window)
    inside = view.whole.intersection(window)
    if inside != window:
        on_slide = np.full_like(area, UNLABELLED)
        on_slide[inside.slices_in(window)] = area[inside.slices_in(window)]
        area = on_slide
    zoom = side / window.width
    if zoom != 1:
        image = cv2.resize(
            image, (side, side), interpolation=cv2.INTER_AREA if zoom < 0.7 else cv2.INTER_LINEAR
        )
        area = cv2.resize(area, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)

    whole = labels.boxes.placed((labels.boxes.xyxy / view.scale - [window.x, window.y] * 2) * zoom)
    clipped = whole.clipped((0, 0, side, side))
    visible = clipped.sizes.prod(axis=1) / whole.sizes.prod(axis=1)
    for left, top, right, bottom in clipped.xyxy[(visible > 0) & (visible < MIN_VISIBLE)]:
        area[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = UNLABELLED
    if clipped.radii is not None:  # Radii are relative to the whole box.
        clipped = replace(clipped, radii=np.where(visible[:, None] > 0.95, clipped.radii, np.float32("nan")))
    return Tile(
        image,
        area,
        clipped[visible >= MIN_VISIBLE],
        location.sample.row.site,
        location.sample.teaches_classes,
        labels.complete_classes,
    )


def turned(tile: Tile, transpose: bool, mirror: bool, flip: bool) -> Tile:
    """Transpose, mirror and flip a tile with its labels: the eight symmetries of a square."""
    image, area, xyxy, side = tile.image, tile.area, tile.boxes.xyxy, len(tile.area)
    rays = np.arange(RAYS)
    if transpose:
        rays = rays[TRANSPOSED]
        image, area, xyxy = cv2.transpose(image), cv2.transpose(area), xyxy[:, [1, 0, 3, 2]]
    if mirror:
        rays = rays[MIRRORED]
        image, area = cv2.flip(image, 1), cv2.flip(area, 1)
        xyxy = xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [side, 0, side, 0]
    if flip:
        rays = rays[FLIPPED]
        image, area = cv2.flip(image, 0), cv2.flip(area, 0)
        xyxy = xyxy[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, side, 0, side]
    radii = None if tile.boxes.radii is None else tile.boxes.radii[:, rays]
    return replace(tile, image=image, area=area, boxes=replace(tile.boxes, xyxy=xyxy, radii=radii))


class Sampler:
    """Draws augmented tiles: near weighted places at random, or in shuffled passes over the grid."""

    def __init__(self, tiles: TileSet, weights: np.ndarray, training: Training, seed: int) -> None:
        self.tiles, self._training, self._seed = tiles, training, seed
        self._cumulative = np.cumsum(weights) / weights.sum()
        self.epoch = np.repeat(np.arange(len(tiles)), np.ceil(weights).astype(int))
        """The tiles of one pass over the grid. An oversampled tile stands in it several times."""

    @classmethod
    def weighted(
        cls, tiles: TileSet, task: Task, training: Training, pseudo_share: float, seed: int
    ) -> Sampler:
        pseudo = np.array([location.sample.pseudo for location in tiles.locations])
        totals = tiles.counts[~pseudo, :-1].sum(axis=0)
        weights = np.zeros(len(tiles))
        for is_pseudo, share in ((False, 1 - pseudo_share), (True, pseudo_share)):
            group = task.training.draw_weights(
                tiles.counts[pseudo == is_pseudo], is_pseudo, totals, training.oversample
            )
            if training.sampling == "random" and pseudo.any() and group.any():
                group = group * share / group.sum()
            weights[pseudo == is_pseudo] = group
        return cls(tiles, weights, training, seed)

    def draw(self, count: int, index: int, rng: np.random.Generator) -> list[Tile | None]:
        """Return the `count` tiles of batch `index`, with None for those that other replicas cut."""
        if self._training.sampling == "grid":
            passes, start = divmod(index, math.ceil(len(self.epoch) / count))
            order = np.random.default_rng([self._seed, passes, 1]).permutation(self.epoch)
            locations = [
                self.tiles.locations[i]
                for i in order.take(range(start * count, (start + 1) * count), mode="wrap")
            ]
        else:
            chosen = np.minimum(
                np.searchsorted(self._cumulative, rng.random(count), "right"), len(self.tiles) - 1
            )
            locations = [self._near(self.tiles.locations[i], rng) for i in chosen]
        turns, own = rng.random((count, 3)) < 0.5, range(count)[replicas.own_share(count)]
        return [
            turned(cut(locations[n], self.tiles.side), *turns[n]) if n in own else None for n in range(count)
        ]

    def _near(self, location: TileLocation, rng: np.random.Generator) -> TileLocation:
        window, jitter = location.window, self._training.zoom_jitter
        side = round(window.width * (1 + jitter) ** rng.uniform(-1, 1))
        corner = np.array([window.x, window.y]) + window.width * rng.random(2) - side / 2
        start, slack = np.array(location.limits[:2]), np.array(location.limits[2:]) - side
        x, y = (
            np.clip(corner, start + np.minimum(slack, 0), start + np.maximum(slack, 0)).astype(int).tolist()
        )
        return replace(location, window=Window(x, y, side, side))
