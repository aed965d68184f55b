"""A slide's labels, annotated or predicted, in the form that both tasks share."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewslide.annotations.completeness import CompleteArea
from fewslide.annotations.radii import RAYS, outlines_from
from fewslide.slides.grid import Bounds
from fewslide.slides.rasters import UNLABELLED, MaskFile, Raster
from fewslide.slides.slide import View
from fewslide.slides.writers import write_mask


@dataclass(frozen=True)
class Boxes:
    xyxy: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    radii: np.ndarray | None = None
    """(N, RAYS), if any object has an outline. A row of NaN is an object with a box alone."""

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, chosen: np.ndarray) -> Boxes:
        radii = None if self.radii is None else self.radii[chosen]
        return Boxes(self.xyxy[chosen], self.classes[chosen], self.scores[chosen], radii)

    @classmethod
    def joined(cls, parts: list[Boxes]) -> Boxes:
        columns = zip(*((part.xyxy, part.classes, part.scores) for part in [cls(), *parts]), strict=True)
        joined = cls(*map(np.concatenate, columns))
        if all(part.radii is None for part in parts):
            return joined
        return replace(joined, radii=np.concatenate([part.radii_or_nan for part in parts]))

    @property
    def radii_or_nan(self) -> np.ndarray:
        return np.full((len(self), RAYS), np.nan, np.float32) if self.radii is None else self.radii

    @property
    def polygons(self) -> np.ndarray:
        """Each object's outline, or else its box."""
        return outlines_from(self.xyxy, self.radii)

    @property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    def placed(self, xyxy: np.ndarray) -> Boxes:
        return replace(self, xyxy=xyxy)

    def clipped(self, bounds: Bounds) -> Boxes:
        return self.placed(np.clip(self.xyxy, bounds[:2] * 2, bounds[2:] * 2))

    def centred_in(self, bounds: Bounds) -> np.ndarray:
        return np.all((self.centres >= bounds[:2]) & (self.centres < bounds[2:]), axis=1)


@dataclass(frozen=True)
class Strokes:
    """The area under each stroke, and its class."""

    polygons: np.ndarray = field(default_factory=lambda: np.zeros(0, object))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """UNLABELLED for a stroke of no class, such as one on a detector's background."""

    def __len__(self) -> int:
        return len(self.polygons)

    def extended(self, polygons: np.ndarray, classes: np.ndarray) -> Strokes:
        return Strokes(np.concatenate([self.polygons, polygons]), np.concatenate([self.classes, classes]))

    def counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.classes, minlength=classes)[:classes]


@dataclass(frozen=True)
class Labels:
    """A slide's labels. `area` holds classes or, for detection, 0 where `boxes` are complete."""

    area: Raster
    boxes: Boxes = field(default_factory=Boxes)
    complete_classes: np.ndarray | None = None
    """If an area is complete for some classes only: (256, C), which those are for each value of `area`."""
    is_scattered: bool = False
    """True for marks with no fully annotated area round them, which can teach but cannot give a count."""
    confidence: Raster | None = None
    """For a segmenter's prediction: the probability of each pixel's class in percent, on a coarse grid."""
    complete: CompleteArea | None = None
    """For drawn annotations: where amounts can be measured, since everything there is marked."""
    strokes: Strokes = field(default_factory=Strokes)
    """They are painted in `area` too."""
    dense: Raster | None = None
    """`area` without strokes, single objects and regions for some classes, where it may hold such."""

    @property
    def is_strokes_only(self) -> bool:
        return self.is_scattered and bool((self.strokes.classes != UNLABELLED).any())

    @property
    def dense_area(self) -> Raster:
        return self.dense or self.area

    def save(self, folder: Path, view: View) -> None:
        write_mask(folder / "area.tif", self.area, view, pyramid=False)
        columns = {name: column for name, column in vars(self.boxes).items() if column is not None}
        np.savez(folder / "boxes.npz", **columns)

    @classmethod
    def load(cls, folder: Path, view: View) -> Labels:
        with np.load(folder / "boxes.npz") as arrays:
            return cls(MaskFile(folder / "area.tif", view.whole.level0(view.scale)), Boxes(**arrays))
