"""A slide's labels, annotated or predicted, in the form that both tasks share."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fewslide.slides.grid import Bounds
from fewslide.slides.rasters import MaskFile, Raster
from fewslide.slides.slide import View
from fewslide.slides.writers import write_mask


@dataclass(frozen=True)
class Boxes:
    xyxy: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, chosen: np.ndarray) -> "Boxes":
        return Boxes(self.xyxy[chosen], self.classes[chosen], self.scores[chosen])

    @classmethod
    def joined(cls, parts: "list[Boxes]") -> "Boxes":
        columns = zip(*((part.xyxy, part.classes, part.scores) for part in [cls(), *parts]), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    def placed(self, xyxy: np.ndarray) -> "Boxes":
        return Boxes(xyxy, self.classes, self.scores)

    def clipped(self, bounds: Bounds) -> "Boxes":
        return self.placed(np.clip(self.xyxy, bounds[:2] * 2, bounds[2:] * 2))

    def centred_in(self, bounds: Bounds) -> np.ndarray:
        return np.all((self.centres >= bounds[:2]) & (self.centres < bounds[2:]), axis=1)


@dataclass(frozen=True)
class Labels:
    """A slide's labels. `area` holds classes or, for detection, 0 where `boxes` are complete."""

    area: Raster
    boxes: Boxes = field(default_factory=Boxes)

    def save(self, folder: Path, view: View) -> None:
        write_mask(folder / "area.tif", self.area, view, pyramid=False)
        np.savez(folder / "boxes.npz", **vars(self.boxes))

    @classmethod
    def load(cls, folder: Path, view: View) -> "Labels":
        with np.load(folder / "boxes.npz") as arrays:
            return cls(MaskFile(folder / "area.tif", view.whole.level0(view.scale)), Boxes(**arrays))
