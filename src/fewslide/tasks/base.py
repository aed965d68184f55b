"""What the loop, the stages and the predictor ask of a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from fewslide.annotations.labels import Boxes, Labels
from fewslide.models.bundle import Card
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area, Raster
from fewslide.slides.slide import Slide, View
from fewslide.study.settings import Settings
from fewslide.study.table import Row

Tally = Any
"""A task's comparison of a prediction with the truth, in a form that pools over slides."""


@dataclass(frozen=True)
class Sample:
    """A slide with labels, from a pathologist or from a teacher."""

    row: Row
    labels: Labels
    key: str
    """A hash of all that the pixels and labels depend on."""
    pseudo: bool = False
    teaches_classes: bool = True
    """False where boxes are to teach only where objects are."""
    places: tuple[Window, ...] | None = None
    """Where only a few windows at the working resolution are labelled, those."""
    soft: bool = False
    """Whether the labels carry the teacher's doubt: in the scores of boxes, or as a dither of classes."""
    catch_all: tuple[int, ...] = ()
    """The classes that stand for all that was not marked, which may be bare glass."""
    from_model: bool = False
    """Whether the annotations began as fewslide's predictions, so that they can teach but not judge."""


@dataclass(frozen=True)
class Tile:
    """A training example: (H, W, 3) pixels, (H, W) area values, and boxes in the tile's pixels."""

    image: np.ndarray
    area: np.ndarray
    boxes: Boxes
    site: str
    teaches_classes: bool = True


@dataclass(frozen=True)
class Sizes:
    """Sizes in working pixels that suit a study's labels, and the fewest steps worth training for."""

    tile: int
    window: int
    overlap: int
    min_steps: int
    max_stride: int = 32
    """Of the encoder's coarsest map that is worth computing."""


class Stitcher(Protocol):
    """Joins a network's output on overlapping windows, given in reading order, into one prediction."""

    def add(self, view: View, window: Window, output: Tensor) -> None: ...

    def finish(self) -> Labels: ...


class Task(Protocol):
    score: str
    """The name of the main score among those of `scores`."""

    def read_labels(self, row: Row, settings: Settings, notes: list[str]) -> Labels | None:
        """None for an empty export, which means that the slide is unannotated."""

    def check_classes(self, amounts: np.ndarray, settings: Settings) -> None:
        """Refuse to train on these amounts of each class if they cannot teach the task."""

    def sizes(self, samples: Sequence[Sample], mpp: float) -> Sizes: ...

    def census(self, labels: Labels, view: View, windows: Sequence[Window], classes: int) -> np.ndarray:
        """(N, C + 1): the amount of each class in each window, then the share of it that is labelled."""

    def draw_weights(
        self, census: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int
    ) -> np.ndarray:
        """How often to train on each window. `totals` are the amounts in all annotated slides."""

    def loss(self, output: Any, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor: ...

    def tissue(self, slide: Slide, card: Card) -> Area:
        """The part of a slide on which the model predicts."""

    def stitcher(self, card: Card, slide: Slide, wanted: Raster) -> Stitcher: ...

    def tally_tile(self, tile: Tile, output: Tensor, card: Card) -> Tally: ...

    def tally(self, truth: Labels, predicted: Labels, view: View, card: Card) -> Tally: ...

    def pool(self, tallies: Sequence[Tally]) -> Tally: ...

    def scores(self, tally: Tally, card: Card) -> dict[str, np.ndarray]:
        """Each score for each class, NaN where it is undefined."""

    def resampled(self, cases: Sequence[Tally], counts: np.ndarray) -> np.ndarray:
        """(D, C): the main score, with the cases pooled as often as each row of (D, cases) `counts` says."""

    def details(self, tally: Tally, card: Card) -> dict[str, Any]:
        """What else a report shows of a whole split, as JSON."""

    def features(self, predicted: Labels, view: View, card: Card, editable: bool = False) -> Iterator[str]:
        """The prediction as QuPath features. QuPath lets its user edit annotations, but not detections."""

    def summarise(self, predicted: Labels, view: View, card: Card) -> list[dict[str, Any]]:
        """The slide's rows of summary.csv."""


def rare(totals: np.ndarray) -> np.ndarray:
    """Which classes make up less than 5% of the labels."""
    return (totals > 0) & (totals < 0.05 * totals.sum())


def value_shares(raster: Raster, view: View, windows: Sequence[Window], values: int) -> np.ndarray:
    """(N, values): the share of each window that has each value, from one coarse look at them all."""
    left, top = np.min([window[:2] for window in windows], axis=0).tolist()
    right, bottom = np.max([(window.right, window.bottom) for window in windows], axis=0).tolist()
    right, bottom = min(right, view.size[0]), min(bottom, view.size[1])
    step = max(max(right - left, bottom - top) // 4096, 4)
    x, y = left // step, top // step
    coarse = raster.read(view.scale * step, Window(x, y, -(-right // step) - x, -(-bottom // step) - y))
    shares = np.zeros((len(windows), values))
    for index, window in enumerate(windows):
        part = coarse[
            window.y // step - y : -(-window.bottom // step) - y,
            window.x // step - x : -(-window.right // step) - x,
        ]
        inside = window.intersection(view.whole)
        on_slide = inside.width * inside.height / (window.width * window.height)
        shares[index] = np.bincount(part.ravel(), minlength=UNLABELLED)[:values] / part.size * on_slide
    return shares


def note_skipped(row: Row, skipped: dict[str, int], notes: list[str]) -> None:
    notes += [
        f"{row.name}: {count} shapes {reason}, and were not used."
        for reason, count in skipped.items()
        if count
    ]
