"""Matching boxes, and average precision as COCO defines it, with no cap on their number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from fewslide.annotations.labels import Boxes

MATCH_IOU = 0.5
RECALLS = np.linspace(0, 1, 101)


def overlapping(first: Boxes, second: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices and IoU of every pair that meets, in time that follows the number of such pairs."""
    i, j = shapely.STRtree(shapely.box(*second.xyxy.T)).query(shapely.box(*first.xyxy.T))
    a, b = first.xyxy[i], second.xyxy[j]
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).prod(axis=1)
    return (
        i,
        j,
        shared / np.maximum(first.sizes[i].prod(axis=1) + second.sizes[j].prod(axis=1) - shared, 1e-9),
    )


def most_confident_first(boxes: Boxes) -> Boxes:
    return boxes[np.argsort(-boxes.scores, kind="stable")]


def suppress(boxes: Boxes, iou: float) -> Boxes:
    """Non-maximum suppression across classes, so that each object is left with one box and one class."""
    boxes = most_confident_first(boxes)
    i, j, shared = overlapping(boxes, boxes)
    rivals = (i < j) & (shared > iou)
    kept = np.ones(len(boxes), bool)
    for stronger, weaker in sorted(zip(i[rivals].tolist(), j[rivals].tolist(), strict=True)):
        if kept[stronger]:
            kept[weaker] = False
    return boxes[kept]


def _claim(found: Boxes, truth: Boxes, same_class: bool) -> np.ndarray:
    """For each found box, most confident first, the index of the true box that it takes, or -1."""
    i, j, shared = overlapping(found, truth)
    possible = (shared >= MATCH_IOU) & ((found.classes[i] == truth.classes[j]) | (not same_class))
    i, j, shared = i[possible], j[possible], shared[possible]
    claimed, taken = np.full(len(found), -1), np.zeros(len(truth), bool)
    for pair in np.lexsort((-j, -shared, i)):
        if claimed[i[pair]] < 0 and not taken[j[pair]]:
            claimed[i[pair]], taken[j[pair]] = j[pair], True
    return claimed


@dataclass(frozen=True)
class Matches:
    """Found boxes judged against the truth. Those of several slides are pooled by joining them."""

    scores: np.ndarray
    classes: np.ndarray
    hit: np.ndarray
    """Whether the box took a true box of its own class."""
    covers: np.ndarray
    """The class of the true box that it takes when classes are disregarded, or -1."""
    truth: np.ndarray
    """The number of true boxes in each class."""

    @classmethod
    def between(cls, truth: Boxes, found: Boxes, classes: int) -> "Matches":
        found = most_confident_first(found)
        covers = np.append(truth.classes, -1)[_claim(found, truth, same_class=False)]
        hit = _claim(found, truth, same_class=True) >= 0
        return cls(found.scores, found.classes, hit, covers, np.bincount(truth.classes, minlength=classes))

    @classmethod
    def pooled(cls, parts: Sequence["Matches"]) -> "Matches":
        names = ("scores", "classes", "hit", "covers")
        scores, classes, hit, covers = (
            np.concatenate([getattr(part, name) for part in parts]) for name in names
        )
        order = np.argsort(-scores, kind="stable")
        truth = np.sum([part.truth for part in parts], axis=0)
        return cls(scores[order], classes[order], hit[order], covers[order], truth)

    def precision_curves(self) -> np.ndarray:
        """(C, 101): the best precision at each of RECALLS or above. NaN for a class that the truth lacks."""
        curves = np.full((len(self.truth), len(RECALLS)), np.nan)
        for index in np.flatnonzero(self.truth):
            ranks = np.flatnonzero(self.hit[self.classes == index]) + 1
            hits = np.arange(1, len(ranks) + 1)
            best = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
            curves[index] = np.append(best, 0)[np.searchsorted(hits / self.truth[index], RECALLS)]
        return curves

    def scores_at(self, confidence: float) -> dict[str, np.ndarray]:
        """By class: AP50 over all boxes, and recall and precision of those with `confidence` or more."""
        kept = self.scores >= confidence
        hits, found = (
            np.bincount(self.classes[k], minlength=len(self.truth)) for k in (kept & self.hit, kept)
        )
        with np.errstate(invalid="ignore"):
            ap50 = self.precision_curves().mean(axis=1)
            return {"ap50": ap50, "recall": hits / self.truth, "precision": hits / found}

    def confusion(self, confidence: float) -> np.ndarray:
        """(C + 1, C + 1), truth by row. The last row holds false finds, and the last column misses."""
        kept, classes = self.scores >= confidence, len(self.truth)
        matrix = np.zeros((classes + 1, classes + 1), np.int64)
        np.add.at(matrix, (self.covers[kept], self.classes[kept]), 1)
        matrix[:classes, classes] = self.truth - matrix[:classes].sum(axis=1)
        return matrix

    def best_confidence(self) -> float | None:
        """The threshold with the highest F1, midway between two boxes. None if nothing true was found."""
        if not self.hit.any():
            return None
        f1 = 2 * np.cumsum(self.hit) / (np.arange(1, len(self.hit) + 1) + self.truth.sum())
        last = int(f1.argmax())
        return float(np.append(self.scores, 0)[last : last + 2].mean())
