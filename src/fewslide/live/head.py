"""Ridge regression from descriptors to classes, solved in closed form."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.live.examples import TileExamples
from fewslide.live.labels import BACKGROUND
from fewslide.live.projection import GridScorer, Projection
from fewslide.live.sample import EncodedSample

PENALTY = 6.0
MIN_WEIGHT = 60
"""Fewer examples than this count as this many, or the penalty would hide the first marks."""
BALANCE = 0.85
"""An example weighs its class's count to the power of minus this: at 1, all classes weigh the same."""
SHARPNESS = 7.0
"""Scores are multiplied by this before the softmax."""
TISSUE_WEIGHT = 4.0
"""For detection: what the cohort's tissue weighs as background, as a multiple of the marked objects."""


@dataclass(frozen=True, eq=False)
class Head:
    projection: Projection
    values: Tensor
    """The class, or BACKGROUND, that each column of the weights stands for."""
    counts: Tensor
    """The number of labelled cells for each column."""
    weights: Tensor
    covariance: Tensor
    """That of the weights, in the Bayesian reading of ridge regression."""

    @classmethod
    def solve(cls, examples: Collection[TileExamples], sample: EncodedSample, has_objects: bool) -> Head:
        """Fit to the examples, of which there may be none."""
        projection = sample.projection
        inputs = torch.cat([sample.typical[:0], *(own.descriptors(projection) for own in examples)])
        labels = torch.cat([torch.zeros(0, dtype=torch.long), *(own.values for own in examples)])
        importance = labels.bincount()[labels].float() ** -BALANCE
        importance *= max(len(labels), MIN_WEIGHT) / importance.sum()
        marked = labels.bincount(minlength=BACKGROUND + 1)
        if has_objects and (objects := importance[labels != BACKGROUND].sum()):
            # Most tissue is no object, so one click has something to be told from.
            count = len(sample.typical)
            inputs = torch.cat([inputs, sample.typical])
            labels = functional.pad(labels, (0, count), value=BACKGROUND)
            importance = functional.pad(importance, (0, count), value=float(TISSUE_WEIGHT * objects / count))
        values, weighted = labels.unique(), inputs.T * importance
        precision = (weighted @ inputs).double() + PENALTY * torch.eye(projection.length)
        covariance = torch.linalg.inv(precision).float()
        weights = covariance @ (weighted @ (labels[:, None] == values).float())
        return cls(projection, values, marked[values], weights, covariance)

    @property
    def can_predict(self) -> bool:
        return len(self.values) > 1

    def probabilities(self, descriptors: Tensor) -> Tensor:
        return (SHARPNESS * descriptors @ self.weights).softmax(1)

    def of_tile(self, grid: Tensor) -> Tensor:
        """Return (rows, columns, values) probabilities for a tile's features."""
        return self._scorer(grid).softmax(2)

    @cached_property
    def _scorer(self) -> GridScorer:
        return self.projection.fold(SHARPNESS * self.weights)
