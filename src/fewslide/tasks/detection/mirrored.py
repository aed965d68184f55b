"""Test-time augmentation, for a teacher."""

import torch
from torch import Tensor

from fewslide.annotations.radii import FLIPPED, MIRRORED
from fewslide.tasks.detection.light_detector import LightDetector

ROWS, COLUMNS = 2, 3


class MirroredDetector(LightDetector):
    """A light detector that averages its maps of an image and of the image's three mirror images."""

    def maps(self, images: Tensor) -> Tensor:
        views = []
        for axes in ((), (ROWS,), (COLUMNS,), (ROWS, COLUMNS)):
            maps = super().maps(images.flip(axes))
            for axis in axes:
                maps = self._mirrored(maps, axis)
            views.append(maps)
        return torch.stack(views).mean(0)

    def _mirrored(self, maps: Tensor, axis: int) -> Tensor:
        """Mirror the maps, and with them the direction of the boxes' shifts and of the outlines' rays."""
        shift, rays = (1, MIRRORED) if axis == COLUMNS else (2, FLIPPED)
        maps = maps.flip(axis)
        maps[:, shift] *= -1
        radii = maps[:, 5 + self._classes :]
        if radii.shape[1]:
            radii.copy_(radii[:, rays].clone())
        return maps
