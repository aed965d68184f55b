"""Soft labels in a byte a pixel: each pixel's class is drawn by its probabilities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from fewslide.slides.grid import Bounds, Window
from fewslide.slides.rasters import UNLABELLED, Raster

if TYPE_CHECKING:
    from torch import Tensor

REACH = 8


def dithered(probabilities: Tensor) -> Tensor:
    """Return (C, H, W) one-hot scores, with each pixel's class drawn by its probabilities.

    Over a few pixels, cross-entropy on such labels is that on the probabilities. So soft labels are stored,
    cut and turned like any others, in a byte a pixel.
    """
    import torch  # Prediction reaches this module, and may run without PyTorch.

    draws = torch.rand(probabilities.shape[1:], generator=torch.Generator().manual_seed(0)).to(
        probabilities.device
    )
    classes = (probabilities[:-1].cumsum(0) <= draws).sum(0)
    return torch.zeros_like(probabilities).scatter_(0, classes[None], 1)


@dataclass(frozen=True)
class Majority:
    """The commonest class round each pixel of a dither."""

    dithered: Raster

    def read(self, scale: float, window: Window) -> np.ndarray:
        around = Window(
            window.x - REACH, window.y - REACH, window.width + 2 * REACH, window.height + 2 * REACH
        )
        values = self.dithered.read(scale, around)
        labelled = values != UNLABELLED
        if classes := np.unique(values[labelled]).tolist():
            votes = [
                cv2.blur((values == index).astype(np.float32), (2 * REACH + 1,) * 2) for index in classes
            ]
            values[labelled] = np.array(classes)[np.argmax(votes, axis=0)][labelled]
        return values[window.slices_in(around)]

    def touches(self, bounds: Bounds) -> bool:
        return self.dithered.touches(bounds)
