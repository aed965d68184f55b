"""The tumour finder: a segmenter that locates the tiles of an unannotated slide's signature."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewslide.annotations.conventions import normalise_name
from fewslide.annotations.labels import Labels
from fewslide.files import digest
from fewslide.methods.swarm.settings import SwarmSettings
from fewslide.models.colours import class_colours
from fewslide.runs.fitting import TrainedModel
from fewslide.runs.run import Run
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster
from fewslide.tasks.samples import Sample

FINDER_CLASSES = ["tumour", "other tissue", "background"]


@dataclass(frozen=True, eq=False)
class _FinderClasses:
    """A study's classes as the tumour finder's three. Unlabelled pixels stay unlabelled."""

    labels: Raster
    tissue: Raster
    table: np.ndarray

    def read(self, scale: float, window: Window) -> np.ndarray:
        values = self.table[self.labels.read(scale, window)]
        values[(values == 1) & (self.tissue.read(scale, window) == UNLABELLED)] = 2
        return values

    def touches(self, bounds: Bounds) -> bool:
        return self.labels.touches(bounds)


def fit_tumour_finder(run: Run, generalist: TrainedModel) -> TrainedModel:
    """Train a segmenter of tumour, other tissue and background."""
    settings = run.settings
    table = np.full(256, UNLABELLED, np.uint8)
    table[: len(settings.classes)] = [
        2 if normalise_name(name) in ("background", "glass") else 1 for name in settings.classes
    ]
    table[settings.expert_indices[0]] = 0

    def simplified(samples: Sequence[Sample]) -> list[Sample]:
        return [
            replace(
                sample,
                labels=Labels(_FinderClasses(sample.labels.area, run.tissue(sample.row).labels.area, table)),
                key=digest([sample.key, table.tolist()]),
            )
            for sample in samples
        ]

    config = run.config.model_copy(update={"classes": FINDER_CLASSES, "colours": class_colours(3)})
    changes = {"tile": SwarmSettings.of(settings).tile, "tile_overlap": 0}
    start = None
    if SwarmSettings.of(settings).from_generalist:
        start, changes = generalist, changes | run.steps(4 * SwarmSettings.of(settings).step_share)
    return run.fit(
        "Tumour finder",
        simplified(run.annotated),
        changes,
        config=config,
        validation=simplified(run.validation),
        start=start,
    )
