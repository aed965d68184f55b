"""Matching boxes, and average precision as COCO defines it, with no cap on their number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from fewslide.annotations.labels import Boxes
from fewslide.tasks.detection.suppression import paired_iou, survivors

MATCH_IOU = 0.5
RECALLS = np.linspace(0, 1, 101)


def overlapping(first: Boxes, second: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices and IoU of every pair of boxes that meets, found with a spatial index."""
    i, j = shapely.STRtree(shapely.box(*second.xyxy.T)).query(shapely.box(*first.xyxy.T))
    return i, j, paired_iou(first.xyxy[i], second.xyxy[j])


def most_confident_first(boxes: Boxes) -> Boxes:
    return boxes[np.argsort(-boxes.scores, kind="stable")]


def objects_of(boxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of each object's most confident class, and the object of each row.

    Rows with identical boxes are one object, with its runner-up classes.
    """
    order = np.argsort(-boxes.scores, kind="stable")
    mixed_corners = np.sort(boxes.xyxy[:, 0] + np.pi * boxes.xyxy[:, 1].astype(float))
    if np.diff(mixed_corners).all():  # No two boxes are alike, which is much quicker to see.
        return order, np.argsort(order)
    corners = np.ascontiguousarray(boxes.xyxy[order], float).view("V32").ravel()
    _, first, inverse = np.unique(corners, return_index=True, return_inverse=True)
    by_score = np.argsort(first)
    owners = np.empty(len(boxes), int)
    owners[order] = np.argsort(by_score)[inverse]
    return order[first[by_score]], owners


def first_choices(boxes: Boxes) -> Boxes:
    """Return each object's most confident row, in order of falling confidence."""
    return boxes[objects_of(boxes)[0]]


def suppress(boxes: Boxes, iou: float) -> Boxes:
    """Apply non-maximum suppression across classes, so that each object is left with one box."""
    boxes = most_confident_first(boxes)
    first, owners = objects_of(boxes)
    kept = survivors(boxes.xyxy[first], iou)
    # Two windows may give one object the very same box and class.
    _, once = np.unique(owners * 256 + boxes.classes, return_index=True)
    return boxes[np.sort(once[kept[owners[once]]])]


def match_boxes(found: Boxes, truth: Boxes, same_class: bool) -> np.ndarray:
    """Match boxes greedily. Return for each found box, sorted by confidence, its true box's index or -1."""
    i, j, shared = overlapping(found, truth)
    possible = (shared >= MATCH_IOU) & ((found.classes[i] == truth.classes[j]) | (not same_class))
    i, j, shared = i[possible], j[possible], shared[possible]
    claimed, taken = np.full(len(found), -1), np.zeros(len(truth), bool)
    for pair in np.lexsort((-j, -shared, i)):
        if claimed[i[pair]] < 0 and not taken[j[pair]]:
            claimed[i[pair]], taken[j[pair]] = j[pair], True
    return claimed


def _curve(hits: np.ndarray, found: np.ndarray, truth: float) -> np.ndarray:
    """Return the best precision at each of RECALLS or above, from running counts taken at each hit."""
    best = np.maximum.accumulate((hits / np.maximum(found, 1))[::-1])[::-1]
    return np.append(best, 0)[np.searchsorted(hits / truth, RECALLS)]


def _outline_iou(found: Boxes, truth: Boxes) -> np.ndarray:
    """Return the IoU of each pair of outlines, or NaN where the true object has only a box."""
    ours, theirs = found.polygons, truth.polygons
    shared = shapely.area(shapely.intersection(ours, theirs))
    iou = shared / (shapely.area(ours) + shapely.area(theirs) - shared)
    return np.where(np.isnan(truth.radii_or_nan[:, 0]), np.nan, iou)


@dataclass(frozen=True)
class Matches:
    """Predicted boxes matched to the true ones. Several slides are pooled by concatenation."""

    scores: np.ndarray
    classes: np.ndarray
    hit: np.ndarray
    """Whether the box took a true box of its own class."""
    chosen: np.ndarray
    """Whether it is its object's first choice. All but AP count those boxes alone."""
    chosen_hit: np.ndarray
    covers: np.ndarray
    """The class of the true box that a chosen box takes when classes are disregarded, or -1."""
    outline_iou: np.ndarray
    """The IoU of a chosen box's outline with that of the true object which it takes, or NaN."""
    objects: np.ndarray
    """The number of the box's object, which its runner-up classes share."""
    truth: np.ndarray
    """The number of true boxes in each class."""

    @classmethod
    def between(cls, truth: Boxes, found: Boxes, classes: int) -> Matches:
        found = most_confident_first(found)
        first, objects = objects_of(found)
        (chosen, chosen_hit), covers = np.zeros((2, len(found)), bool), np.full(len(found), -1)
        chosen[first], chosen_hit[first] = True, match_boxes(found[first], truth, same_class=True) >= 0
        taken, outline_iou = match_boxes(found[first], truth, same_class=False), np.full(len(found), np.nan)
        covers[first] = np.append(truth.classes, -1)[taken]
        if truth.radii is not None and found.radii is not None:
            outline_iou[first[taken >= 0]] = _outline_iou(found[first[taken >= 0]], truth[taken[taken >= 0]])
        hit, counts = (
            match_boxes(found, truth, same_class=True) >= 0,
            np.bincount(truth.classes, minlength=classes),
        )
        return cls(found.scores, found.classes, hit, chosen, chosen_hit, covers, outline_iou, objects, counts)

    @classmethod
    def pooled(cls, parts: Sequence[Matches]) -> Matches:
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        truth = np.sum(columns.pop("truth"), axis=0)
        starts = np.cumsum([0] + [len(part.scores) for part in parts[:-1]])
        columns["objects"] = [part.objects + start for part, start in zip(parts, starts, strict=True)]
        order = np.argsort(-np.concatenate(columns["scores"]), kind="stable")
        return cls(truth=truth, **{name: np.concatenate(column)[order] for name, column in columns.items()})

    def precision_curves(self) -> np.ndarray:
        """Return (C, 101): the best precision at each of RECALLS or above, or NaN for an absent class."""
        curves = np.full((len(self.truth), len(RECALLS)), np.nan)
        for index in np.flatnonzero(self.truth):
            ranks = np.flatnonzero(self.hit[self.classes == index]) + 1
            curves[index] = _curve(np.arange(1, len(ranks) + 1), ranks, self.truth[index])
        return curves

    def scores_at(self, confidence: float) -> dict[str, np.ndarray]:
        """Return each class's AP50 over all boxes, and its recall and precision at `confidence`."""
        kept = self.chosen & (self.scores >= confidence)
        hits, found = (
            np.bincount(self.classes[k], minlength=len(self.truth)) for k in (kept & self.chosen_hit, kept)
        )
        with np.errstate(invalid="ignore"):
            ap50 = self.precision_curves().mean(axis=1)
            scores = {"ap50": ap50, "recall": hits / self.truth, "precision": hits / found}
            if (outlined := kept & ~np.isnan(self.outline_iou)).any():
                classes, count = self.covers[outlined], len(self.truth)
                totals = np.bincount(classes, self.outline_iou[outlined], count)
                scores["outline_iou"] = totals / np.bincount(classes, minlength=count)
        return scores | {"true_count": self.truth, "predicted_count": found}

    def confusion(self, confidence: float) -> np.ndarray:
        """Return (C + 1, C + 1) counts, truth by row. The last row is false finds, the last column misses."""
        kept, classes = self.chosen & (self.scores >= confidence), len(self.truth)
        matrix = np.zeros((classes + 1, classes + 1), np.int64)
        np.add.at(matrix, (self.covers[kept], self.classes[kept]), 1)
        matrix[:classes, classes] = self.truth - matrix[:classes].sum(axis=1)
        return matrix

    def best_confidence(self) -> float | None:
        """Return the threshold with the highest F1, midway between two scores, or None without a hit."""
        hit, scores = self.chosen_hit[self.chosen], self.scores[self.chosen]
        if not hit.any():
            return None
        last = int((np.cumsum(hit) / (np.arange(1, len(hit) + 1) + self.truth.sum())).argmax())
        return float(np.append(scores, 0)[last : last + 2].mean())


def resampled_ap(cases: Sequence[Matches], counts: np.ndarray) -> np.ndarray:
    """Return (D, C) AP50 for D bootstrap draws. `counts` (D, cases) says how often each case is drawn."""
    owners = np.repeat(np.arange(len(cases)), [len(case.scores) for case in cases])
    scores, classes, hit = (
        np.concatenate([getattr(c, k) for c in cases]) for k in ("scores", "classes", "hit")
    )
    order, truth = np.argsort(-scores, kind="stable"), counts @ np.array([case.truth for case in cases])
    found = np.full(truth.shape, np.nan)
    for index in range(truth.shape[1]):
        own = order[classes[order] == index]
        # Boxes count towards the first hit at or after them, so a draw costs as little as there are hits.
        hits = int(hit[own].sum())
        boxes = np.zeros((hits + 1, len(cases)))
        np.add.at(boxes, (np.cumsum(hit[own]) - hit[own], owners[own]), 1)
        running, hit_owners = boxes[:hits].cumsum(axis=0), owners[own[hit[own]]]
        for draw in np.flatnonzero(truth[:, index]):
            times = counts[draw]
            found[draw, index] = _curve(
                times[hit_owners].cumsum(), running @ times, truth[draw, index]
            ).mean()
    return found
