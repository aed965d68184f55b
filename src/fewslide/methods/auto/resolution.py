"""Segmenting at half the study's resolution where the outlines allow it, for a quarter of the work."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewslide.methods.auto.settings import AutoSettings
from fewslide.models.bundle import Model
from fewslide.models.networks import Network, resized
from fewslide.progress import say
from fewslide.runs.run import Run
from fewslide.slides.rasters import UNLABELLED
from fewslide.training.tiles import TileSet

FACTOR = 2
MAX_MPP = 2.0
"""At a coarser resolution than this, nuclei blur."""
CELL = 4 * FACTOR
"""The side, in the study's working pixels, of the cells that the coarser network predicts."""
MIN_DICE = 0.96
TILES = 200


def coarsened(run: Run) -> Run:
    """Return the run at the coarser resolution, if that suits it. A continued model keeps its choice."""
    mpp = FACTOR * run.settings.mpp
    if not AutoSettings.of(run.settings).coarsen or mpp > MAX_MPP:
        return run
    if not (run.earlier.config.mpp >= mpp if run.earlier else _has_coarse_outlines(run)):
        return run
    say(f"The outlines are coarse, so the model works at {mpp:g} µm/px.")
    return replace(run, study=replace(run.study, settings=run.settings.model_copy(update={"mpp": mpp})))


def at_resolution(model: Model, mpp: float) -> Model:
    """Return a segmenter that takes pixels of `mpp`, although its network may have learnt coarser ones."""
    shrink = round(model.config.mpp / mpp)
    network = _Shrinking(model.network, shrink) if shrink > 1 else model.network
    return Model(model.config.model_copy(update={"mpp": mpp}), network)


class _Shrinking(Network):
    def __init__(self, coarse: Network, shrink: int) -> None:
        super().__init__()
        self.coarse, self._shrink = coarse, shrink

    def infer(self, images: Tensor, confidence: float) -> list[Tensor]:
        scores = self.coarse.infer(functional.avg_pool2d(images, self._shrink), confidence)
        return list(resized(torch.stack(scores), images.shape[2:]))


def _has_coarse_outlines(run: Run) -> bool:
    """Return whether each class keeps its shape when it is drawn in cells. Strokes show no shape."""
    outlined = [sample for sample in run.annotated if not sample.labels.is_strokes_only]
    classes = len(run.settings.classes)
    tiles = TileSet.of(outlined, run.task, run.settings.mpp, classes, run.plan.training).varied(TILES)
    areas = [tiles.tile(index).area for index in range(len(tiles))]
    return all(dice_in_cells(areas, index) >= MIN_DICE for index in range(classes))


def dice_in_cells(areas: list[np.ndarray], index: int) -> float:
    """Return the Dice of a class's masks with their copies in cells, or 0 if the class is absent."""
    shared = total = 0
    for area in areas:
        mask = area == index
        cells = cv2.resize(mask.astype(np.float32), None, None, 1 / CELL, 1 / CELL, cv2.INTER_AREA)
        copy = (cv2.resize(cells, mask.shape[::-1]) > 0.5) & (area != UNLABELLED)
        shared, total = shared + (mask & copy).sum(), total + mask.sum() + copy.sum()
    return 2 * shared / max(total, 1)
