"""What is measured: a slide's classes or objects, whether a model found them or a person marked them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import shapely

from fewslide.errors import InputError
from fewslide.slides.rasters import Raster
from fewslide.study.table import Row


class Gap(InputError):
    """A slide has nothing to measure. Unlike other errors, this does not make the command fail."""


@dataclass(frozen=True)
class Objects:
    xyxy: np.ndarray
    classes: np.ndarray
    areas: np.ndarray
    """In level-0 pixels, and NaN for an object without an outline."""
    confidences: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray, classes: np.ndarray, confidences: np.ndarray | None = None) -> Objects:
        """Take points, boxes and outlines. A shape that fills its bounds is a box."""
        xyxy, areas = shapely.bounds(shapes).reshape(-1, 4), shapely.area(shapes)
        is_outline = areas < 0.999 * (xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1)
        confidences = np.full(len(shapes), np.nan) if confidences is None else confidences
        return cls(xyxy, classes, np.where(is_outline, areas, np.nan), confidences)

    @classmethod
    def joined(cls, parts: Sequence[Objects]) -> Objects:
        none = cls.of(np.zeros(0, object), np.zeros(0, int))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in [none, *parts]), strict=True)))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, chosen: np.ndarray) -> Objects:
        return Objects(*(column[chosen] for column in vars(self).values()))

    @property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        """(N, 2): the widths and heights, which are NaN for a point."""
        sizes = self.xyxy[:, 2:] - self.xyxy[:, :2]
        return np.where(sizes > 0, sizes, np.nan)

    @property
    def diameters(self) -> np.ndarray:
        """That of a circle with the area of the outline, or of the ellipse that fills the box."""
        of_boxes = np.sqrt(self.sizes.prod(axis=1))
        return np.where(np.isnan(self.areas), of_boxes, 2 * np.sqrt(self.areas / np.pi))

    def distinct(self) -> np.ndarray:
        """Return the index of each box's most confident row. A low threshold repeats a box by class."""
        order = np.argsort(-np.nan_to_num(self.confidences), kind="stable")
        corners = np.ascontiguousarray(self.xyxy[order]).view("V32").ravel()
        return np.sort(order[np.unique(corners, return_index=True)[1]])


@dataclass(frozen=True)
class Layer:
    """What one source says of one slide."""

    tissue: Raster
    """The class of each piece of tissue or, beside objects, 0."""
    scale: float
    """The level-0 pixels in one of the raster's own."""
    objects: Objects | None = None
    limit: Raster | None = None
    """Where the layer holds, if not everywhere: what could be read, or what was fully annotated."""
    class_mm2: np.ndarray | None = None
    """The area of each class on the whole slide, where that is known without reading the raster."""
    least_cover: float = 0
    """The share of `whole` that must be labelled, for labels that may be only examples."""
    whole: Raster | None = None
    """All tissue, where `tissue` is only the annotated part."""
    flags: Sequence[str] = ()
    notes: Sequence[str] = ()
    pictures: dict[str, Path] = field(default_factory=dict)


class Source(Protocol):
    """A model's predictions, or a study's annotations."""

    name: str
    maker: str
    """What made it, for the column `model`."""
    classes: list[str]
    has_objects: bool

    def layer(self, row: Row) -> Layer:
        """Raise a Gap if there is nothing for the slide, and an InputError if it would mislead."""
