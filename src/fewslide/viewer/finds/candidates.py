"""The objects of one slide that Confirm may show, and their order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.labels import Boxes, Labels
from fewslide.files import atomic
from fewslide.slides.grid import Window
from fewslide.slides.rasters import Raster

Order = Literal["likeliest", "doubtful"]
ORDERS: tuple[Order, ...] = get_args(Order)
_TILE = 128


def merits(scores: np.ndarray, threshold: float, order: Order) -> np.ndarray:
    """Return (N, C): how early each object comes in each class's gallery, or -inf if it does not.

    An object is doubtful if its class only just beats, or only just loses to, the threshold or another class.
    """
    odds = _log_odds(scores)
    if order == "doubtful":
        ranked = np.sort(np.column_stack([scores, np.full(len(scores), threshold)]), axis=1)
        rivals = np.where(scores >= ranked[:, -1:], ranked[:, -2:-1], ranked[:, -1:])
        odds = -np.abs(odds - _log_odds(rivals))
    return np.where(scores > 0, odds, -np.inf)


def _log_odds(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(1e-6, 1 - 1e-6)
    return np.log(chances / (1 - chances))


def best_objects(scores: np.ndarray, threshold: float, most: int) -> np.ndarray:
    """Return the indices of the objects that are among the first `most` of any gallery."""
    wanted = np.zeros(len(scores), bool)
    for order in ORDERS:
        for merit in merits(scores, threshold, order).T:
            first = np.argpartition(-merit, most)[:most] if len(merit) > most else np.arange(len(merit))
            wanted[first[np.isfinite(merit[first])]] = True
    return np.flatnonzero(wanted)


def by_object(keys: np.ndarray, boxes: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's most confident row, and its (N, C) scores. The rows of an object share a key."""
    order = np.argsort(-boxes.scores, kind="stable")
    _, first, owners = np.unique(keys[order], return_index=True, return_inverse=True)
    scores = np.zeros((len(first), classes), np.float32)
    np.maximum.at(scores, (owners, boxes.classes[order]), boxes.scores[order])
    return order[first], scores


@dataclass(frozen=True)
class Candidates:
    boxes: Boxes
    """Each object with its first choice of class, whose confidence may be below the threshold."""
    scores: np.ndarray
    """(N, C): the confidence of each class. With 0, the object is not offered for that class."""
    threshold: float
    is_estimate: bool = False
    """Whether the scores of all but the first choice are guesses, which serve only to rank."""

    def __getitem__(self, chosen: np.ndarray) -> Candidates:
        return replace(self, boxes=self.boxes[chosen], scores=self.scores[chosen])

    def best(self, most: int) -> Candidates:
        return self[best_objects(self.scores, self.threshold, most)]

    def unannotated(self, labels: Labels, classes: Sequence[str], labelled: Sequence[str]) -> Candidates:
        """Return the candidates that `labels`, whose classes are `labelled`, leave open."""
        if not len(self.boxes):
            return self
        values = _values_at(labels.area, self.boxes.centres, max(float(np.median(self.boxes.sizes)) / 8, 1))
        is_known = np.repeat((values == 0)[:, None], len(classes), axis=1)
        if labels.complete_classes is not None:
            complete = dict(zip(map(normalise_name, labelled), labels.complete_classes.T, strict=False))
            for index, name in enumerate(map(normalise_name, classes)):
                is_known[:, index] |= complete[name][values] if name in complete else False
        return replace(self, scores=np.where(is_known, 0, self.scores))

    def save(self, path: Path) -> None:
        columns = {name: column for name, column in vars(self.boxes).items() if column is not None}
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary:
            np.savez(temporary, table=self.scores, facts=[self.threshold, self.is_estimate], **columns)

    @classmethod
    def load(cls, path: Path) -> Candidates:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        scores, (threshold, is_estimate) = arrays.pop("table"), arrays.pop("facts").tolist()
        return cls(Boxes(**arrays), scores, threshold, bool(is_estimate))


def _values_at(raster: Raster, points: np.ndarray, scale: float) -> np.ndarray:
    """Return the raster's value at each level-0 point, reading only the tiles that hold any."""
    tiles, within = np.divmod((points / scale).astype(int), _TILE)
    values = np.empty(len(points), np.uint8)
    for column, row in np.unique(tiles, axis=0).tolist():
        inside = (tiles == (column, row)).all(axis=1)
        x, y = within[inside].T
        values[inside] = raster.read(scale, Window(column * _TILE, row * _TILE, _TILE, _TILE))[y, x]
    return values
