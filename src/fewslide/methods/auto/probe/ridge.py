"""Solving the probe in closed form, on descriptors of each cell and its surroundings."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewslide.training.steps import class_weights

CONTEXT_CELLS = 6.0
"""The standard deviation of the blur that gives a cell's context."""
OWN_WEIGHT, CONTEXT_WEIGHT = 2.0, 2.5
PENALTY = 1 / 128
STAIN_PENALTY = 10.0
"""Weighs the change of a score under restaining against its error on the labels."""
SHARPNESS = 6.0
"""Scores are multiplied by this before the softmax."""
ROUNDS = 2
"""Of self-training. With more, one class spreads into its neighbours."""
POOL_SHARE = 0.7


class Examples(NamedTuple):
    descriptors: Tensor
    shares: Tensor
    """(N, C): each cell's class fractions, times its weight."""

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def describe(grid: Tensor) -> Tensor:
    """Return (h * w, 2 K + 1) descriptors of a (K, h, w) grid: each cell, its context and a constant."""
    rows, columns = (_blur(side).to(grid) for side in grid.shape[1:])
    both = torch.cat([OWN_WEIGHT * grid, CONTEXT_WEIGHT * rows @ grid @ columns.T]).flatten(1).T
    return functional.pad(both, (0, 1), value=1.0)


def _blur(side: int) -> Tensor:
    places = torch.arange(side)
    return (-((places[:, None] - places) ** 2) / (2 * CONTEXT_CELLS**2)).softmax(1)


def scores(descriptors: Tensor, weights: Tensor) -> Tensor:
    return SHARPNESS * descriptors @ weights


def probabilities(descriptors: Tensor, weights: Tensor) -> Tensor:
    return scores(descriptors, weights).softmax(1)


def solve(labelled: Examples, unlabelled: Tensor, restaining: Tensor) -> Tensor:
    """Return the weights, after self-training on the `unlabelled` descriptors if there are any.

    `restaining` holds how descriptors changed when their images were restained. The scores should not.
    """
    balance = class_weights(labelled.shares.sum(0).double().numpy(), 0.5)
    targets = labelled.shares * torch.tensor(balance).float()
    inputs, total = labelled.descriptors, targets.sum()
    gram, moments = (inputs.T * targets.sum(1)) @ inputs / total, inputs.T @ targets / total
    ridge = PENALTY * torch.eye(len(gram))
    invariance = STAIN_PENALTY * restaining.T @ restaining / (2 * len(restaining))
    weights = torch.linalg.solve(gram + ridge + invariance, moments)
    if not len(unlabelled):
        return weights
    # The many pseudo-labels need less of a penalty than the few labels.
    system = gram.lerp(unlabelled.T @ unlabelled / len(unlabelled), POOL_SHARE) + ridge / 2 + invariance / 3
    mix = probabilities(unlabelled, weights).mean(0)
    for _ in range(ROUNDS):
        pseudo = _with_mix(probabilities(unlabelled, 3 * weights), mix)
        weights = torch.linalg.solve(
            system, moments.lerp(unlabelled.T @ pseudo / len(unlabelled), POOL_SHARE)
        )
    return weights


def _with_mix(sharpened: Tensor, mix: Tensor) -> Tensor:
    """Scale (N, C) probabilities towards the class shares `mix`, since sharpening starves scarce classes."""
    for _ in range(3):
        sharpened = functional.normalize(sharpened * mix / sharpened.mean(0).clamp(min=1e-9), p=1, dim=1)
    return sharpened
