"""The parts of a slide that could not be read, and how a prediction shows them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image, ImageDraw

from fewslide.annotations.convert import ShapeRaster
from fewslide.annotations.geojson_writer import predicted_feature
from fewslide.annotations.labels import Labels
from fewslide.annotations.shapes import polygons_of
from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster, Without

MASK_VALUE = 254
CLASS_NAME = "Unreadable*"
"""Their class in QuPath, which leaves a class with a closing star out of its measurements."""


class Unreadable:
    def __init__(self, parts: Collection[Bounds]) -> None:
        self._parts = sorted(parts)
        self.regions = polygons_of(shapely.union_all([shapely.box(*part) for part in self._parts]))
        self._raster = ShapeRaster(self.regions, [MASK_VALUE] * len(self.regions))

    def mm2(self, mpp: float) -> float:
        return round(float(shapely.area(self.regions).sum()) * (mpp / 1000) ** 2, 6)

    def taken_from(self, labels: Labels) -> Labels:
        """Return the labels without these parts, and without the objects that reach into one."""
        if not self._parts:
            return labels
        touching = shapely.STRtree(shapely.box(*labels.boxes.xyxy.T)).query(self.regions, "intersects")[1]
        clear = np.setdiff1d(np.arange(len(labels.boxes)), touching)
        confidence = labels.confidence and Without(labels.confidence, self._raster)
        return Labels(Without(labels.area, self._raster), labels.boxes[clear], confidence=confidence)

    def marked_in(self, mask: Raster) -> Raster:
        return _Overlaid(mask, self._raster) if self._parts else mask

    def features(self) -> Iterator[str]:
        return (predicted_feature(region, CLASS_NAME, (0, 0, 0), "annotation", {}) for region in self.regions)

    def black_out(self, picture: Image.Image, scale: float) -> None:
        for part in self._parts:
            ImageDraw.Draw(picture).rectangle([edge / scale for edge in part], "black")


@dataclass(frozen=True)
class _Overlaid:
    below: Raster
    above: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        above = self.above.read(scale, window)
        return np.where(above == UNLABELLED, self.below.read(scale, window), above)

    def touches(self, bounds: Bounds) -> bool:
        return self.below.touches(bounds) or self.above.touches(bounds)
