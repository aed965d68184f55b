"""The tiles and the loss that train a segmenter."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewslide.slides.rasters import UNLABELLED
from fewslide.study.settings import Settings
from fewslide.tasks.base import Sizes
from fewslide.tasks.samples import Sample, Tile, rare
from fewslide.tasks.segmentation.settings import COMPACT

SECONDS_PER_MEGAPIXEL = 0.35


def sizes(samples: Sequence[Sample], settings: Settings) -> Sizes:
    # With the compact segmenter's narrow overlap, a smaller window is as fast and takes less memory.
    window = 768 if settings.network.architecture == COMPACT else 1024
    return Sizes(tile=192, window=window, overlap=128, min_steps=300)


def draw_weights(counts: np.ndarray, pseudo: bool, totals: np.ndarray, oversample: int) -> np.ndarray:
    return counts[:, -1] * np.where(counts[:, :-1] @ rare(totals), oversample, 1)


def loss(output: Tensor, tiles: Sequence[Tile], class_weights: Tensor) -> Tensor:
    areas = np.stack([tile.area for tile in tiles])
    if (areas == UNLABELLED).all():
        return output.sum() * 0
    target = torch.from_numpy(areas).to(output.device, non_blocking=True).long()
    return functional.cross_entropy(output.float(), target, class_weights, ignore_index=UNLABELLED)
