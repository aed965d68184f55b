"""From an encoder's wide features to short descriptors of a cell and its surroundings."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.models.principal_axes import principal_axes

COMPONENTS, CONTEXT_COMPONENTS = 128, 64
WHITENING = 0.25
CONTEXT_REACH = 0.25
"""The standard deviation of the blur that gives a cell's context, as a share of the tile's side."""
CONTEXT_WEIGHT = 1.7
CONSTANT = 3.5
"""The last entry of each descriptor. It is large so that the ridge hardly penalises the bias."""


@lru_cache(maxsize=64)
def _blur(rows: int, columns: int, reach: float = CONTEXT_REACH) -> Tensor:
    """Return the (cells, cells) weights of a Gaussian blur within a tile."""

    def along(count: int) -> Tensor:
        places = torch.arange(count) / count
        return (-((places[:, None] - places) ** 2) / (2 * reach**2)).softmax(1)

    return torch.kron(along(rows), along(columns))


def with_context(grid: Tensor, cells: Tensor, reach: float = 0) -> Tensor:
    """Return (N, 2, width): the features and the context of some cells, numbered in reading order.

    With a `reach`, the features are blurred that much.
    """
    features, (rows, columns) = grid.flatten(0, 1).float(), grid.shape[:2]
    own = _blur(rows, columns, reach)[cells] @ features if reach else features[cells]
    return torch.stack([own, _blur(rows, columns)[cells] @ features], 1).half()


@dataclass(frozen=True, eq=False)
class Projection:
    """The principal components of a cohort's standardised features."""

    mean: Tensor
    own: Tensor
    context: Tensor
    """Each is (width, components)."""

    @classmethod
    def fit(cls, features: Tensor, context_weight: float) -> Projection:
        """Fit to (N, width) features, scaled so that a cell's own part has a length of about 1."""
        mean, own = principal_axes(features, COMPONENTS, WHITENING)
        return cls(mean, own, own[:, :CONTEXT_COMPONENTS] * context_weight)

    @property
    def length(self) -> int:
        return self.own.shape[1] + self.context.shape[1] + 1

    def describe(self, cells: Tensor) -> Tensor:
        """Return (N, length) descriptors of the output of `with_context`."""
        own, context = (cells.float() - self.mean).unbind(1)
        return functional.pad(torch.cat([own @ self.own, context @ self.context], 1), (0, 1), value=CONSTANT)

    def fold(self, weights: Tensor) -> GridScorer:
        """Merge (length, classes) weights into the projection, so that scoring needs no descriptors."""
        own, context, bias = weights.split([self.own.shape[1], self.context.shape[1], 1])
        return GridScorer(self.mean, torch.cat([self.own @ own, self.context @ context], 1), CONSTANT * bias)


@dataclass(frozen=True, eq=False)
class GridScorer:
    mean: Tensor
    weights: Tensor
    bias: Tensor

    def __call__(self, grid: Tensor) -> Tensor:
        """Return (rows, columns, classes) scores of a tile's features."""
        own, context = ((grid.flatten(0, 1).float() - self.mean) @ self.weights).chunk(2, 1)
        return (own + _blur(*grid.shape[:2]) @ context + self.bias).unflatten(0, grid.shape[:2])
