"""Objects and lines as flat arrays with a spatial index, which hold a slide's million cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from fewslide.annotations.shapes import parts_of
from fewslide.slides.grid import Bounds


@dataclass(frozen=True)
class Outlines:
    """Shapes in level-0 pixels. A closed one repeats its first corner, and a point has only one."""

    corners: np.ndarray
    lengths: np.ndarray
    """How many of the corners each shape has."""
    classes: np.ndarray
    confidences: np.ndarray
    """NaN for a shape that a person drew."""

    @classmethod
    def of(cls, shapes: np.ndarray, classes: np.ndarray, confidences: np.ndarray | None = None) -> Outlines:
        parts, owners = parts_of(shapes)
        paths = np.where(shapely.get_dimensions(parts) == 2, shapely.get_exterior_ring(parts), parts)
        return cls(
            shapely.get_coordinates(paths).astype(np.float32),
            shapely.get_num_coordinates(paths),
            classes[owners].astype(int),
            np.full(len(owners), np.nan) if confidences is None else confidences[owners],
        )

    @classmethod
    def joined(cls, parts: Sequence[Outlines]) -> Outlines:
        none = cls.of(np.zeros(0, object), np.zeros(0))
        columns = ((p.corners, p.lengths, p.classes, p.confidences) for p in [none, *parts])
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def xyxy(self) -> np.ndarray:
        return np.hstack(
            [extreme.reduceat(self.corners, self.starts) for extreme in (np.minimum, np.maximum)]
        )

    @cached_property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @cached_property
    def sides(self) -> np.ndarray:
        return (self.xyxy[:, 2:] - self.xyxy[:, :2]).max(axis=1)

    @cached_property
    def crowding(self) -> np.ndarray:
        """A fixed random number for each shape, below the count of its class. The lowest are shown first."""
        return np.random.default_rng(0).random(len(self)) * np.bincount(self.classes)[self.classes]

    @cached_property
    def _by_top(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The shapes in the order of their top edges, those edges, and the lowest bottom edge so far."""
        order = np.argsort(self.xyxy[:, 1])
        return order, self.xyxy[order, 1], np.maximum.accumulate(self.xyxy[order, 3])

    def indexed(self) -> Outlines:
        """Build now what the first tile would have to."""
        _ = self._by_top, self.centres, self.sides, self.crowding
        return self

    def near(self, bounds: Bounds) -> np.ndarray:
        """Return the indices of the shapes whose boxes meet the bounds."""
        left, top, right, bottom = np.array(bounds, np.float32)
        order, tops, bottoms = self._by_top
        band = order[np.searchsorted(bottoms, top) : np.searchsorted(tops, bottom, "right")]
        xyxy = self.xyxy.take(band, axis=0)
        return band[(xyxy[:, 2] >= left) & (xyxy[:, 0] <= right) & (xyxy[:, 3] >= top)]

    def corners_of(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of these shapes, and where each shape's corners end among them."""
        lengths = self.lengths[chosen]
        ends = np.cumsum(lengths)
        return self.corners[
            np.repeat(self.starts[chosen] + lengths - ends, lengths) + np.arange(ends[-1])
        ], ends

    def subset(self, chosen: np.ndarray) -> Outlines:
        corners = self.corners_of(chosen)[0] if len(chosen) else self.corners[:0]
        return Outlines(corners, self.lengths[chosen], self.classes[chosen], self.confidences[chosen])
