"""Boxes of overlapping windows, joined so that each object is found once."""

from typing import TYPE_CHECKING

import numpy as np

from fewslide.annotations.labels import Boxes, Labels
from fewslide.models.bundle import ModelConfig
from fewslide.slides.grid import Window
from fewslide.slides.rasters import UNLABELLED, Area, Mosaic, Raster
from fewslide.slides.slide import Slide, View
from fewslide.slides.tissue import find_tissue
from fewslide.tasks.detection.matching import objects_of, suppress
from fewslide.tasks.detection.suppression import survivors
from fewslide.tasks.windows import pixel_at_centres

if TYPE_CHECKING:
    from torch import Tensor


def boxes_from(output: np.ndarray | Tensor, iou: float) -> Boxes:
    """Return the rows that `Network.infer` gave for one image, after non-maximum suppression."""
    rows = output if isinstance(output, np.ndarray) else output.float().numpy(force=True)
    table = rows[:, :6].astype(float)
    radii = rows[:, 6:] if rows.shape[1] > 6 else None
    boxes = Boxes(table[:, :4], table[:, 5].astype(np.int64), table[:, 4], radii)
    first, owners = objects_of(boxes)
    return boxes[survivors(boxes.xyxy[first], iou)[owners]]


class BoxStitcher:
    """Joins windows' boxes. Each window keeps those centred in it, up to halfway into each overlap.

    The overlap exceeds the largest object, so those boxes are never cut. Parts reach a little further,
    since two windows may disagree on a centre; suppression over the slide then removes the twins.
    """

    def __init__(self, config: ModelConfig, slide: Slide, wanted: Raster) -> None:
        self._config, self._slide, self._wanted = config, slide, wanted
        self._found: list[Boxes] = []
        self._first = slide.at(config.mpp * config.scales[0])
        self._searched = Mosaic(self._first.size, self._first.scale)

    def add(self, view: View, window: Window, output: np.ndarray) -> None:
        boxes = boxes_from(output, self._config.nms_iou)
        wanted = self._wanted.read(view.scale, window)
        margin = round(0.4 * self._config.overlap)
        more_right, more_below = window.right < view.size[0], window.bottom < view.size[1]
        own = (
            margin * bool(window.x),
            margin * bool(window.y),
            window.width - margin * more_right,
            window.height - margin * more_below,
        )
        boxes = boxes[boxes.centred_in(own) & (pixel_at_centres(wanted, boxes.centres) != UNLABELLED)]
        in_level0 = boxes.placed((boxes.xyxy + [window.x, window.y] * 2) * view.scale)
        self._found.append(in_level0.clipped((0, 0, *self._slide.size)))
        if view == self._first:
            left, top, right, bottom = own
            self._searched.put(window.x + left, window.y + top, wanted[top:bottom, left:right])

    def finish(self) -> Labels:
        return Labels(self._searched, suppress(Boxes.joined(self._found), self._config.nms_iou))


def tissue(slide: Slide, config: ModelConfig) -> Area:
    return find_tissue(slide, config.tissue)


def stitcher(config: ModelConfig, slide: Slide, wanted: Raster) -> BoxStitcher:
    return BoxStitcher(config, slide, wanted)
