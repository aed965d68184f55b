"""Small pictures of objects or of tissue classes, drawn from labelled slides."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from fewslide.annotations.labels import Boxes, Labels
from fewslide.evidence.pseudo_labels import settled
from fewslide.methods.style import Translators
from fewslide.metrics.boxes import first_choices
from fewslide.slides.grid import Window, whole_tiles
from fewslide.slides.slide import View
from fewslide.study.settings import Settings
from fewslide.tasks.base import Sample, value_shares

T = TypeVar("T")
TILE = 128
MIN_OBJECT_SIDE = 48
CONTEXT = 64
"""What is translated reaches this much further than the crop, so that no edge effect shows."""


@dataclass(frozen=True, eq=False)
class Crop:
    sample: Sample
    view: View
    window: Window
    class_index: int
    labels: Labels
    """What the crop stands for: one box, or the classes of the tissue."""

    @property
    def key(self) -> list[object]:
        return [self.sample.key, self.view.scale, self.window]

    def pixels(self) -> np.ndarray:
        return self.view.read(self.window)

    def translated(self, translators: Translators, target: str, tile: int) -> np.ndarray:
        """A tile round the crop is translated, and then cut down."""
        around = centred(self.window.level0(1), max(tile, self.window.width + CONTEXT), self.view)
        images = translators.device.images(self.view.read(around)[None])
        styled = translators.translate(images, self.sample.row.site, target)[0]
        return styled.mul(255).round().byte().permute(1, 2, 0).cpu().numpy()[self.window.slices_in(around)]


def centred(box: Sequence[float], side: int, view: View) -> Window:
    """A square round a box of the view, moved inwards as far as the slide allows."""
    corner, slack = np.add(box[:2], box[2:]) / 2 - side / 2, np.array(view.size) - side
    x, y = np.clip(corner, np.minimum(slack, 0) // 2, np.where(slack < 0, slack // 2, slack)).round().tolist()
    return Window(int(x), int(y), side, side)


def crops_of(sample: Sample, settings: Settings, most: int, zoom_out: float = 1) -> list[Crop]:
    """Up to `most` crops of each class, in random order. A tile has the class that fills over half of it."""
    view, labels = sample.row.slide.at(settings.mpp), settled(sample, settings.task)
    rng = np.random.default_rng([settings.seed, int(sample.row.slide.key, 16)])
    boxes, tiles = first_choices(labels.boxes), list[Window]()
    if settings.task == "detect":
        classes = boxes.classes
    else:
        tiles = whole_tiles(view.size, round(TILE * zoom_out))
        shares = value_shares(sample.labels.area, view, tiles, len(settings.classes))
        classes = np.where(shares.max(axis=1) > 0.5, shares.argmax(axis=1), -1)

    def crop(index: int) -> Crop:
        if tiles:
            return Crop(sample, view, tiles[index], int(classes[index]), labels)
        box: Boxes = boxes[np.array([index])]
        side = round(zoom_out * max(1.3 * box.sizes.max() / view.scale, MIN_OBJECT_SIDE))
        window = centred((box.xyxy[0] / view.scale).tolist(), side, view)
        return Crop(sample, view, window, int(classes[index]), Labels(labels.area, box))

    order = rng.permutation(len(classes))
    kept = np.concatenate([np.flatnonzero(classes[order] == c)[:most] for c in range(len(settings.classes))])
    return [crop(index) for index in order[np.sort(kept)].tolist()]


def evenly(items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
    """The first of each group, then the second of each, and so on. Any first few are spread evenly."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return [item for turn in zip_longest(*groups.values()) for item in turn if item is not None]
