"""The places worth explaining: a model's worst errors, and a success for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.errors import InputError
from fewslide.evidence.crops import centred, evenly
from fewslide.inference.scoring import Judged
from fewslide.metrics.boxes import claim, first_choices, overlapping
from fewslide.metrics.overlap import confusion
from fewslide.models.bundle import Card
from fewslide.slides.grid import Bounds, Window, whole_tiles
from fewslide.study.table import Row

TILE = 384
OF_A_KIND = 4
"""Kept from one slide."""


@dataclass(frozen=True)
class Place:
    row: Row
    bounds: Bounds
    true: int | None
    found: int | None
    """Classes. None is no object."""
    weight: float
    """What ranks the places of one kind: a confidence, or a share of the tile."""

    @property
    def explained(self) -> int:
        """The class that the model gave, or else the one that it missed."""
        index = self.true if self.found is None else self.found
        assert index is not None
        return index


def notable_places(judged: Sequence[Judged], card: Card, errors: int, only: int | None) -> list[Place]:
    """The surest success of each class, then the worst of each kind of error in turn."""
    find = _on_tissue if card.task == "segment" else _on_objects
    places = sorted((place for item in judged for place in find(item, card)), key=lambda place: -place.weight)
    places = [place for place in places if only is None or only in (place.true, place.found)]
    right = {place.true: place for place in reversed(places) if place.true == place.found}
    wrong = evenly((place for place in places if place.true != place.found), lambda place: place.row)
    return [
        *sorted(right.values(), key=lambda place: place.explained),
        *evenly(wrong, lambda place: (place.true, place.found))[:errors],
    ]


def _on_tissue(item: Judged, card: Card) -> Iterator[Place]:
    """For each cell of the confusion matrix, the tile that adds most. A success should show a border."""
    row, truth, count = item.sample.row, item.sample.labels.area, len(card.classes)
    view = row.slide.at(card.mpp)
    tiles = [tile for tile in whole_tiles(view.size, TILE) if truth.touches(tile.level0(view.scale))]
    counts = [
        confusion(truth.read(view.scale, t), item.predicted.area.read(view.scale, t), count) for t in tiles
    ]
    shares = np.reshape(counts, (-1, count, count + 1))[..., :count] / TILE**2
    right = np.einsum("ncc->nc", shares)
    for true, found in zip(*np.nonzero(shares.sum(axis=0)), strict=True):
        weights = shares[:, true, found]
        if true == found:
            weights = np.minimum(weights, right.sum(axis=1) - weights + 0.01)
        best = int(weights.argmax())
        yield Place(row, tiles[best].level0(view.scale), int(true), int(found), float(weights[best]))


def _on_objects(item: Judged, card: Card) -> Iterator[Place]:
    """A miss is the worse, the less confident the best find there was."""
    row, truth, every = item.sample.row, item.sample.labels.boxes, first_choices(item.predicted.boxes)
    found = every[every.scores >= card.confidence]
    taken = claim(found, truth, same_class=False)
    nearly = np.zeros(len(truth))
    near, owner, _ = overlapping(every, truth)
    np.maximum.at(nearly, owner, every.scores[near])
    places = [
        Place(row, tuple(box), None if index < 0 else int(truth.classes[index]), kind, score)
        for box, kind, score, index in zip(
            found.xyxy.tolist(), found.classes.tolist(), found.scores.tolist(), taken, strict=True
        )
    ]
    places += [
        Place(
            row, tuple(truth.xyxy[index].tolist()), int(truth.classes[index]), None, 1 - float(nearly[index])
        )
        for index in sorted(set(range(len(truth))) - set(taken.tolist()), key=nearly.__getitem__)
    ]
    kinds = {(place.true, place.found) for place in places}
    for kind in sorted(kinds, key=str):
        yield from [place for place in places if (place.true, place.found) == kind][:OF_A_KIND]


def place_at(row: Row, point: tuple[float, float], predicted: Labels, card: Card, only: int | None) -> Place:
    """The tissue round a level-0 point, or the object nearest to it."""
    view, boxes = row.slide.at(card.mpp), first_choices(predicted.boxes)
    if card.task == "segment":
        x, y = (int(value / view.scale) for value in point)
        there = predicted.area.read(view.scale, Window(x, y, 1, 1)).item()
        tile = centred((x, y, x, y), TILE, view)
        return Place(row, tile.level0(view.scale), None, there if only is None else only, 0)
    gaps = np.linalg.norm(boxes.centres - point, axis=1)
    near = np.flatnonzero(gaps <= boxes.sizes.max(axis=1, initial=0))
    if not len(near):
        raise InputError(f"The model finds no object at {point[0]:g}, {point[1]:g}, however faint.")
    index = near[0]  # The most confident.
    found = int(boxes.classes[index]) if only is None else only
    return Place(row, tuple(boxes.xyxy[index].tolist()), None, found, float(boxes.scores[index]))
