"""Finding the square field of a slide that holds the most of a class."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import cv2
import numpy as np

from fewslide.slides.grid import Bounds, Window

HOT_SPOT = "Hot spot*"
"""Their class in QuPath. The star keeps them out of QuPath's measurements, and of our labels."""
MEASURED = "measured"
STEPS = 20
"""A field is moved in steps of its side over this."""
LEAST_COVER = 0.25
"""The share of a field that must be measured tissue."""


class HotSpot(NamedTuple):
    amount: float
    """The objects, or the mm², of the class in the field."""
    mm2: float
    """The measured area in the field."""
    bounds: Bounds

    @property
    def value(self) -> float:
        return self.amount / self.mm2


class Fields:
    """Amounts in a grid of cells over a slide, from which those of any field are summed."""

    def __init__(self, size: tuple[int, int], mpp: float, field_mm2: float) -> None:
        self._field_mm2, self._cell = field_mm2, math.sqrt(field_mm2) * 1000 / mpp / STEPS
        columns, rows = (max(math.ceil(side / self._cell), STEPS) for side in size)
        self._shape = rows, columns
        self._cells = defaultdict[Hashable, np.ndarray](lambda: np.zeros(self._shape))

    def add_pixels(self, key: Hashable, pixels: np.ndarray, scale: float, window: Window, mm2: float) -> None:
        """Add the true `pixels` of a window, each of `mm2`."""
        ys, xs = (
            np.minimum(((np.arange(start, stop) + 0.5) * scale / self._cell).astype(int), cells - 1)
            for start, stop, cells in zip(
                window[1::-1], (window.bottom, window.right), self._shape, strict=True
            )
        )
        (rows, tops), (columns, lefts) = np.unique(ys, return_index=True), np.unique(xs, return_index=True)
        corners = cv2.integral(pixels.view(np.uint8))[np.ix_([*tops, len(ys)], [*lefts, len(xs)])]
        self._cells[key][np.ix_(rows, columns)] += np.diff(np.diff(corners, axis=0), axis=1) * mm2

    def add_points(self, key: Hashable, xy: np.ndarray) -> None:
        rows, columns = np.clip((xy[:, ::-1] / self._cell).astype(int), 0, np.array(self._shape) - 1).T
        np.add.at(self._cells[key], (rows, columns), 1)

    def richest(self, key: Hashable, surrounded_by: Hashable | None = None) -> HotSpot | None:
        """Return the field with the most of `key`, among those with `surrounded_by` in each quarter."""
        amounts, areas = self._sums(key, STEPS), self._sums(MEASURED, STEPS)
        allowed = areas >= LEAST_COVER * self._field_mm2
        if surrounded_by is not None:
            half, (rows, columns) = STEPS // 2, areas.shape
            present = self._sums(surrounded_by, half) > 0
            for y, x in ((0, 0), (0, half), (half, 0), (half, half)):
                allowed &= present[y : y + rows, x : x + columns]
        if not allowed.any():
            return None
        best = allowed & (amounts == amounts[allowed].max())
        best &= areas >= 0.99 * areas[best].max()
        ties = np.argwhere(best)  # The middle one is centred on a small cluster.
        y, x = ties[np.abs(ties - ties.mean(axis=0)).sum(axis=1).argmin()].tolist()
        return HotSpot(
            float(amounts[y, x]), float(areas[y, x]), Window(x, y, STEPS, STEPS).level0(self._cell)
        )

    def _sums(self, key: Hashable, side: int) -> np.ndarray:
        total = cv2.integral(self._cells[key])
        sums = total[side:, side:] - total[:-side, side:] - total[side:, :-side] + total[:-side, :-side]
        return sums.round(9)
