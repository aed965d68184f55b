"""Labelled slides and tiles, in the form that all tasks share."""

from dataclasses import dataclass

import numpy as np

from fewslide.annotations.labels import Boxes, Labels
from fewslide.slides.grid import Window
from fewslide.study.table import Row


@dataclass(frozen=True)
class Sample:
    """A slide with labels, from a pathologist or from a teacher."""

    row: Row
    labels: Labels
    key: str
    """A hash of all that the pixels and labels depend on."""
    pseudo: bool = False
    teaches_classes: bool = True
    """False where the boxes teach only where objects are, and not their classes."""
    places: tuple[Window, ...] | None = None
    """The labelled windows at the working resolution, if only a few are labelled."""
    soft: bool = False
    """Whether the labels are probabilities: in the scores of boxes, or as a dither of classes."""
    catch_all: tuple[int, ...] = ()
    """The classes that stand for all that was not marked, which may be bare glass."""
    from_model: bool = False
    """Whether the annotations began as fewslide's predictions. Those are trained on, but never scored."""


@dataclass(frozen=True)
class Tile:
    """A training example: (H, W, 3) pixels, (H, W) area values, and boxes in the tile's pixels."""

    image: np.ndarray
    area: np.ndarray
    boxes: Boxes
    site: str
    teaches_classes: bool = True
    complete_classes: np.ndarray | None = None
    """As in `Labels`."""


def rare(totals: np.ndarray) -> np.ndarray:
    """Return a mask of the classes that make up less than 5% of the labels."""
    return (totals > 0) & (totals < 0.05 * totals.sum())


def note_skipped(row: Row, skipped: dict[str, int], notes: list[str]) -> None:
    notes += [
        f"{row.name}: {count} shapes {reason}, and were not used."
        if count > 1
        else f"{row.name}: 1 shape was not used, like all that {reason}."
        for reason, count in skipped.items()
        if count
    ]
