"""The separate pieces of tissue on a slide, and which of them to count."""

from collections.abc import Iterator
from typing import Literal

import cv2
import numpy as np

from fewslide.slides.rasters import Area
from fewslide.slides.tissue import SECTION_MM2

SectionChoice = Literal["auto", "all", "largest", "largest-of-case"]
ALIKE = 0.75
"""Two pieces are taken for serial sections if their IoU reaches this, once one is laid on the other."""
_SIDE = 128
_MAX_COMPARED = 64


class Sections:
    """The pieces of a coarse tissue mask, numbered from 1 in reading order. A speck joins the nearest."""

    def __init__(self, tissue: np.ndarray, scale: float, mpp: float) -> None:
        _, pieces, stats, _ = cv2.connectedComponentsWithStatsWithAlgorithm(
            tissue.view(np.uint8), 8, cv2.CV_32S, cv2.CCL_SAUF
        )
        mm2 = stats[1:, cv2.CC_STAT_AREA] * (scale * mpp / 1000) ** 2
        large = np.flatnonzero(mm2 >= np.clip(mm2.max(initial=0) / 10, *SECTION_MM2)) + 1
        self.count, self._scale = max(len(large), 1), scale
        self._pieces, self._large, self._boxes = pieces, large, stats[large, :4]
        self.numbers = np.ones(tissue.shape, np.int32)
        """For each pixel, the number of the nearest piece."""
        if len(large) > 1:
            number_of = np.zeros(len(stats), np.int32)
            number_of[large] = np.arange(1, len(large) + 1)
            own = number_of[pieces]
            nearest = cv2.distanceTransformWithLabels((own == 0).view(np.uint8), cv2.DIST_L2, 3)[1]
            number_of = np.zeros(nearest.max() + 1, np.int32)
            number_of[nearest[own > 0]] = own[own > 0]
            self.numbers = number_of[nearest]

    def at(self, xy: np.ndarray) -> np.ndarray:
        x, y = np.clip((xy / self._scale).astype(int), 0, np.array(self.numbers.shape[::-1]) - 1).T
        return self.numbers[y, x]

    def area(self, numbers: list[int]) -> Area:
        return Area(np.isin(self.numbers, numbers), self._scale)

    def choose(self, choice: SectionChoice, measured: np.ndarray) -> tuple[list[int], list[int]]:
        """Return the pieces to count, and those that hold `measured` pixels but are left out.

        Of serial sections the one with the most measured area is counted, whatever its objects.
        """
        if self.count == 1:
            return [1], []
        areas = np.bincount(self.numbers[measured], minlength=self.count + 1)
        present = [number for number in np.argsort(-areas, kind="stable").tolist() if areas[number]]
        kept = present if choice == "all" else present[:1]
        if choice == "auto":
            for number in present[1:]:
                if not any(self._are_alike(number, other) for other in kept[:_MAX_COMPARED]):
                    kept.append(number)
        return kept, [number for number in present if number not in kept]

    def _are_alike(self, *numbers: int) -> bool:
        shapes = []
        for number in numbers:
            x, y, width, height = self._boxes[number - 1]
            if not (x and y and x + width < self._pieces.shape[1] and y + height < self._pieces.shape[0]):
                return False  # The picture's edge gave it its shape.
            shapes.append(self._pieces[y : y + height, x : x + width] == self._large[number - 1])
        smaller, larger = sorted(int(shape.sum()) for shape in shapes)
        if smaller < ALIKE * larger:
            return False
        step = 1.5 * max(np.hypot(*shape.shape) for shape in shapes) / _SIDE
        first, second = (list(_poses(shape, step)) for shape in shapes)
        turned = second[1][::-1], second[1][:, ::-1], second[1][::-1, ::-1]
        pairs = [(first[0], second[0]), *((first[1], pose) for pose in (second[1], *turned))]
        return any((a & b).sum() >= ALIKE * (a | b).sum() for a, b in pairs)


def _poses(shape: np.ndarray, step: float) -> Iterator[np.ndarray]:
    """Yield the shape centred on a square of pixels `step` wide: as it lies, then turned level."""
    moments = cv2.moments(shape.view(np.uint8), binaryImage=True)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    for angle in (0, np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2):
        turn = step * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = np.column_stack([turn, centre - turn @ np.full(2, (_SIDE - 1) / 2)])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        yield cv2.warpAffine(shape.view(np.uint8), matrix, (_SIDE, _SIDE), flags=flags).view(bool)
