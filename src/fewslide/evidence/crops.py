"""Small pictures of objects or of tissue classes, drawn from labelled slides."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from fewslide.annotations.labels import Labels
from fewslide.methods.style.translators import Translators
from fewslide.slides.grid import Window
from fewslide.slides.slide import View
from fewslide.study.settings import Settings
from fewslide.tasks import TASKS
from fewslide.tasks.samples import Sample
from fewslide.tasks.windows import centred

CONTEXT = 64
"""The margin that is translated with a crop, so that no edge effect shows."""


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
        """Return the crop in the style of the site `target`, cut from a larger translated tile."""
        around = centred(self.window.level0(1), max(tile, self.window.width + CONTEXT), self.view)
        images = translators.device.images(self.view.read(around)[None])
        styled = translators.translate(images, self.sample.row.site, target)[0]
        return styled.mul(255).round().byte().permute(1, 2, 0).cpu().numpy()[self.window.slices_in(around)]


def crops_of(sample: Sample, settings: Settings, most: int, zoom_out: float = 1) -> list[Crop]:
    """Return up to `most` crops of each class, in random order."""
    task, view, count = TASKS[settings.task], sample.row.slide.at(settings.mpp), len(settings.classes)
    labels = task.labels.hardened(sample.labels) if sample.soft else sample.labels
    classes = task.pictures.crop_classes(labels, view, count, zoom_out)
    order = np.random.default_rng([settings.seed, int(sample.row.slide.key, 16)]).permutation(len(classes))
    kept = np.concatenate([np.flatnonzero(classes[order] == index)[:most] for index in range(count)])
    chosen = order[np.sort(kept)].tolist()
    crops = zip(chosen, task.pictures.crops(labels, view, chosen, zoom_out), strict=True)
    return [Crop(sample, view, window, int(classes[index]), own) for index, (window, own) in crops]


def evenly[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
    """Interleave the items' groups, so that any first few items are spread evenly over them."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return [item for turn in zip_longest(*groups.values()) for item in turn if item is not None]
