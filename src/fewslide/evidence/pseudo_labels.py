"""Pseudo-labels as a person or a score should see them, and how true they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fewslide.annotations.labels import Boxes, Labels
from fewslide.metrics.boxes import Matches, first_choices, objects_of
from fewslide.metrics.overlap import overlap_scores
from fewslide.models.bundle import Card
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.slides.slide import View
from fewslide.tasks import TASKS
from fewslide.tasks.base import Sample

CERTAIN = 1 / 3
"""A soft box's score at the teacher's operating threshold."""
REACH = 8


def settled(sample: Sample, task: str) -> Labels:
    """The teacher's first choices, without the doubt that soft labels carry."""
    if not sample.soft:
        return sample.labels
    if task == "segment":
        return Labels(_Majority(sample.labels.area))
    boxes = sample.labels.boxes
    chosen = first_choices(boxes)
    _, owners = objects_of(boxes)
    return Labels(sample.labels.area, chosen[np.bincount(owners, boxes.scores, len(chosen)) >= CERTAIN])


@dataclass(frozen=True)
class _Majority:
    """The commonest class round each pixel of a dither."""

    dithered: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        around = Window(
            window.x - REACH, window.y - REACH, window.width + 2 * REACH, window.height + 2 * REACH
        )
        values = self.dithered.read(scale, around)
        labelled = values != UNLABELLED
        if classes := np.unique(values[labelled]).tolist():
            votes = [
                cv2.blur((values == index).astype(np.float32), (2 * REACH + 1,) * 2) for index in classes
            ]
            values[labelled] = np.array(classes)[np.argmax(votes, axis=0)][labelled]
        return values[window.slices_in(around)]

    def touches(self, bounds: Bounds) -> bool:
        return self.dithered.touches(bounds)


def pseudo_tally(pseudo: Sample, truth: Sample, card: Card) -> np.ndarray:
    """A confusion matrix, of pixels or of objects, wherever both the teacher and a person gave labels."""
    found, view = settled(pseudo, card.task), pseudo.row.slide.at(card.mpp)
    if card.task == "segment":
        matrix = np.pad(TASKS[card.task].tally(truth.labels, found, view, card), ((0, 1), (0, 0)))
        matrix[:, -1] = 0
        return matrix
    true, boxes = _within(truth.labels.boxes, found.area, view), _within(found.boxes, truth.labels.area, view)
    return Matches.between(true, boxes, len(card.classes)).confusion(0)


def _within(boxes: Boxes, area: Raster, view: View) -> Boxes:
    places = (boxes.centres / view.scale).astype(int).tolist()
    return boxes[np.array([area.read(view.scale, Window(x, y, 1, 1)).item() == 0 for x, y in places], bool)]


def pseudo_scores(tallies: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Dice (for objects, the same as F1), recall and precision of each class."""
    matrix = np.pad(np.sum(tallies, axis=0), ((0, 0), (0, 1)))  # Misses and false finds are one more class.
    return {name: values[:-1] for name, values in overlap_scores(matrix).items()}
