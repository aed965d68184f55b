"""Choosing where a mark would help most."""

import numpy as np
import torch
from torch import Tensor

from fewslide.live.head import Head
from fewslide.live.sample import EncodedSample


def gains(sample: EncodedSample, head: Head) -> Tensor:
    """Return for each cell how much its label would lower the variance of the cohort's predictions."""
    cells = sample.descriptors
    doubt = 1 - head.probabilities(cells).amax(1) if head.can_predict else torch.ones(len(cells))
    moments = (cells.T * doubt) @ cells / len(cells)
    moved = cells @ head.covariance
    return ((moved @ moments) * moved).sum(1) / (0.3 + (moved * cells).sum(1))


def best_cell(sample: EncodedSample, head: Head, is_free: np.ndarray) -> int:
    return int(torch.where(torch.from_numpy(is_free[sample.owners]), gains(sample, head), -1).argmax())
