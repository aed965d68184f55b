"""Choosing where a mark would help most, by V-optimal design over the tissue that the head doubts.

A label lowers the variance of the head's predictions for all cells that are like its own. So the best
place is doubtful, unlike what is marked, and like much other doubtful tissue, which an oddity is not.
"""

import numpy as np
import torch
from torch import Tensor

from fewslide.live.head import Head
from fewslide.live.sample import EncodedSample

TARGETS, CANDIDATES = 2048, 400
"""How many cells are drawn to stand for the doubtful tissue, and how many to choose from."""
NOISE = 0.3
"""The variance of a mark's label, as a share of that of one cell's."""


class Design:
    """The head's uncertainty, as further places are assumed to be labelled."""

    def __init__(self, sample: EncodedSample, head: Head) -> None:
        cells = sample.descriptors
        self.doubt = 1 - head.probabilities(cells).amax(1) if head.can_predict else torch.ones(len(cells))
        self._generator = torch.Generator().manual_seed(int(head.counts.sum()))
        targets = cells[self.draw(TARGETS, torch.arange(len(cells)), repeats=True)]
        self._covariance, self._moments = head.covariance, targets.T @ targets / len(targets)

    def draw(self, count: int, among: Tensor, *, repeats: bool = False) -> Tensor:
        """Draw cells in proportion to the square of their doubt."""
        weights, count = self.doubt[among] ** 2 + 1e-9, count if repeats else min(count, len(among))
        return among[torch.multinomial(weights, count, repeats, generator=self._generator)]

    def gains(self, places: Tensor) -> Tensor:
        """Return how far labelling each of (N, cells, length) places would lower the targets' variance."""
        moved, update = self._update(places)
        return (update * (moved @ self._moments)).sum((1, 2))

    def assume_labelled(self, cells: Tensor) -> None:
        """Lower the variance as labels for these cells would. It does not depend on what they say."""
        moved, update = self._update(cells)
        self._covariance = self._covariance - moved.T @ update

    def _update(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the two factors of the change in the covariance, by the Woodbury identity."""
        moved = places @ self._covariance
        return moved, torch.linalg.inv(moved @ places.mT + NOISE * torch.eye(places.shape[-2])) @ moved


def best_cell(sample: EncodedSample, head: Head, is_free: np.ndarray) -> int:
    """Return the cell to mark next, among those of the free tiles."""
    design = Design(sample, head)
    cells = design.draw(CANDIDATES, torch.from_numpy(np.flatnonzero(is_free[sample.owners])))
    return int(cells[(design.gains(sample.descriptors[cells, None]) * design.doubt[cells].sqrt()).argmax()])
